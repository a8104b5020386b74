"""The options that sources share."""

import dataclasses
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, Literal

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.errors import UsageError, require_choice, require_mapping, require_positive
from agnostic_loader.formats.audio.kinds import Channel
from agnostic_loader.index.listing import OnError
from agnostic_loader.storage.paths import PathRule
from agnostic_loader.storage.text import require_encoding
from agnostic_loader.storage.urls import absolute

Use = Literal["features", "audio", "codes"]
Columns = Mapping[str, str | int | None]
Marks = Mapping[str, Mapping[str, str]]
"""For some paths, the columns whose value is the same for all their records, such as `language`."""


@dataclasses.dataclass(frozen=True)
class Options:
    """The sources' options, as their docstrings describe them. `repr` is part of a cache key."""

    root: PathLike | None = None
    rewrite: Mapping[str, PathLike] | None = None
    columns: Any = None
    on_error: OnError = "raise"
    use: Use | None = None
    channel: Channel = 0
    sample_rate: int | None = None
    frame_rate: float | None = None
    encoding: str = "utf-8"
    split: str | None = None
    allow_commands: bool = False
    save_index: bool = dataclasses.field(default=False, repr=False)
    data_dir: PathLike | None = None
    config: str | None = None
    marks: Marks = dataclasses.field(default_factory=dict, repr=False)
    executor: Executor | None = dataclasses.field(default=None, repr=False)
    as_codes: bool = False
    """`use="codes"` becomes this and `use="features"`, since it finds the same files."""

    def __post_init__(self) -> None:
        require_choice("use", self.use, (None, "features", "audio", "codes"))
        require_choice("on_error", self.on_error, ("raise", "drop"))
        require_encoding(self.encoding)
        if not isinstance(self.split, str | None):
            raise UsageError(f"split must be a name such as 'train', but is {self.split!r}.")
        if self.use == "codes":
            self.__dict__.update(use="features", as_codes=True)
        for name in ("sample_rate", "frame_rate"):
            if (rate := getattr(self, name)) is not None:
                require_positive(name, rate)
        columns = require_mapping("columns", self.columns, "{'text': 'sentence'}")
        for role, name in columns.items():
            if isinstance(name, bool) or not isinstance(name, str | int | None):
                raise UsageError(
                    f"columns= gives {role!r} a column's name, its position from 0, or None, "
                    f"not {name!r}."
                )
        object.__setattr__(self, "columns", columns)
        object.__setattr__(self, "rewrite", dict(self.rule("/").rewrites))
        if self.root is not None:
            object.__setattr__(self, "root", absolute(self.root))

    @property
    def wants_text(self) -> bool:
        """False if the user passed `columns={"text": None}`."""
        return self.columns.get("text", "") is not None

    def rule(self, folder: PathLike = ".") -> PathRule:
        """The rule that resolves relative paths from `root`, or by default from `folder`."""
        return PathRule.of(folder if self.root is None else self.root, self.rewrite)
