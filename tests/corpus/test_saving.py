"""A saved corpus gives the same records and states, after a move and with an empty cache."""

import gzip
import json
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from clips import encoded
from pyarrow import parquet
from support import (
    ROOT,
    assert_same_batches,
    matrices,
    noise,
    optional,
    write_ark,
    write_files,
    write_wav,
)

import agnostic_loader as al

lhotse = optional("lhotse")
pytestmark = pytest.mark.filterwarnings("ignore:.*(rows will be filler|deprecated|shown by)")


def clips(folder, count=6, suffix="wav", **options):
    rows = ["id,path,text,speaker,loud,score"]
    for n in range(count):
        write_wav(folder / f"audio/{n}.{suffix}", noise(9000 + 1000 * n, n), **options)
        rows.append(f"u{n},../audio/{n}.{suffix},wörd {n},s{n % 2},{n > 2},{n / 4}")
    return write_files(folder / "lists", csv="\n".join(rows)) / "csv"


def tars(folder, mode="w", suffix="tar"):
    clips(folder, suffix="flac")
    for shard in range(3):
        with tarfile.open(folder / f"{shard}.{suffix}", mode) as tar:
            for n in (2 * shard, 2 * shard + 1):
                tar.add(folder / f"audio/{n}.flac", f"t{n}.flac")
    return al.open(folder / f"*.{suffix}")


def arks(folder):
    features = matrices([30, 50, 41, 66])
    write_ark(folder / "ali", {k: v.argmax(1).tolist()[:-1] for k, v in features.items()}, "ints")
    vectors = write_ark(folder / "vectors", {k: v[0] for k, v in features.items()}, "FV")
    corpus = al.open(write_ark(folder / "feats", features, "CM"))
    return corpus.join("pdf", folder / "ali.scp", kind="ints").join("ivector", vectors)


def gzipped_ark(folder):
    write_ark(folder / "a", matrices([30, 50, 41]))
    (folder / "a.ark.gz").write_bytes(gzip.compress((folder / "a.ark").read_bytes()))
    return al.open(folder / "a.ark.gz")


def in_parquet(folder, compression):
    audio = [{"bytes": encoded(noise(8000 + n, n), "FLAC"), "path": f"{n}.flac"} for n in range(5)]
    parquet.write_table(pa.table({"audio": audio}), folder / "a.parquet", compression=compression)
    return al.open(folder / "a.parquet")


def tfds(folder):
    pytest.importorskip("tensorflow_datasets")
    return al.open(shutil.copytree(ROOT / "tests/tfds/samples", folder / "samples"))


def call(folder, **options):
    write_wav(folder / "audio/call.wav", noise(48000, 0, 2))
    stm = "call A ann 0.1 1.2 hello\ncall B bo 1.0 2.0 hi\ncall A ann 2.2 2.9 bye\n"
    return al.open(folder / "audio", **options), write_files(folder, **{"a.stm": stm}) / "a.stm"


def segments(folder, max_seconds=None, **options):
    corpus, stm = call(folder, **options)
    return corpus.segment(
        al.read_intervals(stm, tier="*") if max_seconds else stm, max_seconds=max_seconds
    )


def perturbed(folder):
    clips(folder)
    files = sorted((folder / "audio").iterdir())
    cuts = lhotse.CutSet([lhotse.Recording.from_file(file).to_cut() for file in files])
    (cuts + cuts.perturb_speed(0.9)).to_eager().to_file(folder / "cuts.jsonl")
    return al.open(folder / "cuts.jsonl")


def stated(folder):
    clips(folder)
    rows = (f"audio/{n}.wav,{(9000 + 1000 * n) / 16000:.2f}" for n in range(6))
    (folder / "m.csv").write_text("path,duration\n" + "\n".join(rows))
    return al.open(folder / "m.csv", sample_rate=16000)


def mixed(folder):
    text = al.from_records([{"id": "t", "text": "only text"}])
    parts = {"tars": tars(folder), "wav": al.open(clips(folder)), "text": text}
    corpus = al.concat(parts, prefixes={"wav": "w-"}, missing="empty")
    return corpus.select([7, 0, 12, 3, 9, 3, 1])


def whisper_export(folder):
    return al.export(al.open(clips(folder)).map(al.LogMel.whisper(4)), folder / "export")


CORPORA = {
    "manifest": lambda f: al.open(clips(f)),
    "split": lambda f: al.open(clips(f)).filter(min_seconds=0.6).split(0.4)[0].without("loud"),
    "numbers": lambda f: (
        al.open(clips(f)).with_column("label", range(6)).with_column("vector", np.eye(6))
    ),
    "chunks of chunks": lambda f: (
        al.open(clips(f)).chunk(6000, hop=2000).chunk(2500, keep_tail=True)
    ),
    "mp3": lambda f: al.open(clips(f, suffix="mp3")),
    "stated lengths": stated,
    "tars": tars,
    "tgz": lambda f: tars(f, "w:gz", "tgz").chunk(4000),
    "joined arks": arks,
    "chunks of arks": lambda f: arks(f).chunk(20),
    "gzipped ark": gzipped_ark,
    "snappy": lambda f: in_parquet(f, "snappy"),
    "zstd": lambda f: in_parquet(f, "zstd")[::-2],
    "tfds": tfds,
    "sides": segments,
    "windows": lambda f: segments(f, 2),
    "all channels": lambda f: call(f, channel="all")[0].chunk(20000),
    "sides of all channels": lambda f: segments(f, channel="all"),
    "speeds": lambda f: perturbed(f).chunk(5000),
    "concat": mixed,
    "export": whisper_export,
    "tar export": lambda f: al.export(al.open(clips(f)), f / "e", format="tar").chunk(4000),
}


def records_of(corpus):
    return [{k: v for k, v in record.items() if v is not None} for record in corpus]


def first_batches(corpus, state=None):
    corpus = corpus.map(al.Gain()) if "audio" in corpus.schema.fields else corpus
    with al.Loader(corpus, al.Batches(2), seed=3).iterate(2, state) as batches:
        return batches.get_state(), list(batches)


@pytest.mark.parametrize("name", CORPORA)
def test_the_same_records_and_state_after_a_move_with_an_empty_cache(name, tmp_path, cache):
    (old := tmp_path / "old").mkdir()
    corpus = CORPORA[name](old)
    records, (state, batches), text = (
        records_of(corpus),
        first_batches(corpus),
        repr(corpus.schema.fields),
    )
    corpus.save(old / "saved/train.parquet")
    for again in "again.parquet", None:  # What was opened from a saved file can be saved too.
        shutil.move(old, old := old.with_name(old.name + "er"))
        shutil.rmtree(cache)
        opened = al.open(old / ("saved/train.parquet" if again else "again.parquet"))
        np.testing.assert_equal(records_of(opened), records)
        assert repr(opened.schema.fields) == text
        assert_same_batches(first_batches(opened, state)[1], batches)
        if again:
            opened.save(old / again)


@pytest.mark.parametrize("options", [{}, {"endless": True, "steps_per_epoch": 3}])
def test_shards_sources_and_splits_keep_their_order(tmp_path, options):
    corpus = tars(tmp_path)[::-1]
    corpus = al.concat({"b": corpus.chunk(3000), "a": corpus.chunk(2000)}, prefixes=["b", "a"])
    corpus.save(tmp_path / "s.parquet")
    both = corpus, al.open(tmp_path / "s.parquet")
    loaders = [al.Loader(c, al.Batches(4), shard_window=1, weights=[1, 3], **options) for c in both]
    state = loaders[0].iterate(1).get_state()
    assert_same_batches(loaders[1].iterate(1, state), loaders[0].iterate(1))
    assert both[0].split(0.3)[1].ids == both[1].split(0.3)[1].ids
    in_processes = al.Loader(both[1], al.Batches(4), workers=1, processes=True)
    assert_same_batches(in_processes, al.Loader(corpus, al.Batches(4)))


def test_other_programs_see_the_paths_times_and_columns(tmp_path):
    segments(tmp_path).save(tmp_path / "out/s.parquet")
    row = parquet.read_table(tmp_path / "out/s.parquet").to_pylist()[1]
    assert (row["id"], row["text"], row["audio"]["path"]) == ("call-1", "hi", "../audio/call.wav")
    assert (row["audio"]["start_seconds"], row["audio"]["seconds"]) == (1, 1)


def test_a_linked_folder_and_a_file_that_has_moved_alone(tmp_path):
    corpus = al.open(clips(tmp_path / "data"))
    (tmp_path / "deep/down").mkdir(parents=True)
    (tmp_path / "data/link").symlink_to(tmp_path / "deep/down")
    corpus.save(path := tmp_path / "data/link/s.parquet")
    np.testing.assert_equal(list(al.open(path)), list(corpus))
    moved = shutil.move(path, tmp_path / "deep")
    with pytest.raises(al.DataError, match="does not exist.*root="):
        al.open(moved)[0]
    np.testing.assert_equal(al.open(moved, root=tmp_path / "deep/down")[0], corpus[0])


def test_a_rewritten_archive_is_refused_although_its_size_is_the_same(tmp_path):
    al.open(write_ark(tmp_path / "a", matrices([9, 9]))).save(path := tmp_path / "s.parquet")
    al.open(path)
    write_ark(tmp_path / "a", matrices([9, 9], seed=1))
    with pytest.raises(al.DataError, match="a.ark has changed since"):
        al.open(path)
    with pytest.warns(UserWarning, match="Every record was dropped"):
        assert not len(al.open(path, on_error="drop"))


def test_a_damaged_or_rewritten_file_is_refused(tmp_path):
    al.open(clips(tmp_path)).chunk(3000).save(path := tmp_path / "s.parquet")
    content = path.read_bytes()
    parquet.write_table(parquet.read_table(path)[:2].replace_schema_metadata(), path)
    with pytest.raises(al.DataError, match="another program has rewritten it"):
        al.open(path)
    for at in range(4, len(content), 499):
        path.write_bytes(content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :])
        with pytest.raises(al.DataError):
            al.open(path)


def test_nothing_is_replaced_unasked_and_refusals_name_the_step(tmp_path, monkeypatch):
    corpus, path = al.open(clips(tmp_path)), tmp_path / "out/s.parquet"
    (tmp_path / "wav.scp").write_text(f"a cat {tmp_path}/audio/0.wav |")
    for refused, cause in [
        (corpus.map(al.Gain()), "Gain"),
        (al.concat([corpus[:3], corpus[3:].map(lambda record: record)]), "lambda"),
        (corpus.attach("b", corpus), "attach"),
        (corpus.merge(2), "merge"),
        (
            corpus.join("who", {i: [(0, 0.2, "", "a")] for i in corpus.ids}, kind="activity"),
            "'who'",
        ),
        (al.from_records([{"features": np.ones((3, 2))}]), "in memory"),
        (al.from_kaldi(tmp_path, allow_commands=True), "from a command"),
        (corpus[:0], "no records"),
    ]:
        with pytest.raises(al.LoaderError, match=cause):
            refused.save(path)
        assert not list(path.parent.glob("*"))
    corpus.save(path)
    for is_seen_early in True, False:
        with pytest.raises(al.UsageError, match="exists. Pass overwrite=True"):
            corpus[:2].save(path)
        if is_seen_early:  # Or another process makes the file meanwhile.
            monkeypatch.setattr("agnostic_loader.corpus.corpus.refuse_existing", lambda *_: None)
    al.open(path)[1:].save(path, overwrite=True)
    assert al.open(path).ids == corpus.ids[1:]


FOR_TOOLKITS = ["manifest", "numbers", "chunks of chunks", "stated lengths", "all channels"]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("name", [*FOR_TOOLKITS, "sides", "sides of all channels"])
def test_lhotse_validates_our_cuts_and_loads_the_same_samples(name, tmp_path):
    (corpus := CORPORA[name](tmp_path)).save(path := tmp_path / "c.jsonl.gz", format="lhotse")
    cuts = lhotse.CutSet.from_file(path).to_eager()
    lhotse.validate(cuts, read_data=True)
    for cut, record in zip(cuts, corpus, strict=True):
        assert (cut.id, cut.supervisions[0].text) == (record["id"], record.get("text"))
        np.testing.assert_array_equal(cut.load_audio().T.squeeze(), record["audio"].squeeze())
        assert getattr(cut, "score", None) == record.get("score")


def test_a_windows_parts_become_supervisions_and_a_silent_channel_is_passed_over(tmp_path):
    write_wav(tmp_path / "a.wav", np.stack([np.zeros(48000), noise(48000)], 1))
    turns = {"a": [(0.5, 1, "one", "x"), (1.25, 2, "two", "y")]}
    al.open(tmp_path).segment(turns, max_seconds=2).save(tmp_path / "c.jsonl", format="lhotse")
    (cut,) = lhotse.CutSet.from_file(tmp_path / "c.jsonl").to_eager()
    lhotse.validate(cut)
    found = [(s.start, s.end, s.text, s.speaker) for s in cut.supervisions]
    assert found == [(0, 0.5, "one", "x"), (0.75, 1.5, "two", "y")]
    np.testing.assert_array_equal(cut.load_audio()[0], noise(48000)[8000:32000])


@pytest.mark.parametrize("name", FOR_TOOLKITS)
def test_a_nemo_manifest_names_the_same_samples(name, tmp_path):
    (corpus := CORPORA[name](tmp_path)).save(path := tmp_path / "m.json", format="nemo")
    for line, record in zip(path.read_text("utf-8").splitlines(), corpus, strict=True):
        row = json.loads(line)
        first, count = (round(16000 * row.get(key, 0)) for key in ("offset", "duration"))
        samples, _ = soundfile.read(row["audio_filepath"], count, first, dtype="float32")
        np.testing.assert_array_equal(samples, record["audio"])
        assert row.get("text") == record.get("text")
    assert al.open(path).ids == corpus.ids


@pytest.mark.parametrize(
    ("name", "format", "cause"),
    [
        ("tars", "lhotse", "in an archive"),
        ("speeds", "nemo", "changes of speed"),
        ("sides", "nemo", "one channel"),
        ("windows", "lhotse", "the mean"),
        ("joined arks", "lhotse", "the field 'features'"),
        ("manifest", "parquet", "pass format="),
    ],
)
def test_what_a_toolkits_manifest_cannot_hold_is_refused(name, format, cause, tmp_path):
    with pytest.raises(al.UsageError, match=cause):
        CORPORA[name](tmp_path).save(tmp_path / "m.json", format=format)
    assert not (tmp_path / "m.json").exists()


@pytest.mark.parametrize("format", ["nemo", "lhotse"])
def test_a_toolkits_manifest_keeps_splits_copies_and_true_lengths(format, tmp_path):
    corpus = al.open(clips(tmp_path, suffix="mp3")).with_column("split", ["train", "test"] * 3)
    corpus = al.concat([corpus, corpus], prefixes=["a", "b"]).with_column("end", [0.1] * 12)
    for number, each in enumerate([corpus, corpus.chunk(3000)]):
        each.save(path := tmp_path / f"{number}.jsonl", format=format)
        opened = al.open(path)
        assert [len(r["audio"]) for r in opened] == [len(r["audio"]) for r in each]
        assert opened.split(0.4)[1].ids == each.split(0.4)[1].ids
        with pytest.raises(al.LoaderError, match="split"):
            al.Loader(opened, al.Batches(2))


def test_records_whose_files_are_missing_can_be_dropped(tmp_path):
    al.open(clips(tmp_path)).save(tmp_path / "s.parquet")
    (tmp_path / "audio/2.wav").unlink()
    assert al.open(tmp_path / "s.parquet", on_error="drop").ids == ["u0", "u1", "u3", "u4", "u5"]


def test_an_archive_that_is_packed_in_another_order_is_refused_but_a_copy_is_not(tmp_path):
    def pack(order):
        matrices = {f"r{n:02}": np.full((100, 40), n, np.float32) for n in order}
        optional("kaldiio").save_ark(str(tmp_path / "f.ark"), matrices)

    pack(range(50))
    al.open(tmp_path / "f.ark").save(tmp_path / "s.parquet")
    pack(range(50))
    assert al.open(tmp_path / "s.parquet")[10]["features"][0, 0] == 10
    pack([*range(10), 11, 10, *range(12, 50)])
    with pytest.raises(al.DataError, match="has changed since"):
        al.open(tmp_path / "s.parquet")


def test_a_corrected_window_and_columns_named_like_times_reach_a_manifest(tmp_path):
    windows = al.open(clips(tmp_path))[:1].segment(
        {"u0": [(0, 0.1, "a"), (0.1, 0.2, "b")]}, max_seconds=5
    )
    table = {"id": list(windows.ids), "text": ["c"], "start": [7], "frames": [8]}
    for format in "lhotse", "nemo":
        windows.with_columns(table).save(path := tmp_path / f"{format}.jsonl", format=format)
        (record,) = al.open(path)
        assert [record[name] for name in ("text", "custom_start", "custom_frames")] == ["c", 7, 8]
    with pytest.raises(al.DataError, match="No row has an id"):
        windows.with_columns(table | {"id": ["x"]}, missing="keep")
