"""A TFDS example's values, by the description in features.json.

TFDS's own feature classes need TensorFlow for `Audio`, so the description is read here.
"""

import contextlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, printable
from agnostic_loader.errors.messages import Option
from agnostic_loader.sources.containers.spool import Spool
from agnostic_loader.storage.text import lines

MAX_TENSOR_BYTES = 2**30
FAULTS = (ValueError, TypeError, IndexError, OverflowError, zlib.error)

_MOST_OVERSHOOT = 8
"""The highest peak that float audio may have: mixing or decoding can take it beyond 1."""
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
    """The features in features.json. A tensor counts as audio if it has the audio's name."""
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


class SampleScales:
    """Whether a shard's float samples run from -1 to 1, or are 16-bit numbers stored as floats.

    TFDS writes either, and does not say which. Most records' values show it. A record that holds
    only -1, 0 and 1 takes the scale of the shard's first record that shows one.
    """

    def __init__(self, examples: Callable[[], Iterator[Mapping[str, Any]]]) -> None:
        self._examples, self._usual = examples, dict[str, float]()

    def of(self, feature: Feature, samples: Array) -> float:
        if scale := _evident_scale(samples):
            return scale
        if feature.name not in self._usual:
            self._usual[feature.name] = next(filter(None, self._evident_scales(feature)), 1)
        return self._usual[feature.name]

    def _evident_scales(self, feature: Feature) -> Iterator[float | None]:
        for stored in self._examples():
            with contextlib.suppress(*FAULTS):  # A fault is reported when its own record is read.
                yield _evident_scale(_stored_value(feature, stored))


def value_of(
    feature: Feature, stored: Mapping[str, Any], spool: Spool, scales: SampleScales
) -> Any:
    """A feature's value: a string, a number, or a member of the spool. Raises one of `FAULTS`."""
    value = _stored_value(feature, stored)
    if isinstance(value, bytes):
        return spool.add(value)
    if isinstance(value, str):
        return value
    if feature.kind != "audio":
        return spool.add_array(value) if value.shape else value.item()
    if value.dtype.kind == "f" and scales.of(feature, value) == 1:
        return spool.add_samples(value.astype(np.float32), feature.rate)
    # TFDS keeps integer samples without saying how many bits they had.
    if value.dtype.kind not in "if" or not np.array_equal(narrow := value.astype(np.int16), value):
        raise ValueError("its integer samples are not 16-bit, so their scale is unknown")
    return spool.add_samples(narrow, feature.rate)


def _stored_value(feature: Feature, stored: Mapping[str, Any]) -> Any:
    """An audio file's bytes, a string, or an array."""
    name, shape = feature.name, feature.shape
    if shape.count(-1) > 1:
        name, shape = f"{name}/value", tuple(_listed(stored, f"{name}/shape"))
    values = _listed(stored, name)
    if feature.holds_a_file:
        return _unpacked(values[0], feature.encoding)
    if feature.dtype in ("string", "str", "object"):
        return values[0].decode()
    if feature.encoding == "none":
        array = np.array(values, feature.dtype)
    else:
        array = np.frombuffer(_unpacked(values[0], feature.encoding), feature.dtype)
    return array.reshape(shape)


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


def _evident_scale(samples: Array) -> float | None:
    """The full scale of float samples, or None if either would fit."""
    peak = float(np.abs(samples[np.isfinite(samples)]).max(initial=0))
    if np.array_equal(samples, samples.round()) and peak <= 2**15:
        return 2**15 if peak > 1 else None
    if peak > _MOST_OVERSHOOT:
        raise ValueError(
            f"its float samples reach {peak:g}, so they run neither from -1 to 1 nor are 16-bit "
            "numbers, and their scale is unknown"
        )
    return 1
