"""What the parts of the Lhotse layout share."""

from collections.abc import Mapping
from typing import Any

Object = Mapping[str, Any]
Row = dict[str, Any]

SUPERVISION_SLACK_SECONDS = 0.01
"""How far a supervision's ends may lie from its cut's, by rounding."""


class Refusal(Exception):
    """A record uses a feature that is not supported, and would otherwise be read wrongly."""


def nearest(value: float) -> int:
    """Rounds a half up as Lhotse does, ignoring floating-point noise."""
    return int(round(value, 8) + 0.5)
