"""Kaldi option files: one `--name=value` a line."""

import math
from collections.abc import Mapping

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.errors import DataError, printable
from agnostic_loader.storage.text import lines

_BOOLEANS = {"": True, "true": True, "t": True, "1": True, "false": False, "f": False, "0": False}

Option = bool | int | float | str


def read_conf(path: PathLike, types: Mapping[str, type]) -> dict[str, Option]:
    """The options that the file sets, given the type of each one that it may set."""
    options: dict[str, Option] = {}
    for number, line in enumerate(lines(path), 1):
        if not (setting := line.partition("#")[0].strip()):
            continue
        where = f"{printable(path)}:{number}"
        written, _, value = (part.strip() for part in setting.partition("="))
        if not written.startswith("--"):
            raise DataError(f"{where}: {setting!r} is not of the form --name=value.")
        name = written[2:].lower().replace("_", "-")
        if name not in types:
            raise DataError(f"{where}: {written!r} is not one of --{', --'.join(types)}.")
        try:
            option = _BOOLEANS[value.lower()] if types[name] is bool else types[name](value)
            if isinstance(option, float) and not math.isfinite(option):
                raise ValueError
        except (KeyError, ValueError):
            wanted = types[name].__name__
            raise DataError(f"{where}: {written} takes a {wanted}, not {value!r}.") from None
        options[name] = option
    return options
