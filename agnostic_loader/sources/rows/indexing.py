"""The one route from a table to an index."""

import dataclasses
import os
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, printable
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import EmptyListingError, Inputs, Listing
from agnostic_loader.schema.equal_values import dictionary_encode
from agnostic_loader.schema.long_columns import (
    blockwise,
    each_block,
    rows_where,
    take,
)
from agnostic_loader.sources import splits
from agnostic_loader.sources.options import Columns, Options
from agnostic_loader.sources.rows.checks import check_roles
from agnostic_loader.sources.rows.columns import add_columns
from agnostic_loader.sources.rows.evidence import sample
from agnostic_loader.sources.rows.fields import Locator, field_columns, without_data_root
from agnostic_loader.sources.rows.ids import unique_ids
from agnostic_loader.sources.rows.named_files import (
    ANYWHERE_BELOW,
    find_below,
    names_text_files,
    read_text_files,
)
from agnostic_loader.sources.rows.roles import FILE_ROLES, assign_roles
from agnostic_loader.sources.rows.table import DESCRIBING_ROLES, REFUSAL, Table, strings
from agnostic_loader.sources.rows.unused_times import (
    advice,
    are_already_cut,
    times_in_milliseconds,
    unused_times,
)
from agnostic_loader.storage.paths import PathRule

_HOW_TO_SEARCH = Message(
    " If the names lack their folders or suffix, ",
    Option("root", f"FOLDER{ANYWHERE_BELOW}"),
    " looks for them in all of FOLDER.",
)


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
    # Before a split is chosen, so that a record's id does not depend on that.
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
    """The column of codes, if it is named or has that name, is looked for as that of features."""
    name = columns.get("codes", "codes" if "codes" in table.columns else None)
    others = {role: column for role, column in columns.items() if role != "codes"}
    return others if name is None else {"features": name} | others


def _keep_as_codes(listing: Listing) -> None:
    """Under the name `features` they would become floats."""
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
    """By the files' folders, unless the list itself is named as a split, and so overrules them."""
    if splits.of_folder("/".join(origin.split("/")[-2:])):
        return
    paths = table.columns[files]
    if splits.are_mixed(splits.of_folders_below([*sample(paths), *_in_held_out_folders(paths)])):
        coded = dictionary_encode(blockwise(_folders, table.columns[files]))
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
