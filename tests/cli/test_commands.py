import json
import re
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from support import matrices, write_ark, write_wav

import agnostic_loader as al
from agnostic_loader.cli.main import main
from agnostic_loader.cli.show import draw
from agnostic_loader.cli.timing import Setting, Throughput, cheapest_of_the_fastest


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_demo():
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 0, result.output
    for expected in (
        "Synthetic speech",
        "padding",
        "120 records in",
        "identical",
        "audio a second",
    ):
        assert expected in result.stdout


def test_bench(tmp_path, monkeypatch):
    monkeypatch.setattr("agnostic_loader.cli.bench.usable_cores", lambda: 2)
    script = write_ark(tmp_path / "x", matrices([100] * 12))
    arguments = ["bench", str(script), "--seconds", "4", "--time", "0.05", "--json"]
    figures = json.loads(CliRunner().invoke(main, arguments).stdout)
    assert (figures["plan"]["steps"], list(figures["stage_seconds"])) == (3, ["reading", "padding"])
    assert figures["audio_seconds"] == figures["records"] == 4 * figures["batches"]
    assert [each["workers"] for each in figures["tried"]] == [1, 2, 4, 8]
    chosen = next(each for each in figures["tried"] if each["workers"] == figures["workers"])
    assert chosen.items() <= figures.items()
    only = json.loads(CliRunner().invoke(main, [*arguments, "--workers", "3"]).stdout)["tried"]
    assert [each["workers"] for each in only] == [3]


def test_bench_advises_the_cheapest_setting_that_is_as_fast_as_any():
    rates = {1: 50, 2: 97, 4: 100, 8: 60}
    found = {Setting(n, False): Throughput(1, 1, rate, 1) for n, rate in rates.items()}
    assert str(cheapest_of_the_fastest(found)) == "workers=2"


@pytest.mark.slow
def test_bench_tries_processes_on_a_users_own_loader(tmp_path, monkeypatch):
    (tmp_path / "my_recipe.py").write_text(
        "import agnostic_loader as al\n"
        "def same(record): return record\n"
        "def loader(): return al.Loader(al.synthetic_corpus().map(same), al.Batches(8))\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("agnostic_loader.cli.bench.usable_cores", lambda: 2)
    printed = CliRunner().invoke(main, "bench --loader my_recipe:loader --time 0.05").stdout
    assert re.search(r"%  same\n.*workers=2, processes=True .*\nUse Loader\(", printed, re.DOTALL)
    assert "names no function" in CliRunner().invoke(main, "bench --loader my_recipe:x").stderr
    assert "either PATHS, a recipe, or --loader" in CliRunner().invoke(main, "bench").stderr


def test_bad_input_is_one_line_and_a_failing_status(tmp_path):
    (tmp_path / "m.csv").write_text("path\ngone.wav\n")
    result = CliRunner().invoke(main, ["bench", str(tmp_path / "m.csv")])
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "gone.wav does not exist" in result.stderr
    assert "--root" in result.stderr


@pytest.mark.parametrize(
    ("manifest", "flags", "advice"),
    [
        ("path\ngone.wav\n", [], "--root changes that"),
        ("path\n/gone.wav\n", [], "--rewrite /old/prefix=/new mends"),
        ("path\ngone.wav\nsub/a.wav\n", [], "With --drop-bad, bad records"),
        ("path\nsub/a.wav\n", ["--root", "/none"], "It is found with --root /"),
        ("take,who\na.wav,b\n", [], "as in --column audio=take."),
        ("path\nsub/a.wav\n", ["--use", "features"], "which --use features asks for"),
        ("path\nsub/a.wav\n", ["--seconds", "0.1"], "or use --max-seconds."),
    ],
)
def test_advice_names_flags(tmp_path, manifest, flags, advice):
    write_wav(tmp_path / "sub/a.wav", 8000)
    (tmp_path / "m.csv").write_text(manifest)
    assert advice in run("plan", tmp_path / "m.csv", *flags).stderr


def test_a_users_text_is_not_taken_for_advice_and_cached_faults_keep_their_flags(tmp_path):
    write_wav(tmp_path / "a.wav", 8000)
    (tmp_path / "m.csv").write_text("path\na.wav\nuse='audio'.wav\n")
    for _ in range(2):
        printed = run("validate", tmp_path / "m.csv").stdout
        assert "/use='audio'.wav does not exist" in printed
        assert "--root changes" in printed
    (dropped,) = al.open(tmp_path / "m.csv", on_error="drop").dropped
    assert "root= changes that" in dropped.examples[0]


@pytest.mark.parametrize("command", sorted(set(main.commands) - {"cache", "demo"}))
def test_every_command_has_help_and_names_a_missing_path(command):
    assert "--column" in run(command, "--help").stdout
    if command == "show":
        pytest.importorskip("matplotlib")
    result = run(command, "/no/such/data", *["out"] * (command == "export"))
    assert (result.exit_code, result.stderr) == (1, "Error: /no/such/data does not exist.\n")


def test_inspect_real_data(data):
    figures = json.loads(
        run("inspect", data / "derived/an4/kaldi_dir", "--root", data, "--json").stdout
    )
    assert (figures["records"], figures["speakers"], figures["rates"]) == (60, 12, {"16000": 60})
    assert figures["hours"] == pytest.approx(2180800 / 16000 / 3600)
    assert (figures["seconds"]["min"], figures["seconds"]["max"]) == (0.7, 4.8)


def test_validate_lists_every_bad_record(tmp_path):
    for number in range(70):
        write_wav(tmp_path / f"{number}.wav", 3000, format="FLAC")
    (tmp_path / "m.csv").write_text("path\n" + "".join(f"{n}.wav\n" for n in range(70)))
    assert run("validate", tmp_path / "m.csv").stdout == "All 70 records are sound.\n"
    (tmp_path / "3.wav").unlink()
    (tmp_path / "20.wav").write_text("no audio")
    (tmp_path / "40.wav").write_bytes((tmp_path / "40.wav").read_bytes()[:-999])
    write_wav(tmp_path / "69.wav", np.array([np.nan, 0]), subtype="FLOAT")
    result = run("validate", tmp_path / "m.csv")
    assert (result.exit_code, result.stderr) == (1, "Error: 4 of 70 records are bad.\n")
    causes = [("3", "does not exist"), ("20", "is not audio"), ("40", "cut short"), ("69", "NaN")]
    for line, (number, cause) in zip(result.stdout.splitlines(), causes, strict=True):
        assert line.startswith(f"record '{number}.wav'")
        assert cause in line


def test_plan(tmp_path):
    script = write_ark(tmp_path / "x", matrices([50, 50, 100, 100]))
    figures = json.loads(
        run("plan", script, "--seconds=1", "--buckets=1", "--buckets=4", "--json").stdout
    )
    assert [(p["shapes"], p["steps"], p["padding"]) for p in figures["plans"]] == [
        (1, 4, 0.25),
        (2, 3, 0),
    ]


def test_plan_by_frames_and_characters(tmp_path):
    for name, samples in {"a": 8240, "b": 16240}.items():  # 50 and 100 frames
        write_wav(tmp_path / f"{name}.wav", samples)
    (tmp_path / "m.csv").write_text("path,text\na.wav,four\nb.wav,a\n")
    arguments = ["plan", tmp_path / "m.csv", "--buckets=1", "--by=features", "--by=tokens"]
    assert "25.0% of features, 37.5% of tokens" in run(*arguments).stdout
    (plan,) = json.loads(run(*arguments, "--cells=799", "--json").stdout)["plans"]
    assert (plan["steps"], plan["cells"]["largest"], plan["cells"]["mean"]) == (2, 400, 400)


def test_stats_are_saved_and_overwrite_nothing(tmp_path):
    arrays = matrices([50, 70])
    arguments = ["stats", write_ark(tmp_path / "x", arrays), "-o", tmp_path / "stats.json"]
    assert "120 rows" in run(*arguments).stdout
    expected = np.concatenate(list(arrays.values())).std(axis=0, dtype="f8")
    np.testing.assert_allclose(al.Stats.load(tmp_path / "stats.json").std, expected)
    assert "--overwrite" in run(*arguments).stderr


def test_the_users_text_stays_text_in_terminals_and_pictures(tmp_path):
    pytest.importorskip("matplotlib")
    text = "$\\frac{ costs $5 \x1b[2J"
    write_wav(tmp_path / "a.wav", 8000)
    rows = [{"id": "\x1b]0;x\x07$_$", "path": "a.wav", "text": text}, {"path": "\x1b[1m.wav"}]
    (tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for command in (["inspect"], ["inspect", "--drop-bad"], ["validate"]):
        # With colour, Click passes escape sequences on as a terminal would get them.
        printed = CliRunner().invoke(main, [*command, str(tmp_path / "m.jsonl")], color=True).output
        assert "\x1b" not in printed
        assert "\\x1b[" in printed
    assert run("show", tmp_path / "m.jsonl", "--drop-bad", "-o", tmp_path / "b.png").exit_code == 0
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")


def test_the_picture_shows_features_padding_and_text():
    pytest.importorskip("matplotlib")
    corpus = al.synthetic_corpus()[:2]
    corpus = corpus.map(al.Fbank())
    figure = draw(al.Loader(corpus, al.Buckets(1, seconds=9)), 0, 2)
    records = sorted(corpus, key=lambda record: -len(record["features"]))
    for axes, record in zip(figure.subfigs[0].axes, records, strict=True):
        assert axes.get_title("left") == f"{record['id']}: {record['text']}"
        np.testing.assert_array_equal(axes.images[0].get_array(), record["features"].T)
        assert axes.patches[0].get_x() == len(record["features"]) / 100
