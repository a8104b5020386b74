"""The flags for front ends and planning give what the same arguments give in Python."""

import json
import warnings

import numpy as np
import pytest
from click.testing import CliRunner
from support import ROOT, matrices, write_ark, write_wav

import agnostic_loader as al
from agnostic_loader.cli.main import main

SPEECH = ROOT / "agnostic_loader/sources/synthetic_speech/manifest.csv"


def run(command, *arguments):
    name, *flags = command.split()
    return CliRunner().invoke(main, [name, *map(str, arguments), *flags], catch_exceptions=False)


def figures(command, *arguments):
    result = run(f"{command} --json", *arguments)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("flags", "transforms"),
    [
        ("--log-mel whisper:128", [al.Resample(16000), al.LogMel.whisper(128)]),
        ("--log-mel hifigan", [al.Resample(22050), al.LogMel.hifigan()]),
        ("--log-mel nemo --stack 2", [al.Resample(16000), al.LogMel.nemo(), al.Stack(2)]),
        ("--log-mel librosa:40", [al.LogMel(40)]),
        ("--log-mel librosa --resample 16000", [al.Resample(16000), al.LogMel()]),
    ],
)
def test_a_front_end_by_name_at_its_models_rate(tmp_path, flags, transforms):
    write_wav(tmp_path / "in/a.wav", 24000, rate=24000)
    figures(f"export {flags}", tmp_path / "in", tmp_path / "out")
    expected = al.open(tmp_path / "in").map(*transforms)[0]["features"]
    np.testing.assert_array_equal(al.open(tmp_path / "out")[0]["features"], expected)


def test_the_engine(tmp_path, engine):
    write_wav(tmp_path / "in/a.wav", 8000)
    figures(f"export --fbank 40 --engine {engine}", tmp_path / "in", tmp_path / "out")
    expected = al.open(tmp_path / "in").map(al.Fbank(40, engine=engine))[0]["features"]
    np.testing.assert_array_equal(al.open(tmp_path / "out")[0]["features"], expected)


def test_a_record_too_long_for_whisper_is_answered_with_a_flag(tmp_path):
    for name, seconds in (("a", 1), ("b", 31)):
        write_wav(tmp_path / f"{name}.wav", 16000 * seconds)
    assert "--max-seconds 30" in run("plan --log-mel whisper --batch-size 2", tmp_path).stderr
    assert figures("plan --log-mel whisper --batch-size 2 --max-seconds 30", tmp_path)["steps"] == 1


def test_a_mixture_by_hours(tmp_path):
    short, long = (write_ark(tmp_path / f"{n}", matrices([n] * 40)) for n in (100, 300))
    for flags, hours in [
        ("--weights 1,3", 0.1),
        ("--weights 1,3 --weigh seconds", 0.25),
    ]:
        (plan,) = figures(f"plan --buckets 2 --seconds 9 {flags}", short, long)["plans"]
        assert plan["sources"][0]["share_of_hours"] == pytest.approx(hours, abs=0.01)
    printed = run("plan --temperature 1000 --weigh seconds", short, long).stdout
    assert f"{short}: 74.8% of the epoch's records and 49.7% of its hours" in printed


def test_speaker_batches():
    found = figures("plan --batch-size 8 --group speaker --per-group 4", SPEECH)
    assert (found["batching"], found["steps"]) == (
        "Batches(size=8, group='speaker', per_group=4)",
        15,
    )


def test_lanes_and_shortest_first_reach_the_loader(tmp_path):
    corpus = al.export(al.synthetic_corpus(), tmp_path, shard_megabytes=0.2)
    flags = "--fbank 0 --seconds 20 --buckets 3 --shard-window 1 --lanes 2 --shortest-first 1"
    loader = al.Loader(corpus, al.Buckets(3, seconds=20), shard_window=1, lanes=2, shortest_first=1)
    expected = json.loads(json.dumps(loader.describe().figures))
    assert figures(f"bench {flags} --workers 0 --time 0.01", tmp_path)["plan"] == expected


@pytest.mark.parametrize(
    "flags",
    [
        "--log-mel whisper --batch-size 4",
        "--batch-size 4",
        "--by features --by tokens --cells 9999",
    ],
)
def test_show_draws_any_policy(tmp_path, flags):
    pytest.importorskip("matplotlib")
    assert run(f"show {flags}", SPEECH, "-o", tmp_path / "b.png").exit_code == 0
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--log-mel whisper --fbank 80", "either --fbank or --log-mel"),
        ("--log-mel whisper:big", "as in whisper:128"),
        ("--log-mel kaldi", "one of whisper, hifigan"),
        ("--log-mel nemo:0", "bins must be"),
        ("--group speaker", "need --batch-size"),
        ("--batch-size 8 --seconds 600", "--seconds is for buckets"),
        ("--batch-size 8 --buckets 4", "--buckets is for buckets"),
        ("--batch-size 8 --group speaker", "--per-group"),
        ("--weights 1", "two or more PATHS"),
        ("--weights 1,x", "not a list of numbers"),
        ("--lanes 2", "--lanes needs --shard-window"),
        ("--weigh seconds", "needs --weights or --temperature"),
    ],
)
def test_flags_that_do_not_fit_are_named(flags, cause):
    result = run(f"plan {flags}", SPEECH)
    assert result.exit_code
    assert cause in result.stderr


def test_stored_features_do_not_pass_for_a_front_ends(tmp_path):
    script = write_ark(tmp_path / "x", matrices([50]))
    assert "--log-mel needs audio" in run("plan --log-mel whisper", script).stderr
    assert "no effect on stored" not in run("plan", script).stderr
    with warnings.catch_warnings(action="always"):
        for flags in ("--fbank 40", "--resample 8000"):
            assert "no effect on stored features" in run(f"plan {flags}", script).stderr


def test_a_users_loader_takes_no_options_that_it_would_ignore():
    assert "--log-mel does not go with --loader" in run("bench --loader a:b --log-mel nemo").stderr


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (",0,1\n0,a.wav,hello\n", "hello"),
        ("0,x,1\na.wav,no,hello\n", "hello"),
        ("a.wav,0,1\n", "0"),
    ],
)
def test_a_number_is_a_columns_name_if_the_header_has_it_and_else_its_position(
    tmp_path, content, text
):
    write_wav(tmp_path / "a.wav", 800)
    (tmp_path / "m.csv").write_text(content)
    assert (
        f"a.wav: {text}\n"
        in run("inspect --column audio=0 --column text=1", tmp_path / "m.csv").stdout
    )
