"""What can be known to be wrong when a loader is built."""

from collections.abc import Mapping

import numpy as np

from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.errors.messages import Option
from agnostic_loader.execution.view import View
from agnostic_loader.planning.policies.token_stream import TokenStream
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.schema.strings import Strings
from agnostic_loader.tables import splits

BOOKKEEPING = {"index": np.dtype("int32"), "valid": np.dtype("bool"), "weight": np.dtype("float32")}
"""The arrays that a batch has besides its records' fields."""
MAX_RECORDS = 2**31 - 1
"""A batch's `index` is int32."""


def check_corpus(view: View, stream: TokenStream | None, *, skip: bool, masks: bool) -> None:
    schema = view.schema
    if not len(schema) and not view.applied.differs_by_rank:
        causes = "".join(f" Dropped: {entry}." for entry in view.report.dropped if entry.count)
        raise DataError(f"The corpus has no records.{causes}")
    if len(schema) > MAX_RECORDS:
        raise UsageError(f"The corpus has {len(schema):,} records; the limit is {MAX_RECORDS:,}.")
    refuse_reserved_names(schema.fields, schema.fields, masks)
    if stream:
        return
    for name in schema.timed:
        schema.single_rate(name)
    if schema.timed and not skip:
        name = schema.primary
        schema.refuse(
            (schema.fields[name].upper == 0) & ~schema.fields[name].absent,
            lambda _: f"its {name!r} would have no rows, as when audio is shorter than one window",
            "Leave such records out with corpus.filter(min_frames=1), or pass on_error='skip'.",
        )


def refuse_held_out_data(schema: Schema) -> None:
    """Refuses test data among training data. A loader that shuffles is presumed to train."""
    column = schema.columns.get("split")
    if not isinstance(column, Strings):
        return
    counts = column.counts()
    if held_out := splits.held_out_among(counts):
        others = [name for name in counts if name not in held_out]
        training = next(filter(None, others), None)
        choice = "train" if splits.matching(others, "train") else training
        raise UsageError(
            f"This loader would shuffle the records of {held_out[:8]} into the training data: the "
            f"corpus's column 'split' also has {others[:8]}. Open one split, as with ",
            Option("split", choice),
            ", or filter() by that column. To train on all of them, pass corpus.without('split'); "
            "to evaluate, shuffle=False.",
        )


def refuse_reserved_names(
    names: Mapping[str, Field], fields: Mapping[str, Field], masks: bool
) -> None:
    varying = [name for name, field in fields.items() if field.lengths is not None]
    suffixes = ["lengths", "segments", "positions"] + (["mask"] if masks else [])
    derived = {f"{name}_{suffix}" for name in varying for suffix in suffixes}
    if taken := [name for name in names if name in BOOKKEEPING or name in derived]:
        raise UsageError(f"The batch has its own {taken[0]!r}. Give that field another name.")


def check_pad(view: View, stream: TokenStream | None, pad: dict[str, float]) -> dict[str, float]:
    fields = view.schema.fields
    dtypes = {name: np.dtype(field.dtype) for name, field in fields.items()}
    dtypes |= dict.fromkeys(("inputs", "targets") if stream else (), np.dtype("int32"))
    for name, value in pad.items():
        if name not in dtypes and not view.applied.runs_user_code:
            raise UsageError(f"pad names {name!r}, but the fields are {list(dtypes)}.")
        dtype = dtypes.get(name, np.dtype("float32"))
        with np.errstate(all="ignore"):
            number = np.asarray(value)
            fits = number.dtype.kind in "fiub" and not number.ndim
            if not fits or (dtype.kind in "iub" and number.astype(dtype) != number):
                raise UsageError(f"{name!r} is {dtype}, and cannot be padded with {value!r}.")
    return pad


def check_mean_over(view: View, stream: TokenStream | None, name: str) -> None:
    if stream:
        raise UsageError("mean_over= sets `weight`, which the batches of a TokenStream lack.")
    varying = [n for n, field in view.schema.fields.items() if field.lengths is not None]
    if name not in varying:
        raise UsageError(
            f"mean_over must be a field that varies in length, of {varying}, not {name!r}."
        )
