"""Times every format and built-in transform on one thread, on half-second and hour-long records.

It also times `open`, `compute_stats`, `validate`, `export` and the command's start. A cell has the
microseconds for a second of audio, and in brackets that as a multiple of the plain read, of WAV
files or float arks. Chunks are 2 s, from random places in the long record.

Two lists follow. One has the rows that cost most even at their best. The other has the cells that
cost most beyond what is to be expected, which is their row's best cost plus their plain read.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import corpora
import numpy as np
from breadth_formats import FORMATS, PLAIN, written
from breadth_transforms import TRANSFORMS, without_a_row

import agnostic_loader as al

SHORT_RECORDS, CHUNK_SECONDS = 256, 2
BATCH_SIZES = {"short": 64, "long": 1, "chunks": 16}
SECONDS_A_CELL, SLOWEST_CHUNK_SECONDS = 0.15, 0.25
READS = [f"{size}, {way}" for size in BATCH_SIZES for way in ("corpus[i]", "Loader")]
WORST = 15

Costs = dict[str, float]
"""The microseconds for a second of audio, by column."""


class Row(NamedTuple):
    name: str
    costs: Costs
    plain: Costs


def median_seconds(call: Callable[[int], object], warms_up: bool = True) -> float:
    """`call` gets a new number each time. A long record takes too long for a warm-up."""
    if warms_up:
        call(0)
    times: list[float] = []
    while sum(times) < SECONDS_A_CELL:
        started = time.perf_counter()
        call(1 + len(times))
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def chunks_of(corpus: al.Corpus) -> al.Corpus:
    chunks = corpus.chunk(seconds=CHUNK_SECONDS)
    return chunks.select(np.random.default_rng(0).permutation(len(chunks))[:SHORT_RECORDS])


def _export(corpus: al.Corpus, **options: object) -> None:
    with tempfile.TemporaryDirectory() as folder:
        al.export(corpus, folder, workers=1, **options)


TASKS: dict[str, tuple[str, Callable[[al.Corpus], object]]] = {
    "compute_stats": ("features", functools.partial(al.compute_stats, workers=1)),
    **{f"validate {field}": (field, functools.partial(al.validate, workers=1)) for field in PLAIN},
    **{
        f"export {field} to {to}": (field, functools.partial(_export, format=to))
        for field, to in itertools.product(PLAIN, ("shards", "tar", "kaldi"))
    },
}
COMMANDS = {
    "command --help": ["--help"],
    "command inspect": ["inspect", "{}"],
    "command validate": ["validate", "{}"],
    "command stats": ["stats", "{}", "--fbank", "80", "--json"],
}


class Timer:
    """Gives each kind of row."""

    def __init__(self, folder: Path, long_seconds: float) -> None:
        self._folder, self._caches = folder, os.environ["AGNOSTIC_LOADER_CACHE"]
        short = np.random.default_rng(6).uniform(0.3, 0.7, SHORT_RECORDS)
        self._lengths = {"short": short, "long": np.array([long_seconds])}
        self._seconds = {"short": short.mean(), "long": long_seconds, "chunks": CHUNK_SECONDS}
        self._format_costs = functools.cache(self._format_costs)

    def format(self, name: str) -> Row:
        return Row(name, self._format_costs(name), self._format_costs(PLAIN[FORMATS[name].field]))

    def transform(self, name: str) -> Row:
        field, apply, sizes = TRANSFORMS[name]
        plain, given = self._format_costs(PLAIN[field]), self._corpora(PLAIN[field])
        mapped = {size: apply(given[size], self._folder) for size in sizes}
        if "chunks" not in mapped:
            mapped["chunks"] = chunks_of(mapped["long"])
        return Row(name, self._read_costs(mapped), plain)

    def task(self, name: str) -> Row:
        field, task = TASKS[name]
        plain, costs = self._format_costs(PLAIN[field]), {}
        for size, corpus in self._corpora(PLAIN[field]).items():
            seconds = median_seconds(lambda _, corpus=corpus: task(corpus), size != "long")
            costs[size] = self._cost(seconds, size, len(corpus))
        return Row(name, costs, {size: plain[f"{size}, Loader"] for size in costs})

    def command(self, name: str) -> tuple[float, float]:
        """Its seconds on the short WAV files, and those of the imports that it needs."""
        path = written("wav", self._folder, self._lengths["short"])
        own = [Path(sys.executable).with_name("agnostic-loader")]
        own += [word.format(path) for word in COMMANDS[name]]
        bare = [sys.executable, "-c", "import numpy, pyarrow, soundfile"]

        def seconds(command: list) -> float:
            call = functools.partial(subprocess.run, command, capture_output=True, check=True)
            return min(median_seconds(lambda _: call(), warms_up=False) for _ in range(3))

        return seconds(own), seconds(bare)

    def _cost(self, seconds: float, size: str, records: int) -> float:
        return 1e6 * seconds / (records * self._seconds[size])

    def _corpora(self, name: str) -> dict[str, al.Corpus]:
        paths = {size: written(name, self._folder, own) for size, own in self._lengths.items()}
        opened = {size: FORMATS[name].open(path) for size, path in paths.items()}
        return opened | {"chunks": chunks_of(opened["long"])}

    def _format_costs(self, name: str) -> Costs:
        def open_anew(path: Path, _: int) -> None:
            os.environ["AGNOSTIC_LOADER_CACHE"] = tempfile.mkdtemp(dir=self._caches)
            FORMATS[name].open(path)

        opening = {}
        for size, lengths in self._lengths.items():
            call = functools.partial(open_anew, written(name, self._folder, lengths))
            seconds = median_seconds(call, size != "long")
            opening[f"{size}, open"] = self._cost(seconds, size, len(lengths))
        return self._read_costs(self._corpora(name)) | opening

    def _read_costs(self, by_size: dict[str, al.Corpus]) -> Costs:
        costs = {}
        for size, corpus in by_size.items():
            rows, warms_up = min(BATCH_SIZES[size], len(corpus)), size != "long"
            one = median_seconds(lambda n, corpus=corpus: corpus[n % len(corpus)], warms_up)
            costs[f"{size}, corpus[i]"] = self._cost(one, size, 1)
            if size == "chunks" and one > SLOWEST_CHUNK_SECONDS:
                continue  # One batch could take a minute.
            loader = al.Loader(corpus, al.Batches(rows), workers=0)
            with loader.iterate(None) as batches:
                seconds = median_seconds(lambda _, batches=batches: next(batches), warms_up)
            costs[f"{size}, Loader"] = self._cost(seconds, size, rows)
        return costs


def shown(rows: Iterator[Row], columns: list[str]) -> Iterator[Row]:
    for number, row in enumerate(rows):
        if not number:
            print(f"\n{'':<26}" + "".join(f"{column:>19}" for column in columns))
        cells = [
            f"{row.costs[c]:,.0f} ({row.costs[c] / row.plain[c]:,.1f})" if c in row.costs else "-"
            for c in columns
        ]
        print(f"{row.name:<26}" + "".join(f"{cell:>19}" for cell in cells), flush=True)
        yield row


def show_worst(rows: list[Row]) -> None:
    at_best, beyond = [], []
    for name, costs, plain in rows:
        reads = [column for column in costs if not column.endswith("open")]
        best = min(costs[column] for column in reads)
        at_best.append((best / min(plain[column] for column in reads), name))
        beyond += [(costs[c] / (best + plain[c]), f"{name}: {c}") for c in costs]
    for title, found in (("the plain read, at best", at_best), ("what is expected", beyond)):
        print(f"\nTimes {title}")
        for ratio, name in sorted(found, reverse=True)[:WORST]:
            print(f"{ratio:>10,.1f}  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="parts of the names of rows; by default all")
    parser.add_argument("--long", type=float, default=3600, help="the long record's seconds")
    parser.add_argument("--data", type=Path, help="a folder in which to keep the corpora")
    parser.add_argument("--json", type=Path, help="a file for the results")
    arguments = parser.parse_args()
    if missing := without_a_row():
        sys.exit(f"breadth_transforms.py has no row for {', '.join(missing)}.")
    names = [*FORMATS, *TRANSFORMS, *TASKS, *COMMANDS]
    found = {
        part: [n for n in names if part.lower() in n.lower()] for part in arguments.rows or [""]
    }
    if unknown := [part for part in found if not found[part]]:
        parser.error(f"no row has {', '.join(unknown)} in its name. They are: {'; '.join(names)}")
    is_chosen = set(itertools.chain(*found.values())).__contains__
    with corpora.working_folder(arguments.data) as folder:
        timer, rows = Timer(folder, arguments.long), []
        for timed, table, columns in (
            (timer.format, FORMATS, [*READS, "short, open", "long, open"]),
            (timer.transform, TRANSFORMS, READS),
            (timer.task, TASKS, list(BATCH_SIZES)),
        ):
            rows += shown(map(timed, filter(is_chosen, table)), columns)
        commands = {name: timer.command(name) for name in filter(is_chosen, COMMANDS)}
    for name, (own, bare) in commands.items():
        print(f"{name:<26}{own:.2f} s, {own / bare:.1f} times importing NumPy, Arrow and soundfile")
    if rows:
        show_worst(rows)
    if arguments.json:
        results = {"rows": [row._asdict() for row in rows], "commands": commands}
        arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
