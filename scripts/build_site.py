"""Gathers the site's pages from those which are written to be read on a git host.

The README becomes the home page, and the changelog, the licence and each example script get a page.
The API reference shows the members that tests/stored/public-names.txt lists, and must have all its
names.
"""

import ast
import json
import posixpath
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).resolve().parents[1]
# The classes of what public calls return, and how the list of public names spells them.
RETURNED = {
    "BatchIterator": "Loader.iterate()",
    "GrainIterator": "to_grain()",
    "JaxIterator": "to_jax()",
    "TorchLoader": "to_torch()",
}
UNLISTED_MEMBERS = {"Intervals": ["labels"], "Transform": ["__call__"]}
MADE_ONLY_BY_THE_LIBRARY = {"Corpus", "Description", "Intervals", "Schema", *RETURNED}

_DIRECTIVE = re.compile(r"^::: [\w.]+\.(\w+)$", re.M)
_CODE_OR_LINK = re.compile(r"^```.*?^```|`[^`\n]*`|\]\((?!\w+:)(?P<target>[^)#\s]+)", re.S | re.M)

# Otherwise the reference would show such a property as a method.
griffe.stdlib_decorators["agnostic_loader.basics.forks.cached_property"] = {"property"}


class AsUsersSeeIt(griffe.Extension):
    """Leaves a dataclass's internal options, such as those of `Field`, out of its signature."""

    def on_class(self, *, cls: griffe.Class, **kwargs: Any) -> None:
        if isinstance(init := cls.members.get("__init__"), griffe.Function):
            public = (each for each in init.parameters if not each.name.startswith("_"))
            init.parameters = griffe.Parameters(*public)


def public_names() -> dict[str, list[str]]:
    """Each public name, and its public members."""
    names: dict[str, list[str]] = {}
    for line in (ROOT / "tests/stored/public-names.txt").read_text("utf-8").splitlines():
        if line.startswith("agnostic-loader "):  # The command line has a page of its own.
            continue
        owner = next((call for call in RETURNED.values() if line.startswith(call)), None)
        owner = owner or re.split(r"\W", line)[0]
        names.setdefault(owner, []).extend(re.findall(r"^\.(\w+)", line.removeprefix(owner)))
    return names


def site_path(path: str) -> str:
    """Where the site has a file, given its path in the repository."""
    if path == "README.md":
        return "index.md"
    if path.rstrip("/") == "examples":
        return "examples/index.md"
    if path == "CHANGELOG.md":
        return "changelog.md"
    if path == "LICENSE" or (path.startswith("examples/") and path.endswith(".py")):
        return f"{path.removesuffix('.py')}.md"
    return posixpath.relpath(f"/{path}", "/docs")


def pages() -> dict[str, str]:
    """The text of each page, by its path in the repository."""
    written = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]
    found = {
        name: _for_the_site(name) for name in (p.relative_to(ROOT).as_posix() for p in written)
    }

    def add_verbatim(path: str, language: str) -> str:
        text, unsearched = (ROOT / path).read_text("utf-8"), "---\nsearch:\n  exclude: true\n---\n"
        found[path] = f"{unsearched}# {path}\n\n````{language}\n{text}````\n"
        return text

    add_verbatim("LICENSE", "text")
    table = ["# Examples", "", "| Script | Shows |", "|---|---|"]
    for script in sorted((ROOT / "examples").rglob("*.py")):
        name = script.relative_to(ROOT / "examples").as_posix()
        docstring = ast.get_docstring(ast.parse(add_verbatim(f"examples/{name}", "python"))) or ""
        summary = " ".join(docstring.partition("\n\n")[0].split())
        table.append(f"| [{name}]({name.removesuffix('.py')}.md) | {summary} |")
    return found | {"examples": "\n".join(table)}


def _for_the_site(path: str) -> str:
    def relinked(found: re.Match[str]) -> str:
        if not found["target"]:
            return found[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), found["target"]))
        return "](" + posixpath.relpath(
            site_path(target), posixpath.dirname(site_path(path)) or "."
        )

    markdown = re.sub(r"^( *```\w+) no-run$", r"\1", (ROOT / path).read_text("utf-8"), flags=re.M)
    return _DIRECTIVE.sub(_with_options, _CODE_OR_LINK.sub(relinked, markdown))


def _with_options(directive: re.Match[str]) -> str:
    """Python's conventions do not tell which members are public, so the directive lists them."""
    name = directive[1]
    members = public_names().get(RETURNED.get(name, name), []) + UNLISTED_MEMBERS.get(name, [])
    members = [member for member in members if member != "declare" or name == "Transform"]
    options = {
        "filters": [f"^({'|'.join(members)})$"],
        "merge_init_into_class": name not in MADE_ONLY_BY_THE_LIBRARY,
    }
    return f"{directive[0]}\n    options: {json.dumps(options)}"


def main() -> None:
    shutil.rmtree(folder := ROOT / "build/pages", ignore_errors=True)
    shutil.copytree(ROOT / "docs", folder)
    for path, text in (found := pages()).items():
        (target := folder / site_path(path)).parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, "utf-8")
    shown = {RETURNED.get(name, name) for name in _DIRECTIVE.findall("\n".join(found.values()))}
    if missing := sorted(public_names().keys() - shown):
        sys.exit(f"The reference in docs/api/ lacks {', '.join(missing)}.")


if __name__ == "__main__":
    main()
