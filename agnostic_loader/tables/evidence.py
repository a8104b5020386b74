"""What a column holds, judged by a sample of its values. Guessed roles are checked by it."""

import enum
import re
from collections.abc import Callable, Sequence

import pyarrow as pa

from agnostic_loader.formats.audio.kinds import MEDIA_SUFFIXES
from agnostic_loader.schema.long_columns import spread
from agnostic_loader.tables.suffixes import ARRAY_FORMATS

_VALUES_LOOKED_AT = 256
_NEARLY_ALL = 0.9
_LONGEST_LABEL = 32
_OTHER_SUFFIXES = ".txt .lab .textgrid .json .trn .stm .srt .vtt .wrd .phn .pt .npz .jpg .png"


def _ending(suffixes: Sequence[str]) -> re.Pattern[str]:
    return re.compile(rf"\S({'|'.join(map(re.escape, sorted(suffixes)))})(:\d+:\d+)?$", re.I)


_AUDIO_FILE = _ending([*MEDIA_SUFFIXES])
_OTHER_FILE = _ending([*ARRAY_FORMATS, *_OTHER_SUFFIXES.split()])
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?$")
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese have no spaces between words.
_SEVERAL_WORDS = re.compile(r"\S\s+\S|[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{4}")
_NAME = re.compile(r"\S*[\d_/]\S*$")


class Content(enum.Enum):
    """Each value completes "it holds ..." in a message."""

    NOTHING = "nothing"
    NUMBERS = "numbers"
    AUDIO_FILES = "the names of audio files"
    OTHER_FILES = "file names"
    LABELS = "a few repeated words"
    NAMES = "names or codes"
    WORDS = "single words"
    SENTENCES = "sentences"


def sample(column: pa.Array) -> list[str]:
    """The non-empty values of an evenly spread sample of rows."""
    rows = spread(len(column), _VALUES_LOOKED_AT)
    return [value for value in column.take(rows).to_pylist() if value]


def content_of(values: Sequence[str]) -> Content:
    def share(test: Callable[[str], object]) -> float:
        return sum(1 for value in values if test(value)) / len(values)

    if not values:
        return Content.NOTHING
    for content, test in (
        (Content.NUMBERS, _NUMBER.match),
        (Content.AUDIO_FILES, _AUDIO_FILE.search),
        (Content.OTHER_FILES, _OTHER_FILE.search),
    ):
        if share(test) >= _NEARLY_ALL:
            return content
    are_short = share(lambda value: len(value) <= _LONGEST_LABEL and len(value.split()) <= 3) == 1
    if are_short and len(set(values)) <= 2 * len(values) / 3:
        return Content.LABELS
    if share(_NAME.match) >= _NEARLY_ALL:
        return Content.NAMES
    is_prose = share(lambda value: value[0] not in "[{" and _SEVERAL_WORDS.search(value)) >= 0.25
    return Content.SENTENCES if is_prose else Content.WORDS
