import re

import pytest
from clips import assert_clips, clip, put, put_clips, put_tar, sentence
from support import corpus_of

import agnostic_loader as al

SPLITS = {"dev-clean": [0], "train-clean-100": [1], "train-other-500": [2]}


def in_folders(top):
    for split, (number,) in SPLITS.items():
        put(top / f"{split}/u{number}.wav", clip(number))
        put(top / f"{split}/u{number}.txt", sentence(number))
    return top


def in_manifests(top):
    put_clips(top, 3)
    for split, (n,) in SPLITS.items():
        put(top / f"{split}.csv", ["path,text", f"u{n}.wav,{sentence(n)}"])
    return top / "*.csv"


def in_a_column(top):
    put_clips(top, 3)
    rows = [f"u{n}.wav,{sentence(n)},{split}" for split, (n,) in SPLITS.items()]
    return put(top / "all.csv", ["path,text,subset", *rows])


def in_tars(top):
    for split, (n,) in SPLITS.items():
        put_tar(top / f"{split}-000000.tar", [("u.wav", clip(n)), ("u.txt", sentence(n))])
    return top


def in_kaldi_directories(top):
    for split, (n,) in SPLITS.items():
        put(top / f"data/{split}/wav.scp", f"u{n} {put(top / f'u{n}.wav', clip(n))}\n")
        put(top / f"data/{split}/text", f"u{n} {sentence(n)}\n")
    return top / "data"


def test_a_folder_above_loose_audio_stays_a_folder_of_files(tmp_path):
    put_clips(tmp_path / "train/wavs", 2)
    put(tmp_path / "train/wav.scp", "other elsewhere.wav\n")
    with pytest.warns(UserWarning, match="wav.scp looks like"):
        assert al.open(tmp_path).ids == ["u0", "u1"]


@pytest.mark.parametrize(
    "write", [in_folders, in_manifests, in_a_column, in_tars, in_kaldi_directories]
)
def test_splits_are_marked_and_can_be_chosen(tmp_path, write):
    path = write(tmp_path)
    assert_clips(corpus := al.open(path), range(3))
    assert corpus.column("split") == list(SPLITS)
    with pytest.raises(al.UsageError, match=r"\['dev-clean'\].*split='train'.*without\('split'\)"):
        al.Loader(corpus, al.Batches(1))
    assert al.Loader(corpus.without("split"), al.Batches(1)).steps() == 3
    assert al.Loader(corpus, al.Batches(1), shuffle=False).steps() == 3
    assert al.Loader(al.open(path, split="train"), al.Batches(1)).steps() == 2
    for split, numbers in {"train": [1, 2], "validation": [0], "train-other-500": [2]}.items():
        assert_clips(al.open(path, split=split), numbers)
    with pytest.raises(al.DataError, match=r"no split 'test'.*\['dev-clean', 'train-clean-100'"):
        al.open(path, split="test")


def test_a_file_that_is_named_as_one_split_may_hold_others(tmp_path):
    path = in_a_column(tmp_path).rename(tmp_path / "train.csv")
    assert_clips(al.open(path, split="train"), [1, 2])


def test_one_split_gets_no_column_and_cannot_be_asked_for_another(tmp_path):
    path = in_folders(tmp_path) / "dev-clean"
    assert "split" not in al.open(path)[0]
    assert_clips(al.open(path, split="dev"), [0])
    with pytest.raises(al.DataError, match="no split 'train'"):
        al.open(path, split="train")


def test_a_folder_with_a_manifest_for_each_split(tmp_path):
    in_manifests(tmp_path)
    assert_clips(al.open(tmp_path, split="dev"), [0])


def test_the_same_records_in_two_files_are_not_renamed(tmp_path):
    first = in_a_column(tmp_path)
    with pytest.raises(al.DataError, match="3 id.* collide"):
        al.open([first, put(tmp_path / "copy.csv", first.read_text())])


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["clean_testset_wav", "clean_trainset_wav"], ["clean_testset_wav", "clean_trainset_wav"]),
        (["min/cv/mix", "min/tr/mix", "min/tt/mix"], ["cv", "tr", "tt"]),
        (["dt05_bus", "tr05_bus"], ["dt05_bus", "tr05_bus"]),
        (["data", "eval"], [None, "eval"]),
        (["de", "et", "tr"], None),
        (["contest", "latest"], None),
    ],
)
def test_other_names_of_splits(tmp_path, folders, expected):
    for number, folder in enumerate(folders):
        put(tmp_path / folder / f"u{number}.wav", clip(number))
    assert al.open(tmp_path).schema.columns.get("split") == expected
    if expected and expected[0]:
        assert al.open(tmp_path, split="train").ids == ["u1"]


def test_a_list_of_held_out_records_that_is_not_read_is_a_warning(tmp_path):
    put_clips(tmp_path, 2)
    put(tmp_path / "lists/dev.lst", ["u1"])
    with pytest.warns(UserWarning, match=r"dev\.lst may say which records are held out"):
        al.open(tmp_path, columns={"text": None})
    assert len(al.open(tmp_path, columns={"text": None, "split": None})) == 2


@pytest.mark.parametrize(
    "lines",
    [["u1", "u3"], ["wav/u1.wav 1", "./wav/u3.wav 0"], ["file,label", '"u1.wav",a', '"u3.wav",b']],
)
def test_records_that_a_list_holds_out_are_not_trained_on(tmp_path, lines):
    put_clips(tmp_path / "wav", 4)
    put(tmp_path / "test.lst", lines)
    put(tmp_path / "eval_notes.txt", ["u0 is noisy", "and this", "is no list"])
    with pytest.warns(UserWarning, match=r"test\.lst may say.*marks those"):
        whole, train = (al.open(tmp_path, columns={"text": None}, split=s) for s in (None, "train"))
    assert (whole.column("split"), train.ids) == (["train", "test"] * 2, ["u0", "u2"])
    with pytest.raises(al.UsageError, match=r"\['test'\] into the training data"):
        al.Loader(whole, al.Batches(1))


def test_a_few_held_out_paths_among_many_are_found(tmp_path):
    paths = [put(tmp_path / f"test_runs/{split}/u.wav", clip(0)) for split in ("train", "Test")]
    rows = [f"u{n},{paths[n == 1001]}" for n in range(2000)]
    corpus = al.open(put(tmp_path / "lists/all/list.csv", ["id,path", *rows]))
    assert corpus.ids[corpus.column("split") != "train"] == ["u1001"]


def test_folders_of_links_to_the_files_are_a_warning(tmp_path):
    for path, split in zip(put_clips(tmp_path / "data", 2), ("test", "train"), strict=True):
        (tmp_path / split).mkdir()
        (tmp_path / split / path.name).symlink_to(path)
    with pytest.warns(UserWarning, match="counts twice"):
        al.open(tmp_path)
    assert_clips(al.open(tmp_path, split="train"), [1], text=None)


def test_a_list_of_no_particular_split_takes_the_splits_of_its_paths(tmp_path):
    names = ["SET_TRAIN/u0.wav", "SET_VAL/u1.wav"]
    for number, name in enumerate(names):
        put(tmp_path / "corpus" / name, clip(number))
    rows = ["file,filepath_deg", *(f"{n},{name}" for n, name in enumerate(names))]
    path, columns = put(tmp_path / "corpus/all.csv", rows), {"audio": "filepath_deg"}
    with pytest.raises(al.DataError, match="columns={'audio': 'filepath_deg'}"):
        al.open(path)
    assert al.open(path, columns=columns).column("split") == ["SET_TRAIN", "SET_VAL"]
    assert al.open(path, columns=columns, split="dev").ids == names[1:]
    path = put(tmp_path / "corpus/train.csv", rows)
    assert al.open(path, columns=columns, split="train").ids == names


@pytest.mark.parametrize("name", ["test/utt2spk", "sets/DEVSET", "talks_dev.info"])
def test_held_out_records_may_be_listed_in_files_of_any_kind(tmp_path, name):
    put_clips(tmp_path / "wav", 2)
    put(tmp_path / name, ["u1 A"])
    with pytest.warns(UserWarning, match=f"{name} may say which records are held out"):
        al.open(tmp_path, columns={"text": None})


def test_two_names_of_one_kind_are_two_splits(tmp_path):
    put_clips(tmp_path, 2)
    names = ["captions_development", "captions_validation"]
    for n, name in enumerate(names):
        put(tmp_path / f"{name}.csv", ["path,text", f"u{n}.wav,{sentence(n)}"])
    path = tmp_path / "*.csv"
    assert_clips(al.open(path, split="development"), [0])
    assert_clips(al.open(path, split="validation"), [1])
    assert al.open(path).column("split") == al.open(path, split="dev").column("split") == names


@pytest.mark.parametrize(
    ("counts", "held_out"),
    [
        ({"train": 9, "test": 1}, ["test"]),
        ({"trainval": 2, "pretrain": 2, "val": 1, "test": 1}, ["val", "test"]),
        ({"XL": 9, "DEV": 1}, ["DEV"]),
        ({None: 9, "eval92": 1}, ["eval92"]),
        ({"dev": 30, "test": 1}, ["test"]),  # VoxCeleb
        ({"development": 11, "validation": 3, "evaluation": 3}, ["validation", "evaluation"]),
        ({"dev-clean": 3, "dev-other": 3, "test-clean": 3}, []),
        ({"test": 30, "dev": 1}, []),
        ({"train-clean": 1, "train-other": 1, None: 1}, []),
        ({"trainval": 1, "pretrain": 1}, []),
        ({"test": 2}, []),
        ({"north": 1, "contest": 1}, []),
    ],
)
def test_a_shuffling_loader_never_mixes_held_out_data_into_training_data(counts, held_out):
    names = [name for name, count in counts.items() for _ in range(count)]
    corpus = corpus_of([1] * len(names)).with_column("split", names)
    if not held_out:
        assert al.Loader(corpus, al.Batches(1)).steps() == len(names)
        return
    with pytest.raises(al.UsageError, match=re.escape(f"the records of {held_out} into")):
        al.Loader(corpus, al.Batches(1))
    training = corpus.filter([name not in held_out for name in names])
    assert al.Loader(training, al.Batches(1)).steps() == len(training)


def test_held_out_data_is_still_refused_after_other_steps(tmp_path):
    corpus = al.open(in_folders(tmp_path / "corpus")).without("text")
    other = al.from_records([{"id": "x", "audio": clip(0), "sample_rate": 16000}])
    for later in (
        al.concat([corpus, other]),
        corpus.chunk(seconds=0.1).map(al.Gain()),
        al.export(corpus, tmp_path / "export"),
    ):
        with pytest.raises(al.UsageError, match="dev-clean"):
            al.Loader(later, al.Batches(1))


@pytest.mark.parametrize("name", ["train_dev", "devtest", "testA", "holdout", "held_out"])
def test_less_usual_names_of_held_out_data_are_refused_too(name):
    records = [{"features": [[1.0]], "split": split} for split in ("train_nodev", name)]
    with pytest.raises(al.UsageError, match=rf"records of \['{name}'\] into the training data"):
        al.Loader(al.from_records(records), al.Batches(1))
