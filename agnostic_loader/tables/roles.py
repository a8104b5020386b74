"""Which column of a table plays which role: by the user's choice, the layout, or its name."""

import re
from collections.abc import Mapping

import pyarrow.compute as pc

from agnostic_loader.errors import DataError, require_choice
from agnostic_loader.errors.messages import Option
from agnostic_loader.tables import splits
from agnostic_loader.tables.evidence import Content, content_of, sample
from agnostic_loader.tables.options import Columns
from agnostic_loader.tables.table import Table, entries_of

SPELLINGS: dict[str, tuple[str, ...]] = {
    "id": ("key", "utt", "utt_id", "uttid", "utterance_id"),
    "audio": (
        *("audio_filepath", "audio_path", "audio_file", "audio_filename"),
        *("wav", "wav_path", "wav_file", "wav_filename"),
    ),
    "features": ("feat", "feats", "feat_path", "feature_path", "features_path", "feature_filepath"),
    "path": ("file", "filename", "file_name", "filepath", "file_path"),
    "text": ("transcript", "transcription", "sentence", "txt", "wrd", "words"),
    "speaker": ("speaker_id", "spk", "spk_id", "client_id"),
    "label": (),
    "split": (),
    "duration": ("dur", "seconds", "duration_s", "duration_sec", "duration_seconds"),
    "offset": (
        "start",
        "start_time",
        "start_s",
        "start_sec",
        "start_seconds",
        "begin",
        "begin_time",
    ),
    "end": ("stop", "end_time", "end_s", "end_sec", "end_seconds", "stop_time"),
    "start_sample": (),
    "stop_sample": ("end_sample",),
    "frames": ("num_frames", "n_frames"),
    "samples": ("num_samples", "n_samples"),
    "sample_rate": ("sampling_rate", "sr"),
    "channel": (),
    "recording_samples": (),
    "frame_shift": (),
}
FILE_ROLES = ("features", "audio", "path")
SEGMENT_ROLES = ("offset", "end", "start_sample", "stop_sample")
_MAY_NAME_SPLITS = ("set", "subset", "partition", "fold", "data_split", "dataset")


def normalised(name: str) -> str:
    return re.sub(r"[\s_()\[\]-]+", "_", name.lower()).strip("_")


def file_column_names(chosen: Columns) -> frozenset[str]:
    """The usual names of a column of files, or the chosen ones. A header must have one."""
    named = [normalised(name) for role in FILE_ROLES if isinstance(name := chosen.get(role), str)]
    return frozenset(named or [name for role in FILE_ROLES for name in (role, *SPELLINGS[role])])


def assign_roles(table: Table, chosen: Columns, origin: str) -> dict[str, str]:
    """The column of each role. A key that is no role is a further field that the user asks for."""
    roles = {
        role: _column(table, name, origin) for role, name in chosen.items() if name is not None
    }
    for role in chosen.keys() - SPELLINGS.keys():
        if role not in roles or not _names_files(table, roles[role]):
            require_choice("A key of columns= that names no column of files", role, SPELLINGS)
    settled = set(chosen) | (set(FILE_ROLES) if roles.keys() & FILE_ROLES else set())
    for role, name in table.roles.items():
        if role not in settled and name not in roles.values():
            roles[role] = name
    if table.members or roles.keys() & FILE_ROLES:
        settled |= set(FILE_ROLES)
    guessable = SPELLINGS if table.guessed_roles is None else table.guessed_roles
    has_events = "offset" in guessable and {"onset", "offset"} <= table.columns.keys()
    if has_events and settled.isdisjoint(SEGMENT_ROLES):  # Beside "onset", "offset" is the end.
        roles |= {"offset": "onset", "end": "offset"}
    for role in SPELLINGS:
        is_open = role in guessable and role not in settled and role not in roles
        found = is_open and _by_spelling(table, role, roles, origin)
        if found and not (role in FILE_ROLES and _only_numbers_the_files(table, found)):
            roles[role] = found
    if not table.members and not roles.keys() & FILE_ROLES:
        raise _no_file_column(table, origin)
    return roles


def _column(table: Table, name: str | int, origin: str) -> str:
    if normalised(str(name)) in table.columns and (isinstance(name, str) or name >= 0):
        return normalised(str(name))
    if isinstance(name, str):
        raise DataError(f"{origin} has no column {name!r}; its columns are {table.names}.")
    positions = table.positions or table.names
    if not 0 <= name < len(positions) or positions[name] not in table.columns:
        raise DataError(f"{origin} has {len(positions)} column(s), numbered from 0, so no {name}.")
    return positions[name]


def _by_spelling(table: Table, role: str, roles: Mapping[str, str], origin: str) -> str | None:
    free = [name for name in table.columns if name not in (*roles.values(), *table.members)]
    if role in free:
        return role
    if role == "split":
        return next((n for n in _MAY_NAME_SPLITS if n in free and _names_splits(table, n)), None)
    # A list of `words`, each perhaps with its times, is no transcript.
    is_list = role == "text" and table.kinds.get("words") == "json"
    found = [name for name in free if name in SPELLINGS[role] and not (is_list and name == "words")]
    if len(found) > 1:
        # Prefer the sentence to a column that lists its words or counts them.
        found = [name for name in found if role != "text" or _may_be_text(table, name)] or found
    if any(not table.columns[name].equals(table.columns[found[0]]) for name in found[1:]):
        raise DataError(
            f"{origin} has the columns {found}, and either may be the {role}. Say which, as in ",
            Option("columns", {role: found[0]}),
            ".",
        )
    return found[0] if found else None


def _may_be_text(table: Table, name: str) -> bool:
    values = sample(table.columns[name])
    is_list = bool(values) and all(value[0] + value[-1] in ("[]", "{}") for value in values)
    return not is_list and content_of(values) not in (Content.NUMBERS, Content.NOTHING)


def _names_splits(table: Table, name: str) -> bool:
    values = sample(table.columns[name])
    if not values or not all(map(splits.kind_of, values)):
        return False
    return splits.are_mixed(pc.unique(table.columns[name])[:100].to_pylist())


def _names_files(table: Table, name: str) -> bool:
    files = (Content.AUDIO_FILES, Content.OTHER_FILES)
    is_known = name in table.members or entries_of(name) in table.columns
    return is_known or content_of(sample(table.columns[name])) in files


def _only_numbers_the_files(table: Table, name: str) -> bool:
    return content_of(sample(table.columns[name])) is Content.NUMBERS and bool(_of_audio(table))


def _of_audio(table: Table) -> list[str]:
    return [n for n in table.names if content_of(sample(table.columns[n])) is Content.AUDIO_FILES]


def _no_file_column(table: Table, origin: str) -> DataError:
    if len(audio := _of_audio(table)) > 1:
        return DataError(
            f"{origin} has several columns of audio files: {audio}. Say which is the main one, "
            "and name the others that you want as fields, as in ",
            Option("columns", {"audio": audio[0], audio[1]: audio[1]}),
            ".",
        )
    return DataError(
        f"{origin} has no column of a usual name for files; its columns are {table.names}. "
        "Say which names them, as in ",
        Option("columns", {"audio": next(iter(audio), "NAME")}),
        ". If the paths have to be built, add them to the table and give it to al.from_table.",
    )
