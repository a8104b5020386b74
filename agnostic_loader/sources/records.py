"""Records that are already in memory, or that another library reads."""

from collections.abc import Mapping

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.fitted import with_recordings_apart
from agnostic_loader.corpus.in_memory import InMemory, RandomAccess
from agnostic_loader.errors import UsageError, require_positive
from agnostic_loader.index.listing import OnError


def from_records(
    records: RandomAccess,
    *,
    rates: Mapping[str, float | None] | None = None,
    on_error: OnError = "raise",
) -> Corpus:
    """Makes a corpus from dicts in memory, or from another library's random-access dataset.

    Each record is fetched once now, to find its lengths, and again whenever it is read. Strings
    become columns, and numbers and arrays become fields. A record without an `id` gets its position
    as its id.

    Args:
        records: A list of dicts, or any object whose `len` and `[i]` give them, such as a Grain
            source, a torch dataset or a TFDS data source.
        rates: The frames a second of fields that vary in time, by name. By default `audio` has its
            `sample_rate`, `features` has 100, and an array that is always as long as one of those
            shares its rate. None marks a field that is not aligned in time.
        on_error: "raise" stops at the first record that cannot be indexed. "drop" leaves such
            records out, and counts them in `corpus.dropped`.

    Examples:
        >>> record = {"id": "a", "audio": np.zeros(8000), "sample_rate": 16000, "text": "yes"}
        >>> al.from_records([record]).map(al.Fbank(80))[0]["features"].shape
        (48, 80)
    """
    is_sequence = hasattr(records, "__len__") and hasattr(records, "__getitem__")
    if isinstance(records, str | Mapping) or not is_sequence:
        raise UsageError(
            f"from_records takes a sequence of dicts, not a {type(records).__name__}. "
            "Put records that come one by one into a list first."
        )
    for name, rate in (rates or {}).items():
        if rate is not None:
            require_positive(f"The rate of {name!r}", rate)
    # Copy a list, so that the user's later changes to it do not shift the rows.
    view = InMemory(tuple(records) if type(records) is list else records, rates or {}, on_error)
    for name in rates or {}:
        view.schema.field(name)
    return Corpus(with_recordings_apart(view))
