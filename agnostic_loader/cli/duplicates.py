"""`agnostic-loader duplicates`."""

from typing import Any

import click
import numpy as np
import pyarrow.compute as pc

import agnostic_loader as al
from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import hashes
from agnostic_loader.cli import options
from agnostic_loader.cli.options.source import Source, source_options
from agnostic_loader.jobs.duplicates import equal_records
from agnostic_loader.schema.groups import group_codes
from agnostic_loader.schema.strings import Strings

_SHOWN = 20


@click.command()
@source_options()
@options.workers_option
@options.json_option
def duplicates(source: Source, workers: int | None, as_json: bool) -> None:
    """Find the records with the same samples in one of PATHS, or between two.

    For two, it also counts the second's records whose transcript or speaker the first has too.
    """
    if len(source.paths) > 2:
        raise click.UsageError("Give one corpus, or two. Put a glob in quotes.")
    corpora = [source._replace(paths=(path,)).open() for path in source.paths]
    groups = equal_records(corpora, source.on_error, workers=workers, executor=source.executor)
    figures: dict[str, Any] = {"records": list(map(len, corpora))}
    figures["groups"] = [group if len(corpora) == 2 else group[0] for group in groups]
    lines = [f"{len(groups):,} set(s) of records have the same samples."]
    lines += _listed([" = ".join(", ".join(ids[:_SHOWN]) for ids in group) for group in groups])
    shared_in = {"text": "transcripts", "speaker": "speakers"} if corpora[1:] else {}
    if shared_in and all("source_id" in corpus.schema.columns for corpus in corpora):
        shared_in["source_id"] = "recordings"  # Their segments may overlap without being equal.
    for name, title in shared_in.items():
        if not all(name in corpus.schema.columns for corpus in corpora):
            figures[title] = None
            lines.append(f"The {title} are not compared, since a corpus has no column {name!r}.")
            continue
        first, second = (_keys(corpus, name) for corpus in corpora)
        (rows,) = (np.isin(second, first) & (second != 0)).nonzero()
        firsts = np.sort(np.unique(second[rows], return_index=True)[1])
        shared = corpora[1].column(name)[rows[firsts]].tolist()
        figures[title] = {"records": len(rows), "shared": shared}
        lines.append(
            f"{len(shared):,} {title} are in both, and {len(rows):,} of the second corpus's "
            f"{len(second):,} records have them."
        )
        lines += _listed(shared)
    options.report(figures, lines, as_json)


def _keys(corpus: al.Corpus, name: str) -> Array:
    """A hash of each value, or 0 for none. A transcript's case and punctuation do not count."""
    if not isinstance(column := corpus.column(name), Strings):
        values, codes = group_codes(column)
        column = Strings.of(map(str, values)).take(codes)
    found = [np.empty(0, np.uint64)]
    for block in column.blocks():
        block = block.fill_null("")
        if name == "text":
            block = pc.replace_substring_regex(
                pc.utf8_lower(pc.utf8_normalize(block, "NFKC")), r"[\p{P}\p{Z}\s]+", ""
            )
        found.append(hashes("shared", block) * (pc.binary_length(block).to_numpy() > 0))
    return np.concatenate(found)


def _listed(values: list[Any]) -> list[str]:
    more = [f"  and {len(values) - _SHOWN:,} more, which --json lists"] if values[_SHOWN:] else []
    return [f"  {value!s:.200}" for value in values[:_SHOWN]] + more
