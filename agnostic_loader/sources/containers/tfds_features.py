"""A TFDS example's values, by the description in features.json.

TFDS's own feature classes need TensorFlow for `Audio`, so the description is read here.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.errors import DataError, printable
from agnostic_loader.messages import Option
from agnostic_loader.sources.containers.members import Spool
from agnostic_loader.storage.text import lines

MAX_TENSOR_BYTES = 2**30

_KINDS = ("audio", "tensor", "text", "classLabel")
_USUAL_AUDIO_NAMES = ("audio", "speech")


class Feature(NamedTuple):
    name: str
    kind: str
    """One of `_KINDS`, or "other" for what is not read."""
    shape: tuple[int, ...] = ()
    dtype: str = "string"
    encoding: str = "none"
    rate: int = 0
    holds_a_file: bool = False


def read_features(path: str, audio_name: str | None, sample_rate: int | None) -> list[Feature]:
    """A tensor of samples counts as audio if it is named so."""
    try:
        features = list(_flatten(json.loads("\n".join(lines(path))), ""))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(
            f"{printable(path)} is not a description of features that can be read ({error!r}). "
            "Prepare the dataset again with TFDS 4.5 or later."
        ) from None
    for number, feature in enumerate(features):
        named = feature.name in ((audio_name,) if audio_name else _USUAL_AUDIO_NAMES)
        if feature.kind == "audio" or (named and feature.kind == "tensor" and feature.shape):
            features[number] = feature._replace(kind="audio", rate=sample_rate or feature.rate)
            if not features[number].rate and not feature.holds_a_file:
                raise DataError(
                    f"{printable(path)} states no sample rate for {feature.name!r}. Pass ",
                    Option("sample_rate"),
                    ".",
                )
    return features


def _flatten(node: Mapping[str, Any], name: str) -> Iterator[Feature]:
    if not name or "featuresDict" in node:
        for key, child in sorted(node["featuresDict"]["features"].items()):
            yield from _flatten(child, f"{name}/{key}" if name else key)
        return
    kind = next((kind for kind in _KINDS if kind in node), "other")
    details = node.get(kind, {})
    shape = tuple(map(int, details.get("shape", {}).get("dimensions", [])))
    dtype = details.get("dtype", "int64" if kind == "classLabel" else "string")
    if (shape and dtype in ("string", "str", "object")) or dtype == "bfloat16":
        kind = "other"
    encoding, rate = details.get("encoding", "none").lower(), int(details.get("sampleRate", 0))
    yield Feature(name, kind, shape, dtype, encoding, rate, details.get("lazyDecode", False))


def value_of(feature: Feature, stored: Mapping[str, Any], spool: Spool) -> Any:
    """A string, a number, or a member of the spool. Faults are `ValueError`s."""
    name, shape = feature.name, feature.shape
    if shape.count(-1) > 1:
        name, shape = f"{name}/value", tuple(_listed(stored, f"{name}/shape"))
    values = _listed(stored, name)
    if feature.holds_a_file:
        return spool.add(_unpacked(values[0], feature.encoding))
    if feature.dtype in ("string", "str", "object"):
        return values[0].decode()
    if feature.encoding == "none":
        array = np.array(values, feature.dtype)
    else:
        array = np.frombuffer(_unpacked(values[0], feature.encoding), feature.dtype)
    array = array.reshape(shape)
    if feature.kind == "audio":
        return spool.add_samples(_as_samples(array), feature.rate)
    return spool.add_array(array) if shape else array.item()


def _listed(stored: Mapping[str, Any], name: str) -> Any:
    if name not in stored or not (kind := stored[name].WhichOneof("kind")):
        raise ValueError("it is missing")
    return getattr(stored[name], kind).value


def _unpacked(content: bytes, encoding: str) -> bytes:
    if encoding != "zlib":
        return content
    unpacker = zlib.decompressobj()
    content = unpacker.decompress(content, MAX_TENSOR_BYTES)
    if not unpacker.eof:
        raise ValueError(f"it is cut short, or past the limit of {MAX_TENSOR_BYTES:,} bytes")
    return content


def _as_samples(array: Array) -> Array:
    if array.dtype.kind == "f":
        return array.astype(np.float32)
    # TFDS keeps integer samples without saying how many bits they had.
    if array.dtype.kind != "i" or not np.array_equal(narrow := array.astype(np.int16), array):
        raise ValueError("its integer samples are not 16-bit, so their scale is unknown")
    return narrow
