"""Which records `Corpus.split` holds out."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import hashes
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.view import View
from agnostic_loader.schema.groups import encoded, group_codes
from agnostic_loader.schema.strings import Strings

ORIGINAL_ID = "original_id"
"""The column that names the utterance that a record is a copy or a piece of: Kaldi's utt2uniq."""
_SPEED_MARK = r"^sp\d\.\d+-|_sp\d\.\d+$"
"""How Kaldi and Lhotse name the ids and speakers of a speed-perturbed copy."""


def split_mask(view: View, fraction: float, seed: int, by: str | None) -> Array:
    """Marks the records of the `fraction` of groups whose names have the lowest hashes.

    A group's hash depends on no other group, so one more or fewer moves the cut by one at most.
    Users keep their splits by their seeds: the hash and the names must never change.
    """
    schema, own = view.schema, "source_id" if view.structure.are_pieces else "id"
    if view.applied.is_merged and isinstance(
        named := schema.columns.get(by or ORIGINAL_ID), Strings
    ):
        schema.refuse(
            np.asarray(named.arrow().is_null()),
            lambda _: (
                f"it joins several values of {by or 'source_id'!r}, which others may have too"
            ),
            "Split before merge().",
        )
    values, groups = encoded(originals_of(view) if by is None else schema.column(by))
    if by and own != "id":
        _, utterances = group_codes(schema.columns[own])
        first_rows = np.unique(utterances, return_index=True)[1]
        schema.refuse(
            groups != groups[first_rows][utterances],
            lambda row: f"its {by!r} differs from that of other pieces of the same utterance",
            "Split by a column that is the same for a whole utterance.",
        )
    names = without_marks(values, view.structure.prefixes if by in (None, own) else ())
    keys, of_values = np.unique(hashes(f"split\0{seed}", names), return_inverse=True)
    taken = int(fraction * len(keys) + 0.5)
    if 0 < fraction < 1:
        if len(keys) < 2:
            raise UsageError(
                f"A split needs two or more values of {by or own!r}, not counting copies, but the "
                f"corpus has {values[:5].to_pylist()}."
            )
        taken = min(max(taken, 1), len(keys) - 1)
    mask: Array = (of_values < taken)[groups]
    return mask


def originals_of(view: View) -> Strings:
    """The id of the utterance that each record is, or was made from."""
    own = Strings.of(view.schema.column("source_id" if view.structure.are_pieces else "id"))
    if isinstance(stated := view.schema.columns.get(ORIGINAL_ID), Strings):
        return Strings.of(pc.coalesce(stated.arrow(), own.arrow()))
    return own


def without_marks(values: pa.Array, prefixes: tuple[str, ...]) -> pa.Array:
    """The values as strings without prefixes or speed marks, so all copies of a record match."""
    names = values.cast(pa.large_string()).fill_null("")
    if prefixes:
        longest_first = sorted(prefixes, key=lambda prefix: (-len(prefix), prefix))
        pattern = "|".join(map(re.escape, longest_first))
        names = pc.replace_substring_regex(names, f"^(?:{pattern})+", "", max_replacements=1)
    return pc.replace_substring_regex(names, _SPEED_MARK, "")
