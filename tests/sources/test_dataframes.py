import sys

import numpy as np
import pyarrow as pa
import pytest
import soxr
from clips import assert_clips, clip, encoded, put_clips, sentence
from support import optional

import agnostic_loader as al

datasets, pandas, polars = map(optional, ("datasets", "pandas", "polars"))
KINDS = {
    "arrow": pa.table,
    "pandas": lambda columns: pandas.DataFrame(columns),
    "polars": lambda columns: polars.DataFrame(columns),
    "datasets": lambda columns: datasets.Dataset.from_dict(columns),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_table_of_any_library(tmp_path, kind, as_bytes):
    paths = [path.name for path in put_clips(tmp_path, 3)]
    columns = {
        "Audio": [encoded(clip(n), "FLAC") for n in range(3)] if as_bytes else paths,
        "Said": [sentence(n) for n in range(3)],
        "speaker": [7, 7, 8],
        "snr": [1.0, 2.0, 3.0],
        "room": ["1", "2", "3"],
        "phones": [[1], [2, 3], [4]],
    }
    corpus = al.from_table(KINDS[kind](columns), root=tmp_path, columns={"text": "Said"})
    assert_clips(corpus, range(3))
    record = corpus[1]
    assert [record[name] for name in ("speaker", "snr", "room", "phones")] == ["7", 2, "2", [2, 3]]
    assert corpus.column("snr").dtype == np.float64


def test_a_changed_table_is_indexed_again_and_the_same_takes_no_more_room(cache):
    tables = [pa.table({"audio": [encoded(clip(n)) for n in order]}) for order in ([0, 1], [1, 0])]
    for table, numbers in zip([*tables, tables[0][1:]], ([0, 1], [1, 0], [1]), strict=True):
        assert_clips(al.from_table(table), numbers, text=None)
    copies = set((cache / "spool").iterdir())
    al.from_table(tables[0])
    assert set((cache / "spool").iterdir()) == copies


def test_segments_and_missing_numbers_in_a_pandas_frame(tmp_path):
    put_clips(tmp_path, 2)
    frame = pandas.DataFrame({"path": ["u0.wav", "u1.wav"], "start": 0.25, "end": [0.3, np.nan]})
    corpus = al.from_table(frame, root=tmp_path)
    np.testing.assert_equal([r["audio"] for r in corpus], [clip(0)[4000:4800], clip(1)[4000:]])


def test_a_dataset_on_disk_is_read_there_in_its_present_order(tmp_path, cache):
    audio = [{"bytes": encoded(clip(n)), "path": None} for n in range(5)]
    dataset = datasets.Dataset.from_dict({"audio": audio, "text": list(map(sentence, range(5)))})
    dataset.cast_column("audio", datasets.Audio(decode=False)).save_to_disk(tmp_path / "saved")
    loaded = datasets.load_from_disk(tmp_path / "saved").cast_column("audio", datasets.Audio())
    assert_clips(al.from_table(loaded.select([4, 0, 2])), [4, 0, 2])
    assert (cache / "spool").exists() == (sys.platform != "linux")
    with pytest.raises(al.UsageError, match=r"the splits \['train'\]"):
        al.from_table(datasets.DatasetDict(train=loaded))


def test_what_is_no_table_is_named():
    with pytest.raises(al.UsageError, match="This str is none"):
        al.from_table("train.csv")


def dataset_of(paths, rate=None):
    audio = [{"bytes": encoded(clip(n)), "path": path} for n, path in enumerate(paths)]
    dataset = datasets.Dataset.from_dict({"audio": audio, "text": list(map(sentence, range(3)))})
    features = dataset.features.copy()
    features["audio"] = datasets.Audio(sampling_rate=rate)
    return dataset.cast(features)


@pytest.mark.parametrize(
    ("paths", "ids"),
    [
        (["x/a.wav", "x/b.wav", "y/c.wav"], ["a.wav", "b.wav", "c.wav"]),
        (["x/a.wav", "x/b.wav", "y/a.wav"], ["x/a.wav", "x/b.wav", "y/a.wav"]),
        (["a.wav", "a.wav", "b.wav"], ["0", "1", "2"]),
        (["a.wav", None, "b.wav"], ["0", "1", "2"]),
    ],
)
def test_ids_are_the_files_names_where_those_tell_the_records_apart(paths, ids):
    corpus = al.from_table(dataset_of(paths))
    assert (list(corpus.ids), list(corpus.column("audio_path"))) == (ids, paths)


def test_a_datasets_cast_is_followed_and_its_transform_is_not_lost_in_silence():
    record = al.from_table(dataset := dataset_of([None] * 3, rate=8000))[0]
    assert record["sample_rate"] == 8000
    np.testing.assert_allclose(record["audio"], soxr.resample(clip(0), 16000, 8000), atol=1e-4)
    with pytest.raises(al.UsageError, match="transform would not be applied"):
        al.from_table(dataset.with_transform(dict))
    with pytest.raises(al.UsageError, match="For a Dataset, use al.from_table"):
        al.open(dataset)


@pytest.mark.parametrize(
    ("names", "columns", "expected"),
    [
        (("prompt", "audio"), None, {"prompt": 8000, "audio": 4000}),
        (("speech",), None, {"audio": 8000}),
        (("noisy", "clean"), {"audio": "clean", "other": "noisy"}, {"other": 8000, "audio": 4000}),
    ],
)
def test_each_column_is_resampled_to_its_own_rate(names, columns, expected):
    dataset = datasets.Dataset.from_dict(
        {n: [{"bytes": encoded(clip(0)), "path": None}] for n in names}
    )
    for name, rate in zip(names, (8000, 4000), strict=False):
        dataset = dataset.cast_column(name, datasets.Audio(sampling_rate=rate))
    fields = al.from_table(dataset, columns=columns).schema.fields
    assert {name: field.rate for name, field in fields.items()} == expected
