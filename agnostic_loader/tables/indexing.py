"""The one route from a table to an index."""

import collections
import dataclasses
import os
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, printable
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import EmptyListingError, Inputs, Listing
from agnostic_loader.index.secrets import unsigned
from agnostic_loader.schema.equal_values import dictionary_encode, has_repeats
from agnostic_loader.schema.long_columns import (
    blockwise,
    each_block,
    rows_where,
    take,
    without_nulls,
    zeros,
)
from agnostic_loader.schema.strings import repeats
from agnostic_loader.storage.paths import PathRule
from agnostic_loader.tables import splits
from agnostic_loader.tables.checks import check_roles
from agnostic_loader.tables.columns import add_columns
from agnostic_loader.tables.evidence import sample
from agnostic_loader.tables.fields import Locator, field_columns, without_data_root
from agnostic_loader.tables.named_files import (
    ANYWHERE_BELOW,
    find_below,
    names_text_files,
    read_text_files,
)
from agnostic_loader.tables.options import Columns, Options
from agnostic_loader.tables.roles import FILE_ROLES, assign_roles
from agnostic_loader.tables.table import (
    DESCRIBING_ROLES,
    FALLBACK_ID,
    REFUSAL,
    Table,
    strings,
)
from agnostic_loader.tables.unused_times import (
    advice,
    are_already_cut,
    times_in_milliseconds,
    unused_times,
)

_HOW_TO_SEARCH = Message(
    " If the names lack their folders or suffix, ",
    Option("root", f"FOLDER{ANYWHERE_BELOW}"),
    " looks for them in all of FOLDER.",
)

_LOCATING_ROLES = ("offset", "end", "duration", "start_sample", "stop_sample", "channel")


def index_table(
    origin: str, table: Table, options: Options, inputs: Inputs, rule: PathRule
) -> Index:
    """`origin` is the file or folder that `table` lists, and `rule` resolves its paths."""
    shown = printable(origin)
    if not len(table):
        cause = f" {table.faults[0]}" if table.faults else ""
        cause += "".join(f" Left out: {entry}." for entry in table.findings.left_out)
        raise EmptyListingError(f"{shown} lists no records.{cause}")
    if options.as_codes:
        options = dataclasses.replace(options, columns=_with_codes(table, options.columns))
    roles = assign_roles(table, options.columns, shown)
    fields = field_columns(table, roles, options, shown)
    for name in set(fields.values()) - table.members.keys():
        table.columns[name], rule = without_data_root(table.columns[name], rule)
    if "audio" in fields:
        roles |= times_in_milliseconds(table, roles, options.columns)
    check_roles(table, roles, options.columns, shown)
    # Make ids before a split is chosen, so that a record's id does not depend on the split.
    ids, may_repeat = unique_ids(table, roles, main := next(iter(fields.values())))
    times = unused_times(table, roles, options.columns, main) if "audio" in fields else []
    if times and may_repeat and "id" not in roles:
        raise DataError(advice(shown, times))
    if "split" not in (*roles, *options.columns, *table.columns) and not table.members:
        _mark_splits(table, roles, main, origin)
    if options.split is not None and "split" in roles:
        is_chosen = _in_split(table.columns[roles["split"]], options.split, origin)
        ids = take(ids, rows_where(np.asarray, is_chosen))
        table.keep(is_chosen)
    if options.columns.get("text") is not None and names_text_files(table.columns[roles["text"]]):
        read_text_files(table, roles["text"], rule, inputs, options.encoding)
    if rule.root.endswith(ANYWHERE_BELOW):
        for name in set(fields.values()) - table.members.keys():
            find_below(table, name, rule.root.removesuffix(ANYWHERE_BELOW), inputs)

    listing = Listing(
        origin,
        ids,
        table.lines,
        inputs,
        options.on_error,
        executor=options.executor,
        rule=rule,
        ids_may_repeat=may_repeat,
    )
    listing.findings = findings = table.findings
    listing.how_to_search = _HOW_TO_SEARCH
    played = {role: name for role, name in roles.items() if role not in FILE_ROLES}
    findings.roles = {
        role: (role not in options.columns and findings.roles.get(role)) or _described(table, name)
        for role, name in (fields | played).items()
    }
    if (refusals := table.columns.get(REFUSAL)) is not None:
        listing.fail_where(refusals.is_valid(), lambda row: Message.load(refusals[row].as_py()))
    add_columns(listing, table, roles, {*fields, *options.columns.keys() & DESCRIBING_ROLES})
    Locator(listing, table, roles, options, rule).add(fields)
    if options.as_codes:
        _keep_as_codes(listing)
    if times and not are_already_cut(listing, times):
        findings.warn(advice(shown, times))
    return listing.finish(table.faults)


def _with_codes(table: Table, columns: Columns) -> Columns:
    """`columns`, with the column of codes in the role `features`, which reads the same files."""
    name = columns.get("codes", "codes" if "codes" in table.columns else None)
    others = {role: column for role, column in columns.items() if role != "codes"}
    return others if name is None else {"features": name} | others


def _keep_as_codes(listing: Listing) -> None:
    """Renames the field `features` to `codes`, so that its integers do not become floats."""
    stored = listing.storages.pop("features", None)
    if stored is None or (stored.layout.dtype != "int32" and not listing.failed.all()):
        raise DataError(
            f"{printable(listing.origin)} has no arrays that are all of integers, which ",
            Option("use", "codes"),
            " asks for.",
        )
    listing.storages = {"codes": stored, **listing.storages}
    listing.findings.roles["codes"] = listing.findings.roles.pop("features")
    listing.columns.pop("codes", None)


def _mark_splits(table: Table, roles: dict[str, str], files: str, origin: str) -> None:
    """Adds the column `split` from the files' folders, unless the list's own path names one."""
    if splits.of_folder("/".join(origin.split("/")[-2:])):
        return
    paths = table.columns[files]
    if splits.are_mixed(splits.of_folders_below([*sample(paths), *_in_held_out_folders(paths)])):
        coded = dictionary_encode(blockwise(_folders, paths))
        names = strings(splits.of_folders_below(coded.dictionary.to_pylist()))
        names = take(names, coded.indices.to_numpy())
        table.put("split", names, "the folders in the files' paths")
        roles["split"] = "split"


def _in_held_out_folders(paths: pa.Array) -> list[str]:
    """A few paths whose folders may name validation or test data, which a sample could miss."""
    common = os.path.commonprefix([each.as_py() or "" for each in pc.min_max(paths).values()])  # noqa: RUF071
    pattern = f"^{re.escape(common[: common.rfind('/') + 1])}.*(?i:{splits.HELD_OUT_WORD}).*/"
    found = each_block(lambda block: block.filter(pc.match_substring_regex(block, pattern)), paths)
    return [path for some in found for path in sample(some)]


def _folders(paths: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(paths.fill_null(""), "[^/]+$", "_")


def _in_split(names: pa.Array, split: str, origin: str) -> Array:
    present = names.unique().to_pylist()
    if not (wanted := splits.matching(present, split)):
        raise EmptyListingError(splits.lack(origin, present, split))
    chosen = strings(list(wanted))
    return np.asarray(blockwise(lambda block: np.asarray(pc.is_in(block, chosen)), names))


def _described(table: Table, name: str) -> str:
    return f"the {'members' if name in table.members else 'column'} {name!r}"


def unique_ids(table: Table, roles: Mapping[str, str], file_column: str) -> tuple[pa.Array, bool]:
    """The ids, and whether any may still repeat: a record that is listed twice keeps one id."""
    ids = _given_ids(table, roles, file_column)
    later, first = repeats(ids)
    if not len(later):
        return ids, False
    is_shared = zeros(len(ids), bool)
    is_shared[later] = is_shared[first] = True
    numbers: dict[str, dict[str, int]] = collections.defaultdict(dict)
    count, example = 0, ""

    def numbered(ids: pa.Array, is_shared: Array, *locations: pa.Array) -> pa.Array:
        nonlocal count, example
        rows, renamed = np.flatnonzero(is_shared), []
        places = zip(*(column.take(rows).to_pylist() for column in locations), strict=True)
        for id_, place in zip(ids.take(rows).to_pylist(), places, strict=True):
            number = numbers[id_].setdefault(repr(place), len(numbers[id_]) + 1)
            renamed.append(id_ if number == 1 else f"{id_}#{number}")
            if number > 1:
                count, example = count + 1, example or renamed[-1]
        return pc.replace_with_mask(ids, pa.array(is_shared), strings(renamed))

    names = [file_column, *(roles[role] for role in _LOCATING_ROLES if role in roles)]
    ids = blockwise(numbered, ids, is_shared, *(table.columns[name] for name in names))
    if count:
        table.findings.notes.append(
            f"{count:,} record(s) have the id of an earlier one, and so get a number, "
            f"as in {example!r}"
        )
    return ids, True


def _given_ids(table: Table, roles: Mapping[str, str], file_column: str) -> pa.Array:
    """The stated id, else the path; segments of one file add their start, as in `a.wav@1.5`."""
    stated = unsigned(table.columns[roles["id"]]) if "id" in roles else None
    if stated is not None and pc.all(pc.not_equal(stated, ""), skip_nulls=False).as_py():
        return stated
    if FALLBACK_ID in table.columns:
        fallback = unsigned(table.columns[FALLBACK_ID])
    else:
        fallback = unsigned(without_nulls(table.columns[file_column]))
        start = roles.get("offset", roles.get("start_sample"))
        if start is not None and has_repeats(fallback):
            fallback = blockwise(_with_start, fallback, table.columns[start])
    return fallback if stated is None else blockwise(_or_else, stated, fallback)


def _with_start(paths: pa.Array, starts: pa.Array) -> pa.Array:
    mark = pa.scalar("@", pa.large_string())
    return pc.binary_join_element_wise(paths, starts, mark, null_handling="skip")


def _or_else(stated: pa.Array, fallback: pa.Array) -> pa.Array:
    return pc.if_else(pc.not_equal(stated, "").fill_null(False), stated, fallback)
