"""Messages and warnings whose advice names options, which the command line shows as its flags."""

import inspect
import json
import warnings
from typing import Any, NamedTuple, Self

from agnostic_loader.errors.redaction import redacted

_DUMPED = "\0"


class Option(NamedTuple):
    """A keyword argument, and the value that is advised, if any."""

    name: str
    value: Any = None
    python: str = ""
    """How to write it in Python, where `name=value` is not enough."""

    def __str__(self) -> str:
        return self.python or f"{self.name}={'' if self.value is None else repr(self.value)}"


class Message(str):
    """A string that keeps the options in it. An f-string would lose them, so pass parts instead.

        raise DataError("It is not found. Pass ", Option("root"), ".")  # This makes a message.
        raise DataError(Message(f"{where}: ", error))

    A part that is itself a message, or an exception with one, brings its options along. The
    secrets in URLs are left out.
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *given: str | Option | BaseException) -> Self:
        parts: list[str | Option] = []
        for part in given:
            if isinstance(part, BaseException):
                part = (
                    part.args[0] if part.args and isinstance(part.args[0], Message) else str(part)
                )
            if isinstance(part, Message):
                parts += part.parts
            else:
                parts.append(redacted(part) if isinstance(part, str) else part)
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(parts)
        return message

    def dump(self) -> str:
        """This message as plain text, for a cached index or an Arrow column. `load` restores it."""
        return _DUMPED + json.dumps(self.parts)

    @classmethod
    def load(cls, text: str) -> Self:
        """Restores a message from `dump`. Any other text becomes a message as it is."""
        parts = json.loads(text[1:]) if text.startswith(_DUMPED) else [text]
        return cls(*(part if isinstance(part, str) else Option(*part) for part in parts))


def warn(message: str) -> None:
    """Warns at the line of the user's program, however deep in the library this is called."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("agnostic_loader."):
        level, frame = level + 1, frame.f_back
    warnings.warn(UserWarning(message), stacklevel=level)
