"""Checks of the roles that were guessed, and of the columns that were given none."""

import re
from collections.abc import Mapping

import pyarrow.compute as pc

from agnostic_loader.errors import DataError
from agnostic_loader.errors.messages import Option
from agnostic_loader.tables.evidence import Content, content_of, sample
from agnostic_loader.tables.named_files import names_text_files
from agnostic_loader.tables.options import Columns
from agnostic_loader.tables.table import Table

_FEWEST_TO_JUDGE = 2
_NAMED_AS_TEXT = re.compile(r"text|transcri|sentence|utterance|caption|words")
_TIMESTAMP = re.compile(r"\d\d:\d\d:\d\d")


def check_roles(table: Table, roles: Mapping[str, str], chosen: Columns, origin: str) -> None:
    has_warned = bool(table.findings.warnings)
    taken = {*roles.values(), *table.members, "folder"}
    others = {name: sample(table.columns[name]) for name in table.names if name not in taken}
    contents = {name: content_of(values) for name, values in others.items()}
    for name in (name for name, content in contents.items() if content is Content.AUDIO_FILES):
        if not table.members:  # Beside members, these are the names that the files once had.
            table.findings.unread.append(
                f"the audio that the column {name!r} names; columns={{{name!r}: {name!r}}} reads it"
            )
    is_guessed = table.guessed_roles is None and "channel" not in (*chosen, *table.roles)
    if "channel" in roles and is_guessed:
        _check_channels(table, roles["channel"], origin)
    if "text" in chosen:
        return
    likely = [
        name
        for name, content in contents.items()
        if (content is Content.SENTENCES and not _TIMESTAMP.search(others[name][0]))
        or (content is Content.WORDS and _NAMED_AS_TEXT.search(name))
        or (content is Content.OTHER_FILES and names_text_files(table.columns[name]))
    ]
    if "text" not in roles and likely and not has_warned:
        likely.sort(key=lambda name: not _NAMED_AS_TEXT.search(name))
        table.findings.warn(
            f"{origin} has no column of a usual name for transcripts, but {likely} may hold them, "
            "or name their files. ",
            *_ways_out(likely[0]),
        )
    elif "text" in roles and "text" not in table.roles:
        _check_text(table, roles["text"], likely, origin)


def _check_channels(table: Table, name: str, origin: str) -> None:
    """Kaldi and Lhotse count channels from 0, and Raven, Praat and NIST from 1."""
    values = set(pc.unique(table.columns[name])[:100].to_pylist()) - {None, ""}
    if values and values.isdisjoint(("0", "0.0")):
        table.findings.warn(
            f"{origin}: the column {name!r} has no 0, so it may count from 1. It is taken to count "
            "from 0, so that 1 is the second channel. To confirm that, pass ",
            Option("columns", {"channel": name}),
            ". Otherwise subtract 1 in the file, or choose with ",
            Option("columns", {"channel": None}),
            " and ",
            Option("channel"),
            ".",
        )


def _check_text(table: Table, name: str, likely: list[str], origin: str) -> None:
    """Checks a column that is the transcript by its name. Spoken digits and keywords pass."""
    values = sample(table.columns[name])
    content = content_of(values)
    finding = f"{origin}: the column {name!r} holds {content.value}, such as {values[:1]}"
    if content in (Content.AUDIO_FILES, Content.OTHER_FILES):
        likely += [name] if names_text_files(table.columns[name]) else ["NAME"]
        raise DataError(f"{finding}, and no transcripts. ", *_ways_out(likely[0]))
    are_counts = content is Content.NUMBERS and max(map(len, values)) > 1
    is_outdone = likely and content in (Content.NUMBERS, Content.LABELS, Content.NAMES)
    if len(values) >= _FEWEST_TO_JUDGE and (are_counts or is_outdone):
        finding += ", but is taken for the transcript by its name. "
        table.findings.warn(finding, *_ways_out(next(iter(likely), name)))


def _ways_out(name: str) -> tuple[str | Option, ...]:
    choose, switch_off = Option("columns", {"text": name}), Option("columns", {"text": None})
    return "Choose one with ", choose, ", or none with ", switch_off, "."
