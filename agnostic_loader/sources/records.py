"""Records that are already in memory, or that another library reads."""

from collections.abc import Mapping

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.in_memory import InMemory, RandomAccess
from agnostic_loader.errors import UsageError, require_positive
from agnostic_loader.index.listing import OnError


def from_records(
    records: RandomAccess,
    *,
    rates: Mapping[str, float | None] | None = None,
    on_error: OnError = "raise",
) -> Corpus:
    """A corpus from a sequence of dicts, or any source with `len` and `[i]` (Grain, torch, TFDS).

        al.from_records([{"id": "a", "audio": samples, "sample_rate": 16000, "text": "yes"}])

    Each record is fetched once now, for its lengths, and again whenever it is read. One with no
    `id` takes its position. Strings become columns; numbers and arrays become fields.

    Args:
        rates: rows a second of the fields that vary in time. `audio` has its `sample_rate`,
            `features` has 100, and an array that is always as long as one of those shares its
            rate. None marks a field that is not aligned in time.
        on_error: "drop" leaves out, and counts, the records that cannot be indexed.
    """
    if isinstance(records, str | Mapping) or not (
        hasattr(records, "__len__") and hasattr(records, "__getitem__")
    ):
        raise UsageError(
            f"from_records takes a sequence of dicts, not a {type(records).__name__}. "
            "Put records that come one by one into a list first."
        )
    for name, rate in (rates or {}).items():
        if rate is not None:
            require_positive(f"The rate of {name!r}", rate)
    # A copy of the list, so that later changes to the user's do not shift the rows.
    view = InMemory(tuple(records) if type(records) is list else records, rates or {}, on_error)
    for name in rates or {}:
        view.schema.field(name)
    return Corpus(view)
