"""Prints pip constraints that pin each dependency to its lower bound."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(text)["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in group:
            if bounded := re.fullmatch(r"([\w-]+)(?:\[.*\])?>=(.+)", requirement):
                print("==".join(bounded.groups()))
