"""The manual's code runs, a page's blocks one after the other in an empty folder.

A block that needs a bucket or a cluster is marked `no-run`, and is only compiled.
"""

import re
import shlex

import pytest
from click.testing import CliRunner
from support import ROOT

from agnostic_loader.cli.main import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh)( no-run)?\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path, monkeypatch, pretrained):
    for module in re.findall(
        r"\b(jax|torch|flax|matplotlib|lhotse|lightning|transformers)\b", str(blocks(page))
    ):
        pytest.importorskip(module)
    for name in re.findall(r'from_pretrained\(\s*"([^"]+)"', page.read_text("utf-8")):
        pretrained(name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "speech").symlink_to(ROOT / "agnostic_loader/sources/synthetic_speech")
    names = {"__name__": __name__}
    for language, is_skipped, code in blocks(page):
        if language == "python":
            compiled = compile(code, page.name, "exec")
            if not is_skipped:
                exec(compiled, names)
            continue
        for line in [] if is_skipped else code.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if arguments[0] == "show":
                pytest.importorskip("matplotlib")
            result = CliRunner().invoke(main, arguments, catch_exceptions=False)
            assert (program, result.exit_code) == ("agnostic-loader", 0), result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
