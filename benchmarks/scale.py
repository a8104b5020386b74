"""Times opening, starting and resuming on large manifests and exports, each in a fresh process."""

import argparse
import contextlib
import functools
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from large import write_export, write_manifest

import agnostic_loader as al
from agnostic_loader.loader.loader import run_of

_TRAINING_STEP_SECONDS = 0.05
_STEPS_BEFORE_THE_END = 300
_ENDLESS_STEP = 1_000_000
_SECONDS_BETWEEN_SAMPLES = 0.005


def megabytes(kind: str, process: int | str = "self") -> int:
    """VmHWM is the peak, with mapped files. RssAnon is what a process alone holds now."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return int(dict(line.split(":", 1) for line in lines)[kind].split()[0]) // 1024


def own_peak(running: list[subprocess.Popen]) -> int:
    """The most RssAnon that any has until all end. Linux keeps no peak of it, so it is sampled."""
    peak = 0
    while alive := [process for process in running if process.poll() is None]:
        with contextlib.suppress(OSError, KeyError):  # One has just ended.
            peak = max(peak, *(megabytes("RssAnon", process.pid) for process in alive))
        time.sleep(_SECONDS_BETWEEN_SAMPLES)
    return peak


def main_corpus(manifest: Path) -> al.Corpus:
    corpus = al.from_manifest(manifest).filter(max_seconds=20)
    vocabulary = al.Vocabulary.from_text(corpus.column("text"))
    return corpus.map(al.Stack(3), al.Tokenize(vocabulary))


def main_job(manifest: Path) -> al.Loader:
    return al.Loader(main_corpus(manifest), al.Buckets(8, seconds=600))


def endless_job(manifest: Path, seconds: float = 600) -> al.Loader:
    """A mixture of 12 sources, of which the largest has a sixth of the records."""
    corpus = main_corpus(manifest)
    ends = [len(corpus) * n * n // 144 for n in range(13)]
    corpus = al.concat({f"source {n}": corpus[ends[n] : ends[n + 1]] for n in range(12)})
    options = {"temperature": 2, "endless": True, "on_change": "continue"}
    return al.Loader(corpus, al.Buckets(8, seconds=seconds), **options)


def batches_from(loader: al.Loader, step: int):
    return loader.iterate(2, loader.iterate(2).get_state() | {"step": step})


def open_only(manifest: Path) -> dict:
    (al.from_shards if manifest.is_dir() else al.from_manifest)(manifest)
    maps = Path("/proc/self/maps").read_text().splitlines()
    *_, inode, path = next(line for line in maps if line.endswith(".arrow")).split(maxsplit=5)
    return {"cpu seconds": time.process_time(), "index": inode, "bytes": os.path.getsize(path)}


def start(manifest: Path, share: float = 0) -> dict:
    loader = main_job(manifest)
    next(batches_from(loader, int(share * loader.steps())))
    return {}


def with_partners(manifest: Path, **options: str) -> dict:
    corpus = main_corpus(manifest)
    corpus = corpus.attach("prompt", corpus, **options)
    corpus = corpus.map(al.Chain("prompt_features", "features", into="features"))
    next(al.Loader(corpus, al.Buckets(8, seconds=600)).iterate(1))
    return {"options": options}


def save_endless(manifest: Path) -> dict:
    """Plans every earlier step, as a run would have, but reads none."""
    state = run_of(endless_job(manifest)).state_at(0, _ENDLESS_STEP)
    return {"the state's bytes": manifest.with_name("state.json").write_text(json.dumps(state))}


def resume_endless(manifest: Path, seconds: float = 600) -> dict:
    state = json.loads(manifest.with_name("state.json").read_text())
    next(batches := endless_job(manifest, seconds).iterate(None, state))
    return {"at step": batches.step - 1}


def change_of_epoch(manifest: Path) -> dict:
    loader, waits = main_job(manifest), []
    batches = batches_from(loader, loader.steps() - _STEPS_BEFORE_THE_END)
    for _ in range(_STEPS_BEFORE_THE_END + 20):
        started = time.perf_counter()
        next(batches)
        waits.append(time.perf_counter() - started)
        time.sleep(_TRAINING_STEP_SECONDS)
    return {"longest wait, ms": round(1000 * max(waits[1:]), 1)}


def whole_epoch(manifest: Path) -> dict:
    loader, seen = main_job(manifest), []
    batches = loader.iterate(1)
    for _ in range(10):
        for _ in itertools.islice(batches, loader.steps() // 10):
            pass
        seen.append(megabytes("RssAnon"))
    return {"own MB after each tenth": seen}


def in_lanes(policy: str, lanes: int, share: float, export: Path) -> dict:
    """One rank, which has one lane of 600 s."""
    batching = {
        "Buckets": al.Buckets(8, seconds=600 * lanes),
        "Batches": al.Batches(48 * lanes),
        "Packed": al.Packed(16 * lanes, seconds=36),
    }[policy]
    loader = al.Loader(al.open(export), batching, shard_window=1, lanes=lanes).shard(1, lanes)
    next(batches_from(loader, int(share * loader.steps())))
    return {}


IN_LANES = {
    f"{policy}, {lanes} lanes, at {share:.0%}": functools.partial(in_lanes, policy, lanes, share)
    for policy in ("Buckets", "Batches", "Packed")
    for lanes, share in ((8, 0), (8, 0.9), (512, 0.9))
}
STAGES = IN_LANES | {
    "first open": open_only,
    "first start": start,
    "start": start,
    "resume at 90%": lambda manifest: start(manifest, 0.9),
    "start with partners": with_partners,
    "start with like partners": functools.partial(with_partners, same="text"),
    "change of epoch": change_of_epoch,
    "whole epoch": whole_epoch,
    "plan an endless run": save_endless,
    "resume it": resume_endless,
    "resume it with half the batch": lambda manifest: resume_endless(manifest, 300),
}


def measure(stage: str, manifest: Path, ranks: int = 1) -> list[dict]:
    variables = {**os.environ, "AGNOSTIC_LOADER_CACHE": str(manifest.with_name("cache"))}
    command = [sys.executable, __file__, "--stage", stage, "--manifest", str(manifest)]
    started = time.time()
    running = [
        subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) for _ in range(ranks)
    ]
    sampled = {"own peak": own_peak(running)} if stage in ("first open", *IN_LANES) else {}
    results = [json.loads(process.communicate()[0]) | sampled for process in running]
    return [result | {"seconds": result.pop("ended") - started} for result in results]


def report_line(count: int, stage: str, runs: list[dict], remark: str = "") -> None:
    seconds, peak = (statistics.median(r[key] for r in runs) for key in ("seconds", "peak"))
    if "own peak" in runs[0]:
        own = max(run["own peak"] for run in runs)
        remark = f"own memory at most {own:,} MB; {remark}".removesuffix("; ")
    print(f"{count:>11,}  {stage:<30}{seconds:>7.1f} s{peak:>7,.0f} MB  {remark}", flush=True)


def run_export(count: int, export: Path) -> None:
    for stage in ("export, first open", "export, later open"):
        report_line(count, stage, measure("first open", export))
    report_line(count, "Packed, first start", measure("Packed, 8 lanes, at 0%", export))
    for stage in IN_LANES:
        report_line(count, stage, [measure(stage, export)[0] for _ in range(3)])


def run(count: int, manifest: Path, *, with_whole_epoch: bool) -> None:
    report = functools.partial(report_line, count)
    ranks = measure("first open", manifest, ranks=8)
    cpu = sorted(round(rank["cpu seconds"], 1) for rank in ranks)
    files = len({rank["index"] for rank in ranks})
    mapped = f"{files} index file(s) of {ranks[0]['bytes'] / 1e6:,.0f} MB mapped"
    report("first open by 8 ranks", ranks, f"{mapped}; CPU seconds {cpu}")
    shutil.rmtree(manifest.with_name("cache"))
    for stage in ("first open", "first start"):
        report(stage, measure(stage, manifest))
    rounds = [{s: measure(s, manifest)[0] for s in ("start", "resume at 90%")} for _ in range(3)]
    for stage in rounds[0]:
        report(stage, [each[stage] for each in rounds])
    stages = [
        "start with partners",
        "start with like partners",
        "plan an endless run",
        "resume it",
        "resume it with half the batch",
        "change of epoch",
    ]
    for stage in [*stages, *["whole epoch"] * with_whole_epoch]:
        (result,) = measure(stage, manifest)
        report(stage, [result], "{}: {}".format(*next(iter(result.items()))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10**5, 10**6, 10**7])
    parser.add_argument("--whole-epoch", action="store_true", help="also watch an epoch's memory")
    parser.add_argument("--export", action="store_true", help="instead, start an export in lanes")
    parser.add_argument("--stage", choices=STAGES, help=argparse.SUPPRESS)
    parser.add_argument("--manifest", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stage:
        found = STAGES[arguments.stage](arguments.manifest)
        print(json.dumps(found | {"ended": time.time(), "peak": megabytes("VmHWM")}))
        return
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as folder:
            if arguments.export:
                run_export(count, write_export(Path(folder), count))
                continue
            manifest = write_manifest(Path(folder), count)
            run(count, manifest, with_whole_epoch=arguments.whole_epoch)


if __name__ == "__main__":
    main()
