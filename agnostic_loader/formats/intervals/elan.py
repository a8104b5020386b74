"""ELAN's annotation files (.eaf).

An annotation has two time slots, or refers to an annotation of its parent tier. Parts of an
annotation that have no times of their own stay one interval, since any time would be made up.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.formats.intervals.table import (
    ALL_TIERS,
    Interval,
    Parsed,
    number_or_nan,
    parsed_of,
    require_tiers,
)
from agnostic_loader.storage.files import File

Element = ElementTree.Element


class _Tier(NamedTuple):
    name: str
    participant: str | None
    type: str
    is_dependent: bool
    annotations: list[Element]

    @property
    def kind(self) -> str:
        """The name without its speaker. By convention, `words@ann` has the words of `ann`."""
        return self.name.partition("@")[0]


class _Place(NamedTuple):
    start: float
    end: float
    run: str
    """The first of the timed annotations that share these times."""
    order: tuple[int, ...]


class _Document:
    def __init__(self, path: str) -> None:
        self._file = File(path)
        try:
            root = ElementTree.fromstring(self._file.peek(0, self._file.size))
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise DataError(
                f"{self._file} is not well-formed XML ({printable(error)}). It is cut short, or "
                "not in the encoding that it declares."
            ) from None
        if root.tag != "ANNOTATION_DOCUMENT":
            raise DataError(f"{self._file} is XML, but no ELAN document.")
        self._origin = self._origin_in(root)
        self._times = {
            slot.get("TIME_SLOT_ID"): number_or_nan(value)
            for slot in root.iterfind("TIME_ORDER/TIME_SLOT")
            if (value := slot.get("TIME_VALUE")) is not None
        }
        self.tiers = [
            _Tier(
                tier.get("TIER_ID", ""),
                tier.get("PARTICIPANT", "").strip() or None,
                tier.get("LINGUISTIC_TYPE_REF", ""),
                bool(tier.get("PARENT_REF")),
                tier.findall("ANNOTATION/*"),
            )
            for tier in root.iterfind("TIER")
        ]
        self._tier_of = {_id(each): tier for tier in self.tiers for each in tier.annotations}
        self._places: dict[str, dict[str, _Place]] = {}

    def _origin_in(self, root: Element) -> float:
        """The millisecond of the audio from which the annotations count."""
        for header in root.iterfind("HEADER"):
            if (unit := header.get("TIME_UNITS", "milliseconds")) != "milliseconds":
                raise DataError(f"{self._file} counts in {unit!r}. Save it again with ELAN.")
        media = root.findall("HEADER/MEDIA_DESCRIPTOR")
        sounds = [each for each in media if each.get("MIME_TYPE", "").startswith("audio")]
        origins = {number_or_nan(each.get("TIME_ORIGIN", "0")) for each in sounds or media}
        if len(origins) > 1:
            raise DataError(
                f"{self._file} links recordings that have different offsets. In ELAN, keep the "
                "link to the one that you read."
            )
        return origins.pop() if origins else 0

    def intervals(self, tier: _Tier, speaker: str | None) -> list[Interval]:
        places = self._places_in(tier)
        runs: dict[tuple[float, float, str], list[str]] = collections.defaultdict(list)
        for each in sorted(tier.annotations, key=lambda each: places[_id(each)].order):
            runs[places[_id(each)][:3]] += each.findtext("ANNOTATION_VALUE", "").split()
        return [
            Interval(start / 1000, end / 1000, " ".join(words) or None, speaker)
            for (start, end, _), words in runs.items()
        ]

    def _places_in(self, tier: _Tier) -> dict[str, _Place]:
        if tier.name not in self._places:
            self._places[tier.name] = {}  # This ends the recursion if tiers refer to each other.
            places = self._timed(tier) | self._referring(tier)
            for each in tier.annotations:
                if _id(each) not in places:
                    raise DataError(
                        f"{self._file}: the annotation {_id(each)!r} of the tier {tier.name!r} has "
                        "no start or no end, and none follows from its neighbours or its parent. "
                        "Align it in ELAN, or choose another tier."
                    )
            self._places[tier.name] = places
        return self._places[tier.name]

    def _timed(self, tier: _Tier) -> dict[str, _Place]:
        timed = [each for each in tier.annotations if each.tag == "ALIGNABLE_ANNOTATION"]
        starting_at = {each.get("TIME_SLOT_REF1"): each for each in timed}
        places: dict[str, _Place] = {}
        for first in timed:
            if (start := self._times.get(first.get("TIME_SLOT_REF1"))) is None:
                continue
            run = [first]
            while (
                slot := run[-1].get("TIME_SLOT_REF2")
            ) not in self._times and slot in starting_at:
                run.append(starting_at.pop(slot))
            if slot in self._times:
                times = start + self._origin, self._times[slot] + self._origin
                places |= {
                    _id(each): _Place(*times, _id(first), (n,)) for n, each in enumerate(run)
                }
        return places

    def _referring(self, tier: _Tier) -> dict[str, _Place]:
        referring = [each for each in tier.annotations if each.tag == "REF_ANNOTATION"]
        after = {each.get("PREVIOUS_ANNOTATION"): each for each in referring}
        places: dict[str, _Place] = {}
        for first in referring:
            owner = self._tier_of.get(name := first.get("ANNOTATION_REF", ""))
            parent = owner and self._places_in(owner).get(name)
            each = None if first.get("PREVIOUS_ANNOTATION") else first
            while parent and each is not None:
                places[_id(each)] = parent._replace(order=(*parent.order, len(places)))
                each = after.pop(_id(each), None)
        return places


def _id(annotation: Element) -> str:
    return annotation.get("ANNOTATION_ID", "")


def read_elan(files: Sequence[tuple[str, str]], tier: str | list[str] | None) -> list[Parsed]:
    """Parses ELAN files. `files` has each path, with the recording that it is named after."""
    parsed, seen = [], set()
    for path, recording in files:
        document = _Document(path)
        chosen = _chosen(path, document.tiers, tier)
        seen |= {each.name for each in chosen}
        are_speakers = tier == ALL_TIERS or isinstance(tier, list) or len(chosen) > 1
        found = []
        for each in chosen:
            by_name = each.name.partition("@")[2] or (each.name if are_speakers else None)
            found += document.intervals(each, each.participant or by_name)
        parsed.append(parsed_of(path, recording, [(0, interval) for interval in found]))
    require_tiers(tier, seen)
    return parsed


def _chosen(path: str, tiers: list[_Tier], wanted: str | list[str] | None) -> list[_Tier]:
    listed = ", ".join(repr(tier.name) for tier in tiers) or "none"
    if wanted is None:
        used = [tier for tier in tiers if tier.annotations]
        speakers = {tier.participant for tier in used} - {None}
        is_one_for_each = len(speakers) == len(used) and len({tier.type for tier in used}) == 1
        if len({tier.kind for tier in used}) > 1 and not is_one_for_each:
            raise UsageError(
                f"{printable(path)} has the tiers {listed}. Choose one, as in "
                f"al.read_intervals(path, tier={used[0].kind!r}), or a list with one for each "
                "speaker."
            )
        return used
    if wanted == ALL_TIERS:
        chosen = [tier for tier in tiers if not tier.is_dependent]
    elif isinstance(wanted, list):
        chosen = [tier for tier in tiers if tier.name in wanted]
    else:
        chosen = [tier for tier in tiers if wanted in (tier.name, tier.kind)]
        chosen = chosen or [tier for tier in tiers if tier.type == wanted]
    if not chosen:
        raise DataError(f"{printable(path)} has no tier named {wanted!r}. It has: {listed}.")
    return chosen
