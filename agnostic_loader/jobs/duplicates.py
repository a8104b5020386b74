"""Finding records that have the same samples, within a corpus or between two."""

import functools
import hashlib
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import require_choice
from agnostic_loader.errors.messages import warn
from agnostic_loader.execution.operation import read_arrays
from agnostic_loader.execution.pipeline import prepare
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import View, view_of
from agnostic_loader.index.listing import OnError
from agnostic_loader.parallel.tasks import in_blocks
from agnostic_loader.schema.ragged import Spans

_RECORDS_A_BLOCK = 64
_VALUES_AT_ONCE = 2**22


def duplicates(
    corpus: Corpus,
    other: Corpus | None = None,
    *,
    on_error: OnError = "raise",
    workers: int | None = None,
    executor: Executor | None = None,
) -> list[list[str]]:
    """Finds the records that have the same samples at the same rate, in whatever files they lie.

    A copy in another lossless format is found, but one that was resampled, trimmed or compressed
    with loss is not. Records without audio are compared by their primary field. Only records whose
    length another one has too are read.

    Args:
        corpus: The records to compare. Its transforms are applied.
        other: A second corpus, such as the test set. Only records that both have are then found.
        on_error: "raise" stops at a record that cannot be read. "drop" leaves it out, with a
            warning.
        workers: The number of threads. By default there is one for each core.
        executor: A `concurrent.futures.Executor`, such as a Dask cluster's, that does the work in
            place of local threads.

    Returns:
        A list of ids for each set of equal records. The ids from `corpus` come first, in its order,
        and then those from `other`.

    Examples:
        >>> speech = al.synthetic_corpus()
        >>> al.duplicates(speech[:3], speech[2:5].with_column("id", ["a", "b", "c"]))
        [['m1-02', 'a']]
    """
    corpora = [corpus] if other is None else [corpus, other]
    groups = equal_records(corpora, on_error, workers=workers, executor=executor)
    return [[id_ for ids in group for id_ in ids] for group in groups]


def equal_records(
    corpora: Sequence[Corpus], on_error: OnError, **how: Any
) -> list[list[list[str]]]:
    """For each set of equal records, its ids in each corpus."""
    require_choice("on_error", on_error, ("raise", "drop"))
    views = list(map(view_of, corpora))
    names = ["audio" if "audio" in view.schema.fields else view.schema.primary for view in views]
    fields = [view.schema.varying(name) for view, name in zip(views, names, strict=True)]
    sides = np.repeat(np.arange(len(views)), [view.size for view in views])
    rows = np.concatenate([np.arange(view.size) for view in views])
    upper, lower = (np.concatenate([getattr(f, n) for f in fields]) for n in ("upper", "lower"))
    is_wanted = upper > 0
    # A length that a manifest states may be a little off.
    if np.array_equal(upper, lower) and not any(view.applied.holds_records for view in views):
        is_wanted &= _have_a_match(np.unique(upper, return_inverse=True)[1], sides, len(views))
    sides, rows = sides[is_wanted], rows[is_wanted]

    digests, faults = np.zeros(len(rows), "S16"), list[str]()
    for side, (view, name) in enumerate(zip(views, names, strict=True)):
        own, done = rows[sides == side], int(sides.searchsorted(side))
        for found, failed in in_blocks(
            functools.partial(_digests, view, name, on_error == "drop"),
            len(own),
            block=_RECORDS_A_BLOCK,
            title="Comparing records",
            argument=lambda some, own=own: own[some.start : some.stop],  # type: ignore[misc]
            **how,
        ):
            digests[done : (done := done + len(found))] = found
            faults += failed
    if faults:
        warn(f"{len(faults):,} record(s) were not compared. The first is {faults[0]}")

    codes = np.unique(digests, return_inverse=True)[1]
    (kept,) = (_have_a_match(codes, sides, len(views)) & (digests != b"")).nonzero()
    groups: dict[int, list[list[str]]] = {}
    for side, view in enumerate(views):
        own = kept[sides[kept] == side]
        for code, id_ in zip(codes[own].tolist(), view.schema.ids.take(rows[own]), strict=True):
            groups.setdefault(code, [[] for _ in views])[side].append(id_)
    return list(groups.values())


def _have_a_match(codes: Array, sides: Array, count: int) -> Array:
    """Whether each code occurs on both sides, or with one side twice."""
    size = codes.max(initial=0) + 1
    counts = [np.bincount(codes[sides == side], minlength=size) for side in range(count)]
    found: Array = (np.min(counts, axis=0) >= (2 if count == 1 else 1))[codes]
    return found


def _digests(view: View, name: str, skip: bool, rows: Array) -> tuple[list[bytes], list[str]]:
    """Each record's digest, which is empty for a bad one, and the faults. It reads in pieces."""
    field = view.schema.fields[name]
    rates = np.zeros(len(rows)) if field.rate is None else field.rates_of(rows)
    width, faults, found = max(1, math.prod(field.shape)), list[str](), list[bytes]()
    at_once = max(1, _VALUES_AT_ONCE // (width * int(field.upper[rows].max())))
    for first in range(0, len(rows), at_once):
        execution = Execution(view.schema, rows[first : first + at_once], skip=skip)
        operation = prepare(view, execution.request()).with_headers_checked(name)
        lengths = operation.lengths
        digests = [hashlib.sha256(b"%r %d " % (r, width)) for r in rates[first:][:at_once].tolist()]
        for start in range(0, lengths.max(), step := max(1, _VALUES_AT_ONCE // width)):
            (records,) = (lengths > start).nonzero()
            spans = Spans(records, 0 * records + start, np.minimum(lengths[records], start + step))
            with np.errstate(all="ignore"):
                for record, values in zip(records, read_arrays(operation, spans), strict=True):
                    digests[record].update((values + 0).data)  # Adding turns -0.0 into 0.0.
        found += [b"" if n in execution.faults else d.digest()[:16] for n, d in enumerate(digests)]
        faults += map(str, execution.faults.values())
    return found, faults
