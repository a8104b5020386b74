import gc
import io
import json
import multiprocessing
import os
import shutil
import tarfile
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor

import kaldi_native_io
import numpy as np
import pytest
import soundfile
import webdataset
from array_record.python.array_record_module import ArrayRecordReader
from click.testing import CliRunner
from pyarrow import parquet
from support import (
    assert_same_batches,
    contents,
    cuts_a_few_samples,
    noise,
    one,
    read_ark,
    run_python,
    varied_corpus,
    write_wav,
)

import agnostic_loader as al
from agnostic_loader.cli.main import main

SMALL = {"shard_megabytes": 0.05}


def assert_same_loaders(found, expected, policy):
    found, expected = (al.Loader(corpus, policy, seed=3) for corpus in (found, expected))
    assert found.shapes == expected.shapes
    assert_same_batches(found.iterate(2), expected.iterate(2))


def shards(folder):
    return sorted(folder.glob("shard-*"))


def spoken():
    corpus = al.synthetic_corpus()[:30]
    return corpus.map(al.Tokenize(al.Vocabulary.from_text(corpus.column("text"))))


def everything():
    rng = np.random.default_rng(0)
    records = [
        {
            "id": f"я {n}",
            "features": rng.normal(size=(10 + n, 3, 2)),
            "pdf": np.arange(10 + n),
            "voiced": rng.random(10 + n) < 0.5,
            "tokens": [7] * (n % 3),
            "ivector": rng.normal(size=4),
            "label": n,
            "score": n / 3,
            "is_odd": n % 2 == 1,
            "text": ["", "007", "nan"][n % 3],
        }
        for n in range(12)
    ]
    return al.from_records(records).with_column("note", [None, "x"] * 6)


CORPORA = {
    "audio": spoken,
    "resampled": lambda: spoken().map(al.Resample(8000)),
    "features": lambda: spoken().map(al.Fbank(20), al.Stack(2)),
    "chunks": lambda: spoken().map(al.Fbank(20)).chunk(30, keep_tail=True),
    "everything": everything,
    "concatenated": lambda: al.concat(
        {"b": everything(), "a": everything()}, prefixes="b a".split()
    ),
    "function": lambda: everything().map(
        lambda r: (
            r
            | {"label": -r["label"], "text": "new", "tag": "x", "mean": r["features"].mean(axis=0)}
        )
    ),
}


@pytest.mark.parametrize("name", CORPORA)
@pytest.mark.parametrize("format", ["shards", "tar"])
def test_a_corpus_and_its_export_give_equal_batches(tmp_path, name, format):
    corpus = CORPORA[name]()
    al.export(corpus, tmp_path, format=format, **SMALL)
    exported = al.open(tmp_path)
    assert_same_loaders(exported, corpus, al.Buckets(3, seconds=9))
    assert_same_loaders(exported, corpus, al.Packed(2, seconds=9))
    for found, expected in zip(exported, corpus, strict=True):
        assert found.keys() == expected.keys()
        for key, value in expected.items():
            assert isinstance(value, str | None) is isinstance(found[key], str | None)
            np.testing.assert_array_equal(found[key], value)


def test_later_steps_work_as_on_the_source(tmp_path):
    corpus = CORPORA["chunks"]()
    exported = al.export(corpus, tmp_path / "a")
    parts = [c.split(0.3)[1].map(al.Crop(9), al.SpecAugment()) for c in (exported, corpus)]
    assert_same_loaders(*parts, al.Batches(5))
    exported = al.export(spoken(), tmp_path / "b")
    assert_same_loaders(exported.chunk(seconds=0.3), spoken().chunk(seconds=0.3), al.Batches(9))


def test_real_recordings_with_estimated_lengths_keep_their_plans(data, tmp_path):
    for number, path in enumerate(sorted((data / "audio/lhotse").glob("*.mp3"))):
        shutil.copy(path, tmp_path / f"{number}.mp3")
    for number, corpus in enumerate([al.open(tmp_path), al.open(data / "corpora/librispeech")]):
        corpus = corpus.map(al.Resample(16000))
        exported = al.export(corpus, tmp_path / f"out{number}")
        assert_same_loaders(exported, corpus, al.Buckets(2, seconds=60))


def test_a_random_length_becomes_exact(tmp_path):
    corpus = spoken().map(al.Speed(0.9, 1.1))
    assert al.export(corpus, tmp_path).lengths().tolist() == [len(r["audio"]) for r in corpus]


@pytest.mark.parametrize("audio", ["flac", "pcm"])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("format", ["shards", "tar"])
@cuts_a_few_samples
def test_audio_of_any_depth_is_stored_without_loss(tmp_path, audio, subtype, format):
    samples = np.random.default_rng(0).uniform(-1, 1, (900, 2))
    samples[0] = -1, 1
    write_wav(tmp_path / "in/a.wav", samples, subtype=subtype)
    write_wav(tmp_path / "in/b.wav", samples[:2], 8000, subtype=subtype)
    corpus = al.open(tmp_path / "in", channel="all")
    exported = al.export(corpus, tmp_path / "out", audio=audio, format=format)
    expected = soundfile.read(tmp_path / "in/a.wav", dtype="float32")[0]
    np.testing.assert_array_equal(exported[0]["audio"], expected)
    np.testing.assert_array_equal(exported.chunk(100)[3]["audio"], expected[300:400])
    assert [record["sample_rate"] for record in exported] == [16000, 8000]


def test_other_programs_can_read_an_export(tmp_path):
    al.export(one(id="a", audio=noise(800), sample_rate=8000, tokens=[4, 5], text="hi"), tmp_path)
    (row,) = parquet.read_table(tmp_path / "index.parquet").to_pylist()
    entries = ArrayRecordReader(str(shards(tmp_path)[row["shard"]])).read_all()
    with soundfile.SoundFile(io.BytesIO(entries[row["audio/offset"]])) as sound:
        assert (sound.format, sound.subtype, sound.samplerate) == ("FLAC", "PCM_16", 8000)
        np.testing.assert_array_equal(sound.read(), noise(800))
    assert np.load(io.BytesIO(entries[row["tokens/offset"]])).tolist() == [4, 5]
    assert (row["id"], row["column/text"]) == ("a", "hi")


@pytest.mark.parametrize("audio", ["flac", "pcm"])
def test_webdataset_reads_an_export_in_tars(tmp_path, audio):
    ids = ["a.b/c", "é %2E", "../" + "long" * 40, "__x__"]
    records = [
        {"id": id_, "audio": noise(800, n) / (1 + 2 * (n == 1)), "sample_rate": 8000}
        | {"tokens": np.arange(n), "text": f"téxt {n}", "label": n, "score": np.nan}
        for n, id_ in enumerate(ids)
    ]
    rows = [0, 0, 1, 2, 3]
    corpus = al.from_records(records).select(rows)
    al.export(corpus, tmp_path, format="tar", audio=audio, shard_megabytes=0.004)
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):  # It closes no file.
        found = list(webdataset.WebDataset(list(map(str, shards(tmp_path))), shardshuffle=False))
        gc.collect()
    for sample, row in zip(found, rows, strict=True):
        record, kind = records[row], "flac" if audio == "flac" and row != 1 else "wav"
        samples, rate = soundfile.read(io.BytesIO(sample[kind]), dtype="float32")
        np.testing.assert_array_equal(samples, record["audio"])
        assert np.load(io.BytesIO(sample["tokens.npy"])).tolist() == list(range(row))
        assert (rate, sample["txt"].decode()) == (8000, record["text"])
        columns = {name: record[name] for name in ("id", "sample_rate", "text", "label")}
        assert json.loads(sample["json"]) == columns | {"score": None}
        assert "/" not in sample["__key__"]


def test_the_index_of_tars_gives_each_members_bytes_and_checksum(tmp_path):
    al.export(corpus := varied_corpus(20), tmp_path, format="tar", **SMALL)
    for row in parquet.read_table(tmp_path / "index.parquet").to_pylist():
        with tarfile.open(shards(tmp_path)[row["shard"]]) as tar:
            member = tar.getmember(f"{row['id']}.features.npy")
            checksum = zlib.crc32(tar.extractfile(member).read())
        found = [row[f"features/{name}"] for name in ("offset", "size", "checksum")]
        assert found == [member.offset_data, member.size, checksum]
    assert_same_loaders(al.open(f"{tmp_path}/*.tar"), corpus, al.Batches(4))


def test_tars_from_worker_processes_are_the_same_bytes(tmp_path):
    al.export(spoken(), tmp_path / "a", format="tar", **SMALL)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        al.export(spoken(), tmp_path / "b", format="tar", executor=executor, **SMALL)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_lossy_storage_is_asked_for_and_rounds(tmp_path):
    corpus = varied_corpus(5)
    halved = al.export(corpus, tmp_path / "a", features="float16")[4]["features"]
    assert halved.dtype == np.float32
    np.testing.assert_array_equal(halved, corpus[4]["features"].astype("f2"))
    loud = one(audio=[0.3, 1.5, -2], sample_rate=8000)
    rounded = al.export(loud, tmp_path / "b", round_audio=True)[0]["audio"]
    assert (rounded * 32768).tolist() == [9830, 32767, -32768]
    with pytest.raises(al.UsageError, match="record '0'.*70000.*float16"):
        al.export(one(features=[[7e4]]), tmp_path / "c", features="float16")


def test_shuffling_keeps_every_record(tmp_path):
    corpus = varied_corpus(30)
    exported = al.export(corpus, tmp_path, shuffle=True)
    assert list(exported.ids) != sorted(exported.ids) == list(corpus.ids)
    found = exported[exported.ids.index("u007")]
    np.testing.assert_array_equal(found["features"], corpus[7]["features"])


@pytest.mark.parametrize("format", ["shards", "tar"])
def test_a_rerun_writes_only_what_is_missing_or_cut(tmp_path, format):
    corpus = varied_corpus(60)
    al.export(corpus, tmp_path, format=format, **SMALL)
    expected, files = contents(tmp_path), shards(tmp_path)
    inodes = [path.stat().st_ino for path in files]
    files[1].rename(tmp_path / "..gone.partial")
    os.truncate(files[3], 999)
    exported = al.export(corpus, tmp_path, format=format, **SMALL)
    assert contents(tmp_path) == expected
    assert [n for n, path in enumerate(files) if path.stat().st_ino != inodes[n]] == [1, 3]
    assert al.validate(exported) == {}


@pytest.mark.parametrize("format", ["shards", "tar", "kaldi"])
def test_a_half_done_export_is_refused_and_can_be_finished(tmp_path, format):
    for number in range(9):
        write_wav(tmp_path / f"in/{number}.wav", noise(16000, seed=number))
    corpus, out = al.open(tmp_path / "in"), tmp_path / "out"
    (tmp_path / "in/8.wav").rename(tmp_path / "away")
    with pytest.raises(al.DataError, match="record '8'.*on_error='drop'.*rerun"):
        al.export(corpus, out, format=format, **SMALL)
    for source in (al.open, al.from_shards, al.from_kaldi):
        with pytest.raises(al.DataError, match="unfinished export"):
            source(out)
    (tmp_path / "away").rename(tmp_path / "in/8.wav")
    assert_same_loaders(al.export(corpus, out, format=format, **SMALL), corpus, al.Batches(4))


def test_bad_records_can_be_dropped_and_are_counted(tmp_path):
    for number in range(5):
        write_wav(tmp_path / f"in/{number}.wav", noise(30000, seed=number))
    corpus = al.open(tmp_path / "in")
    (tmp_path / "in/2.wav").unlink()
    with pytest.warns(UserWarning, match="leaves out 1 bad record.*record '2'"):
        exported = al.export(corpus, tmp_path / "out", on_error="drop", **SMALL)
    assert_same_loaders(exported, corpus.select([0, 1, 3, 4]), al.Batches(3))
    assert "1 of 5 (20.0%), could not be exported" in al.Loader(exported, al.Batches(3)).describe()
    write_wav(tmp_path / "in/2.wav", noise(30000, seed=2))
    assert_same_loaders(al.export(corpus, tmp_path / "out", **SMALL), corpus, al.Batches(3))


def test_a_rerun_without_the_source_loses_nothing(tmp_path):
    for number in range(5):
        write_wav(tmp_path / f"in/{number}.wav", noise(30000, seed=number))
    corpus = al.open(tmp_path / "in")
    al.export(corpus, tmp_path / "out", **SMALL)
    shutil.rmtree(tmp_path / "out/parts")
    shutil.rmtree(tmp_path / "in")
    before = contents(tmp_path / "out")
    with pytest.warns(UserWarning, match="5 record.* could not be compared.*does not exist"):
        assert len(al.export(corpus, tmp_path / "out", on_error="drop", **SMALL)) == 5
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("function", "format", "cause"),
    [
        (lambda r: r | {"s": "x"} if r["id"] == "u002" else r, "shards", "'s' to some records"),
        (lambda r: r | {"n": 1.5} if r["id"] != "u002" else r, "shards", "'n' to some records"),
        (lambda r: r | {"n": 2**40 * (r["id"] == "u002")}, "shards", "'n' cannot be stored"),
        (lambda r: r | {"speaker": "a b"} if r["id"] == "u002" else r, "kaldi", "white space"),
    ],
)
def test_what_a_function_makes_is_checked_too(tmp_path, function, format, cause):
    with pytest.raises(al.UsageError, match=f"record 'u002'.*{cause}"):
        al.export(varied_corpus(4).map(function), tmp_path, format=format)


def test_other_content_is_never_overwritten(tmp_path):
    corpus = varied_corpus(20)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/export.json").write_text("{}")
    al.export(corpus, tmp_path / "done")
    before = contents(tmp_path)
    with pytest.raises(al.UsageError, match="holds other files"):
        al.export(corpus, tmp_path / "mine")
    with pytest.raises(al.DataError, match="cannot be listed"):
        al.export(corpus, tmp_path / "mine/export.json")
    for other, options in [
        (corpus[1:], {}),
        (corpus.map(al.Cmvn()), {}),
        (corpus.map(lambda r: r | {"features": 2 * r["features"]}), {}),
        (corpus.map(lambda r: r | {"features": -r["features"]}), {}),
        (corpus.map(lambda r: r | {"features": r["features"][::-1]}), {}),
        (corpus.map(lambda r: r | {"text": "other"}), {}),
        (corpus.with_column("text", ["other"] * 20), {}),
        (corpus, {"features": "float16"}),
        (corpus, {"format": "kaldi"}),
        (corpus, {"format": "tar"}),
        (corpus, SMALL),
    ]:
        with pytest.raises(al.UsageError, match="export of other records"):
            al.export(other, tmp_path / "done", **options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("format", ["shards", "tar", "kaldi"])
def test_a_write_that_finds_no_room_is_named_and_loses_nothing(tmp_path, format):
    code = """
        import os, resource, signal, sys
        import agnostic_loader as al
        from support import corpus_of
        corpus, folder = corpus_of([100] * 8 + [9000], width=16), sys.argv[1]
        def export():
            return al.export(corpus, folder, format=sys.argv[2], shard_megabytes=0.01, workers=0)
        def written():
            found = (os.path.join(top, name) for top, _, names in os.walk(folder) for name in names)
            return {(path, os.stat(path).st_ino) for path in found}
        sys.dont_write_bytecode = True  # The limit would cut a .pyc file short.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, -1))
        try:
            export()
        except al.LoaderError as error:
            print(error)
        kept = written()
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        print(len(export()), len(kept), kept < written())
    """
    message, result = run_python(tmp_path, code, tmp_path / "out", format).splitlines()
    assert "cannot be written" in message and "File too large" in message and "rerun" in message
    assert result == "9 11 True"


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[9000] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: os.truncate(path, path.stat().st_size // 2), "cut short or damaged"),
        (lambda path: os.truncate(path, 0), "cut short or damaged"),
        (flip_a_bit, "cut short or damaged"),
        (lambda path: shutil.copy(shards(path.parent)[0], path), "(was renamed|is not the one)"),
    ],
)
@pytest.mark.parametrize("format", ["shards", "tar"])
def test_a_damaged_or_missing_shard_is_named(tmp_path, harm, cause, format):
    al.export(varied_corpus(60), tmp_path, format=format, **SMALL)
    harm(path := shards(tmp_path)[2])
    with pytest.raises(al.DataError, match=f"record 'u0.*{path.name}.* {cause}"):
        list(al.Loader(al.from_shards(tmp_path), al.Batches(8)))
    result = CliRunner().invoke(main, ["validate", str(tmp_path)])
    assert result.exit_code == 1
    first, *rest = result.stdout.splitlines()
    assert path.name in first and all("  The same goes for " in line for line in rest)


def test_the_records_of_a_missing_shard_can_be_dropped(tmp_path):
    al.export(varied_corpus(60), tmp_path, **SMALL)
    shards(tmp_path)[2].unlink()
    table = parquet.read_table(tmp_path / "index.parquet").to_pylist()
    corpus = al.from_shards(tmp_path, on_error="drop")
    assert list(corpus.ids) == [row["id"] for row in table if row["shard"] != 2]
    assert corpus.dropped[0].count == 60 - len(corpus) > 0


def test_a_newer_version_and_a_damaged_index_are_refused(tmp_path):
    al.export(varied_corpus(9), tmp_path)
    mark = json.loads((tmp_path / "export.json").read_text())
    (tmp_path / "export.json").write_text(json.dumps(mark | {"version": 3}))
    for attempt in (al.open, al.from_shards, lambda folder: al.export(varied_corpus(9), folder)):
        with pytest.raises(al.DataError, match="format version 3.*Upgrade"):
            attempt(tmp_path)
    (tmp_path / "export.json").write_text(json.dumps(mark))
    os.truncate(tmp_path / "index.parquet", 500)
    with pytest.raises(al.DataError, match="index.parquet is cut short"):
        al.from_shards(tmp_path)


def test_kaldi_reads_the_data_directory(tmp_path):
    corpus = spoken().map(al.Fbank(20), al.Stack(3))[::-1]
    corpus = corpus.with_column("speaker", [f"s{n % 2}" for n in range(30)])
    opened = al.export(corpus, tmp_path, format="kaldi", **SMALL)
    records = {record["id"]: record for record in corpus}
    found = read_ark(f"scp,s:{tmp_path}/feats.scp")
    with kaldi_native_io.SequentialInt32VectorReader(f"scp:{tmp_path}/tokens.scp") as reader:
        tokens = {key: list(values) for key, values in reader}
    # These ids do not begin with their speakers, so Kaldi's keys do.
    keys = {id_: f"{record['speaker']}-{id_}" for id_, record in records.items()}
    assert (list(found), list(opened.ids)) == (sorted(keys.values()), sorted(records))
    for id_, record in records.items():
        np.testing.assert_array_equal(found[keys[id_]], record["features"])
        assert tokens[keys[id_]] == record["tokens"].tolist()
    assert all(r["text"] == records[r["id"]]["text"] for r in opened)
    assert opened.schema.varying().rate == pytest.approx(100 / 3)
    by_speaker = [line.split() for line in (tmp_path / "spk2utt").read_text().splitlines()]
    assert by_speaker == [[f"s{n}", *sorted(map(keys.get, corpus.ids[n::2]))] for n in range(2)]


def test_kaldi_reads_the_audio(tmp_path):
    al.export(one(id="a", audio=noise(900), sample_rate=8000), tmp_path, format="kaldi")
    with kaldi_native_io.SequentialWaveReader(f"scp:{tmp_path}/wav.scp") as reader:
        ((key, rate, samples),) = [(k, w.sample_freq, np.array(w.data.numpy())) for k, w in reader]
    assert (key, rate) == ("a", 8000)
    np.testing.assert_array_equal(samples[0] / 32768, noise(900))


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"id": "a b"}, "id is empty or has white space"),
        ({"speaker": "Jo Doe"}, "speaker is empty or has white space"),
        ({"text": "a\nb"}, "line break"),
        ({"cube": np.zeros((2, 2, 2))}, "no table for the field 'cube'"),
        ({"../up": [1, 2, 3]}, "no table"),
    ],
)
def test_what_kaldi_cannot_hold_is_refused_before_anything_is_written(tmp_path, record, cause):
    with pytest.raises(al.LoaderError, match=cause):
        al.export(one(features=np.ones((2, 2)), **record), tmp_path / "out", format="kaldi")
    assert not (tmp_path / "out").exists()


def test_the_command(tmp_path):
    write_wav(tmp_path / "in/a.wav", 16000)
    write_wav(tmp_path / "in/b.wav", 8000, 8000)

    def run(name, *flags):
        arguments = ["export", str(tmp_path / "in"), str(tmp_path / name), "--json", *flags]
        figures = json.loads(CliRunner().invoke(main, arguments, catch_exceptions=False).stdout)
        assert (figures["records"], figures["shards"]) == (2, 1)
        return al.open(tmp_path / name)

    assert run("audio").lengths().tolist() == [16000, 8000]
    assert run("tars", "--format", "tar").lengths().tolist() == [16000, 8000]
    assert run("kaldi", "--fbank", "20", "--format", "kaldi")[0]["features"].shape == (98, 20)
