"""The report's contents, and the page in a real browser."""

import base64
import csv
import io
import os
import re
import shutil

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from support import corpus_of, noise, write_wav

import agnostic_loader as al
from agnostic_loader.cli.main import main
from agnostic_loader.report.contents import gather
from agnostic_loader.report.page import render

MARKUP = (
    '</bdi><img src=x onerror="alert(1)"><script>alert(2)</script> &amp;  می\u200cخواهم 你好 <unk>'
)
RECIPE = """
sources:
  <b>first</b>: {path: a.csv, weight: 3}
  second: {path: b.csv, weight: 1, transforms: [Gain: -20]}
transforms:
  - Speed: [0.9, 1.1]
  - Fbank: 40
  - SpecAugment
  - Tokenize: {tokenizer: {Vocabulary.load: v.json}}
batching: {Buckets: {count: 2, seconds: 12}}
"""


@pytest.fixture
def recipe(tmp_path):
    rows = [(r["id"], r["audio"], r["text"]) for r in al.synthetic_corpus()[:40]]
    rows += [("<i>marked</i>", rows[0][1], MARKUP), ("quiet", 0 * rows[1][1], "one two three")]
    rows += [("loud", (30 * rows[2][1]).clip(-1, 1), "one two three"), ("terse", noise(48000), "a")]
    for name, some in ("a.csv", rows[20:]), ("b.csv", rows[:20]):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            (writer := csv.writer(file)).writerow(["id", "path", "text"])
            for number, (id_, audio, text) in enumerate(some):
                write_wav(tmp_path / (path := f"{name}{number}.wav"), audio)
                writer.writerow([id_, path, text])
    al.Vocabulary.from_text([text for *_, text in rows]).save(tmp_path / "v.json")
    (tmp_path / "r.yaml").write_text(RECIPE)
    return tmp_path / "r.yaml"


def test_it_shows_the_batches_own_values_their_audio_and_the_planted_faults(recipe):
    loader = al.from_recipe(recipe)
    contents = gather(loader, 1, 4)
    for shown in contents.batches:
        batch = loader.batch(shown.step)
        for record in shown.records:
            rows = [n for n, id_ in enumerate(loader.ids(batch)) if id_ == record.id]
            features, (before, after) = record.fields["features"], record.sounds.values()
            assert any(
                np.array_equal(batch["features"][n, : len(features)], features) for n in rows
            )
            assert record.decoded["tokens"] == record.text
            assert round(len(before.samples) / len(after.samples), 2) in (0.9, 1.1)
            assert 1 + (len(after.samples) - 400) // 160 == len(features)
    found = {title: [each.id for each in records] for title, records in contents.suspects.items()}
    assert found["The most characters a second"][0] == "<i>marked</i>"
    assert found["The fewest characters a second"][0] == "terse"
    assert found["Silent: 1 in a sample of 44"] == ["quiet"]
    assert found["Clipped: 1 in a sample of 44"] == ["loud"]


def test_the_padding_of_each_shape_is_that_of_the_batches():
    speech = al.synthetic_corpus()
    corpus = speech.attach("b", speech).map(al.Mix("audio", "b_audio"))
    loader, sizes = al.Loader(corpus, al.Buckets(3, seconds=20)), {}
    for batch in loader:
        sizes.setdefault(batch["audio"].shape, []).append(batch["audio_lengths"].sum())
    expected = {shape: 1 - np.mean(used) / np.prod(shape) for shape, used in sizes.items()}
    found = {tuple(s["sizes"].values()): s["padding"] for s in gather(loader, 0, 1).shapes}
    assert found == pytest.approx(expected)


def chats():
    speech = al.synthetic_corpus()[:9].map(al.LogMel.whisper())
    corpus = al.concat([speech, al.from_records([{"text": "one"}])], missing="empty")
    corpus = corpus.map(al.Tokenize(al.Vocabulary.from_text(corpus.column("text"))))
    corpus = corpus.map(
        al.Chain(al.Placeholders(0, "features", lambda n: n // 50), "tokens", into="ids")
    )
    return al.Loader(corpus, al.Packed(2, frames=99, by="ids", separate=["features"]), endless=True)


@pytest.mark.parametrize(
    "make",
    [
        chats,
        lambda: al.Loader(corpus_of([3, 9]), al.Batches(2)).map(lambda b: {"x": b["features"]}),
        lambda: al.Loader(al.synthetic_corpus().merge(5).map(al.Gain()), al.Batches(2)),
        lambda: al.Loader(al.synthetic_corpus().map(al.Gain()).chunk(9000), al.Batches(2)),
        lambda: al.Loader(
            al.synthetic_corpus().map(al.Tokenize(lambda text: [len(text)])), al.TokenStream(2, 9)
        ),
    ],
)
def test_other_kinds_of_loader(make):
    assert 'class="record"' in render(gather(make(), 0, 3), "title")


def test_a_bad_record_is_shown_and_the_size_is_bounded(tmp_path):
    write_wav(tmp_path / "long.wav", noise(96000 * 100), 96000)
    write_wav(tmp_path / "gone.wav", 96000, 96000)
    paths = ["gone.wav"] + ["long.wav"] * 299
    table = {
        "id": [f"{n}" * 9 for n in range(1000, 1300)],
        "path": paths,
        "text": ["x" * 10**4] * 300,
    }
    corpus = al.from_table(table, root=tmp_path)
    (tmp_path / "gone.wav").unlink()
    corpus = al.concat({f"s{n}": corpus[n : n + 1] for n in range(300)}).map(al.Gain())
    page = render(gather(al.Loader(corpus, al.Batches(2), shuffle=False), 0, 32), "title")
    assert "Unreadable: 1 in a sample of 200" in page and "It has a bad record" in page
    sounds = re.findall('audio/wav;base64,([^"]+)', page)
    assert max(soundfile.info(io.BytesIO(base64.b64decode(s))).duration for s in sounds) == 8
    assert len(page) - sum(map(len, sounds)) < 200_000


@pytest.mark.slow
def test_in_a_browser_the_audio_plays_and_markup_stays_text(recipe):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    path, complaints, asked = recipe.with_name("report.html"), [], []
    assert CliRunner().invoke(main, ["show", str(recipe), "-o", str(path)]).exit_code == 0
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(offline=True)
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda each: complaints.append(each))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(path.as_uri())
        assert MARKUP in page.locator(".text").all_inner_texts()
        assert "<i>marked</i>" in page.locator(".id").all_inner_texts()
        assert "<b>first</b>" in page.locator("td").all_inner_texts()
        assert min(page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)")) > 30
        page.click("h1")  # Browsers play sound only after a click.
        played = page.locator("audio").evaluate_all(
            """all => Promise.all(all.map(a => new Promise((done, fail) => {
                a.onended = () => done(a.currentTime); a.play().catch(fail) })))"""
        )
        assert len(played) > 20 and min(played) > 0.3
        page.screenshot(path=path.with_suffix(".png"), full_page=True)
        browser.close()
    assert not complaints and [url for url in asked if url[:5] != "data:"] == [path.as_uri()]
