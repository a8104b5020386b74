import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from support import ROOT, assert_same_batches, noise, optional, write_wav

import agnostic_loader as al
from agnostic_loader.cli.main import main

NESTED = """\
sources:
  english:
    weight: 3
    tags: {language: en}
    sources:
      books: {path: speech/books.csv, weight: 2}
      calls: {path: speech/calls.csv, channel: mean, weight: 1}
  norwegian:
    path: speech/rest.csv
    weight: 1
    tags: {language: no}
    transforms:
      - Resample: {rate: 16000}
filter: {min_seconds: 0.5, max_seconds: 20}
transforms:
  - Speed: [0.9, 1.0, 1.1]
  - AddNoise: {corpus: {path: noises}, probability: 0.5}
  - Fbank: {bins: 80}
  - Cmvn: {epsilon: 1e-7, variance: no}
  - Tokenize: {tokenizer: {sentencepiece: bpe.model}}
batching:
  Buckets: {count: 3, seconds: 10}
loader: {seed: 1, endless: true, weigh: seconds, steps_per_epoch: 3}
"""
PLAIN = "sources: speech/manifest.csv\nbatching: {Batches: 4}\n"


@pytest.fixture
def folder(tmp_path):
    speech = shutil.copytree(
        ROOT / "agnostic_loader/sources/synthetic_speech", tmp_path / "a [b]/speech"
    )
    head, *rows = (speech / "manifest.csv").read_text().splitlines(keepends=True)
    for name, some in ("books", rows[:60]), ("calls", rows[60:80]), ("rest", rows[80:]):
        (speech / f"{name}.csv").write_text("".join([head, *some]))
    write_wav(speech.parent / "noises/hiss.wav", noise(40000))
    return speech.parent


def loader_of(folder, text, **functions):
    (folder / "r.yaml").write_bytes(text.encode())
    return al.from_recipe(folder / "r.yaml", **functions)


def assert_same(one, other):
    assert_same_batches(one.iterate(1), other.iterate(1))
    states = []
    for loader in one, other:
        with loader.iterate(1) as batches:
            states.append([batches.get_state() for _ in batches])
    assert states[0] == states[1]


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_a_recipe_is_the_same_as_its_lines_in_python(folder, start, end):
    pieces = optional("sentencepiece")
    books, calls, rest = (al.open(folder / f"speech/{n}.csv") for n in ("books", "calls", "rest"))
    with (folder / "bpe.model").open("wb") as model:
        texts = iter(books.column("text"))
        pieces.SentencePieceTrainer.train(
            sentence_iterator=texts, model_writer=model, vocab_size=22, minloglevel=2
        )
    corpus = al.concat(
        {"english/books": books, "english/calls": calls, "norwegian": rest.map(al.Resample(16000))}
    )
    corpus = corpus.filter(min_seconds=0.5, max_seconds=20).map(
        al.Speed(0.9, 1.0, 1.1),
        al.AddNoise(al.open(folder / "noises"), probability=0.5),
        al.Fbank(80),
        al.Cmvn(epsilon=1e-7, variance=False),
        al.Tokenize(pieces.SentencePieceProcessor(str(folder / "bpe.model"))),
    )
    options = {"seed": 1, "endless": True, "weigh": "seconds", "steps_per_epoch": 3}
    loader = loader_of(folder, start + NESTED.replace("\n", end))
    assert_same(loader, al.Loader(corpus, al.Buckets(3, seconds=10), weights=[2, 1, 1], **options))
    assert (loader.corpus[0]["language"], loader.corpus[-1]["language"]) == ("en", "no")


def test_methods_of_a_corpus_nested_calls_aliases_and_a_users_own_steps(folder):
    class Scale(al.Transform):
        def __init__(self, by: float):
            self.by = by

        def __call__(self, record, rng):
            return record | {"audio": record["audio"] * self.by}

    own = {
        "Scale": Scale,
        "is_m1": lambda c: c.column("speaker") == "m1",
        "count": lambda n: n // 50,
    }
    al.Vocabulary.from_text(al.synthetic_corpus().column("text")).save(folder / "letters.json")
    text = """
        sources: &speech {path: "speech/b*.csv", filter: is_m1}
        transforms:
          - Scale: 0.5
          - attach: {name: b, pool: {<<: *speech, transforms: [Gain: [-3, 3]]}}
          - Mix: {fields: [audio, b_audio], snr: [0, 5]}
          - OneOf: [Gain, [LowPass: 3000, Codec: gsm]]
          - LogMel.nemo: {bins: 8, fmax: 7000}
          - Tokenize: {tokenizer: {Vocabulary.load: letters.json}}
          - Chain:
              parts: [[1], Placeholders: {id: 2, field: features, count: count}, tokens]
              into: ids
          - without: [speaker]
        batching: {Buckets: {by: [features, ids], shapes: {[200, 40]: 8}}}
        loader: {pad: {ids: -100}, shuffle: off}
    """
    speech = al.open(folder / "speech/books.csv").filter(own["is_m1"])
    corpus = (
        speech.map(Scale(0.5))
        .attach("b", speech.map(al.Gain((-3, 3))))
        .map(
            al.Mix("audio", "b_audio", snr=(0, 5)),
            al.OneOf(al.Gain(), [al.LowPass(3000), al.Codec("gsm")]),
            al.LogMel.nemo(8, fmax=7000),
            al.Tokenize(al.Vocabulary.load(folder / "letters.json")),
            al.Chain([1], al.Placeholders(2, "features", own["count"]), "tokens", into="ids"),
        )
    )
    policy = al.Buckets(by=("features", "ids"), shapes={(200, 40): 8})
    expected = al.Loader(corpus.without("speaker"), policy, pad={"ids": -100}, shuffle=False)
    assert_same(loader_of(folder, text, **own), expected)


def shares(loader):
    return {each["name"]: each["share"] for each in loader.describe().figures["sources"]}


def test_a_group_without_weights_goes_by_size(folder):
    text = """
        sources:
          a: {weight: 2, sources: [speech/books.csv, speech/calls.csv]}
          b: {weight: 1, path: speech/rest.csv}
        batching: {Batches: 4}
    """
    expected = {"a/speech/books.csv": 1 / 2, "a/speech/calls.csv": 1 / 6, "b": 1 / 3}
    assert shares(loader_of(folder, text)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "sources", ["{input_cfg: nemo/cfg.yaml}", "[{type: group, input_cfg: nemo/cfg.yaml}]"]
)
def test_nemos_input_cfg(folder, sources):
    speech = al.open(folder / "speech/manifest.csv")
    for n in range(2):
        speech[40 * n : 40 * n + 40].save(folder / f"nemo/m_{n}.json", format="nemo")
    speech[80:100].save(folder / "nemo/a.jsonl.gz", format="lhotse")
    speech[100:].save(folder / "nemo/b.jsonl.gz", format="lhotse")
    (folder / "nemo/cfg.yaml").write_text("""
        - {type: nemo, manifest_filepath: m__OP_0..1_CL_.json, weight: 0.5, tags: {task: asr}}
        - type: group
          weight: 0.5
          tags: {task: ast}
          input_cfg:
            - {type: lhotse, cuts_path: a.jsonl.gz, weight: 0.6, tags: {task: other, pnc: 'yes'}}
            - {type: lhotse, cuts_path: b.jsonl.gz, weight: 0.4}
    """)
    loader = loader_of(folder, f"sources: {sources}\nbatching: {{Batches: 4}}")
    assert list(shares(loader).values()) == pytest.approx([0.5, 0.3, 0.2])
    assert loader.corpus.column("task") == ["asr"] * 80 + ["ast"] * 40
    assert loader.corpus.ids == speech.ids and loader.corpus[80]["pnc"] == "yes"


BOMB = "a: &a0 [x, x]\n" + "".join(f"k{n}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN + "transfroms: []", "3:1: .*'transfroms'. The nearest is 'transforms'"),
        (PLAIN + "transforms:\n  - fbank", "4:5: .*nearest is 'Fbank'"),
        (PLAIN + "transforms:\n  - Fbank: {bin: 80}", "4:13: Fbank takes no 'bin'.* 'bins'"),
        (PLAIN + "transforms:\n  - Fbank: {num_mel_bins: 80}", "4:13: .*Use bins="),
        (PLAIN + "transforms:\n  - Fbank: {bins:80}", "space after it"),
        (PLAIN + "transforms:\n  - Fbank:\n    bins: 80", "5:5: .*Indent"),
        (PLAIN + "transforms:\n  - Fbank: many", "4:12: This must be an integer"),
        (PLAIN + "transforms:\n  - Fbank: 0", "4:12: bins must be"),
        (PLAIN + "transforms:\n  - Cmvn", "4:5: There is no field 'features'"),
        (PLAIN + "transforms:\n  - Resample", "Resample needs 'rate'"),
        (PLAIN + "transforms:\n  - Crop: {seconds: 1, short: warp}", "4:31: .*nearest is 'wrap'"),
        (PLAIN + "transforms:\n  - clean", "'clean'.*from_recipe"),
        (PLAIN + "transforms:\n  - export: out", "knows no 'export'"),
        (PLAIN + "transforms:\n  - save: out.parquet", "knows no 'save'"),
        (PLAIN + "transforms:\n\t- Cmvn", "4:1: .*not with tabs"),
        (PLAIN + "loader: {shuffle: nope}", "3:19: This must be true or false"),
        (PLAIN + "loader: {seed: 1, seed: 2}", "'seed' stands on line 3 already"),
        (PLAIN + "filter: !!python/object/apply:os.system [x]", "no tag"),
        (PLAIN + "---\nloader: {}", "4:1: .*second"),
        ("sources: {path: speech, allow_commands: true}", "takes no allow_commands"),
        ("sources: {a: {path: x, weight: 1}, b: y}", "'b' needs a weight"),
        ("sources: {a: {path: x, wieght: 1}}", "nearest is 'weight'"),
        ("sources: {a: {path: nowhere.csv}}", "1:21: .*nowhere.csv"),
        ("sources: {input_cfg: r2.yaml}", "r2.yaml"),
        ("sources: [{type: txt}]", "the type 'txt'"),
        ("sources: speech/manifest.csv", "needs 'batching'"),
        ("", "needs 'sources'"),
        pytest.param(BOMB, "200,000 values", id="aliases"),
        ("a: &a [*a]", "anchor"),
        pytest.param("[" * 10**5, "40 levels|nesting depth", id="deep"),
        pytest.param("[" * 50 + "]" * 50, "40 levels", id="nested"),
        pytest.param("a: [" + "1," * 10**6 + "]", "200,000 values", id="long"),
        pytest.param("# remark\n" * 10**6, "4,194,304 bytes", id="huge"),
    ],
)
def test_a_mistake_has_its_place_and_the_nearest_name(folder, text, cause):
    with pytest.raises(al.LoaderError, match=rf"r\.yaml:.*{cause}"):
        loader_of(folder, text)


def test_an_input_cfg_that_includes_itself(folder):
    (folder / "c.yaml").write_text("- {type: group, input_cfg: c.yaml}\n" * 2)
    with pytest.raises(al.UsageError, match="include each other"):
        loader_of(folder, "sources: {input_cfg: c.yaml}")


def make_loader():
    return al.Loader(al.synthetic_corpus().map(al.Fbank(8)), al.Batches(4))


@pytest.mark.parametrize("by_function", [False, True])
def test_each_command_takes_a_recipe_or_a_function(folder, by_function):
    def run(name, *arguments):
        given = ["--loader", f"{__name__}:make_loader"] if by_function else [folder / "r.yaml"]
        return CliRunner().invoke(
            main, list(map(str, [name, *given, *arguments])), catch_exceptions=False
        )

    def figures(*arguments):
        return json.loads(run(*arguments, "--json").stdout)

    (folder / "r.yaml").write_text(PLAIN + "transforms: [Fbank: 8, Cmvn: stats.json]")
    stats = figures("stats", "-o", folder / "stats.json")
    np.testing.assert_allclose(stats["mean"], al.compute_stats(make_loader().corpus).mean)
    assert (
        figures("plan")["steps"]
        == figures("bench", "--time=0.05", "--workers=0")["plan"]["steps"]
        == 30
    )
    assert figures("validate") == {"records": 120, "bad": 0, "faults": []}
    assert figures("export", folder / "out")["records"] == 120
    assert al.open(folder / "out")[0]["features"].shape == (140, 8)
    assert run("show", "-o", folder / "r.html").exit_code == 0
    for arguments in ("plan", "--buckets=3"), ("stats", "--fbank=4"), ("validate", "--split=a"):
        assert f"{arguments[1].split('=')[0]} does not go with" in run(*arguments).output


def test_sources_in_a_list_a_nested_input_cfg_and_a_column_from_a_function(folder):
    (path := folder / "r.yaml").write_text("""
sources:
  listed: {sources: [{path: speech/books.csv, weight: 1}, {path: speech/calls.csv, weight: 2}]}
  nemo: {input_cfg: [{type: nemo, manifest_filepath: speech/rest.csv}]}
transforms: [with_column: {name: text, values: shout}, Speed: [0.9, 1.1]]
batching: {Batches: 4}
""")
    loader = al.from_recipe(path, shout=lambda c: [text.upper() for text in c.column("text")])
    assert set(loader.corpus.column("source")) == {
        "listed/speech/books.csv",
        "listed/speech/calls.csv",
        "nemo/speech/rest.csv",
    }
    assert loader.corpus[0]["text"] == al.open(folder / "speech/books.csv")[0]["text"].upper()
    assert "at most" in loader.describe().splitlines()[0]


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ("{a: {path: speech/rest.csv}, weight: 3}", "Indent it"),
        ("{a: {path: speech/rest.csv, weight: -1}}", "0 or more"),
        ("{path: speech/rest.csv, tags: {text: x}}", "another name"),
        ("{path: speech/rest.csv, filter: {max_duration: 1}}", "Use max_seconds"),
        ("{path: speech/rest.csv, transforms: [Tokenize: r.yaml]}", "Vocabulary.load: r.yaml"),
        (
            "{a: {path: speech/rest.csv, weight: 1, filter: {min_seconds: 99}}, "
            "b: {path: speech/books.csv, weight: 1}}",
            r"'a' has a weight, but no record is left by filter\(min_seconds=99",
        ),
    ],
)
def test_slips_in_a_source_are_named(folder, sources, cause):
    (path := folder / "r.yaml").write_text(f"sources: {sources}\nbatching: {{Batches: 4}}")
    with pytest.raises(al.LoaderError, match=cause):
        al.from_recipe(path)
