"""The usual spellings of a manifest's columns."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.aliases import Array
from agnostic_loader.errors import DataError, require_choice, require_mapping
from agnostic_loader.index.listing import Listing
from agnostic_loader.messages import Option
from agnostic_loader.sources.manifests.numbers import numbers_if_plain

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


def normalised(name: str) -> str:
    return re.sub(r"[\s_()\[\]-]+", "_", name.lower()).strip("_")


def chosen_columns(columns: Mapping[str, str] | None) -> dict[str, str]:
    return require_mapping("columns", columns, "{'text': 'sentence'}")


def file_column_names(chosen: Mapping[str, str]) -> frozenset[str]:
    """The names of which a header must have one."""
    named = [normalised(chosen[role]) for role in FILE_ROLES if role in chosen]
    return frozenset(named or [name for role in FILE_ROLES for name in (role, *SPELLINGS[role])])


def assign_roles(
    names: Collection[str],
    chosen: Mapping[str, str],
    origin: str,
    among: Collection[str] = SPELLINGS.keys(),
) -> dict[str, str]:
    """Which column plays each role. The user's choices come first."""
    roles = {}
    for role, name in chosen.items():
        require_choice("A key of columns=", role, SPELLINGS)
        if normalised(name) not in names:
            raise DataError(f"{origin} has no column {name!r}; its columns are {list(names)}.")
        roles[role] = normalised(name)
    file_is_chosen = any(role in roles for role in FILE_ROLES)
    for role, spellings in SPELLINGS.items():
        if role in roles or role not in among or (file_is_chosen and role in FILE_ROLES):
            continue
        free = [name for name in names if name not in roles.values()]
        found = [role] if role in free else [name for name in free if name in spellings]
        if len(found) > 1:
            raise DataError(
                f"{origin} has the columns {found}, and either may be the {role}. "
                f"Say which, as in columns={{{role!r}: {found[0]!r}}}."
            )
        if found:
            roles[role] = found[0]
    if "path" in among and not any(role in roles for role in FILE_ROLES):
        raise DataError(
            f"{origin} has no column that names a file; its columns are {list(names)}. "
            "Say which does, as in ",
            Option("columns", {"audio": "clip"}),
            ".",
        )
    return roles


def add_columns(
    listing: Listing, columns: Mapping[str, pa.Array], roles: Mapping[str, str]
) -> None:
    """Keeps the text, speaker and label under those names, and what plays no role under its own."""
    for name, values in columns.items():
        if name not in (*roles, *roles.values(), "sample_rate"):
            listing.columns[name] = numbers_if_plain(values)
    listing.columns |= {role: columns[roles[role]] for role in ("text", "speaker") if role in roles}
    if "label" in roles:
        listing.columns["label"] = _labels(listing, columns[roles["label"]].fill_null(""))
    for role in ("duration", "frames"):
        if role in roles:
            listing.columns[role] = numbers_if_plain(columns[roles[role]])


def _labels(listing: Listing, texts: pa.Array) -> pa.Array | Array:
    """Numbers, which go into the batch, if every label is one that fits there."""
    empty = pc.equal(texts, "")
    labels = numbers_if_plain(pc.if_else(empty, "0", texts))
    if not isinstance(labels, np.ndarray) or pc.all(empty).as_py() or abs(labels).max() >= 2**31:
        return texts
    listing.fail_where(empty, lambda _: "its label is empty, and the others are numbers.")
    return labels
