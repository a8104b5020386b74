"""Every public docstring lists its arguments and has an example, and every example runs.

An example may use `al` and `np`, and runs in a folder with the files that `write_samples` makes.
"""

import ast
import doctest
import inspect
import re
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from public_surface import (
    FRAMEWORKS,
    MADE_ONLY_BY_THE_LIBRARY,
    exported,
    iterator_class,
    members,
    parameters,
)
from support import ROOT, write_ark, write_files, write_wav

import agnostic_loader as al

# A word in an example, and the optional package that it calls for.
PACKAGES = {
    "accelerate": "accelerate",
    "from_tfds": "tensorflow_datasets",
    "jax": "jax",
    "pandas": "pandas",
    "torch": "torch",
    "transformers": "transformers",
}
NEED_NO_EXAMPLE = {"close"}


def write_samples(folder):
    """Six utterances of two speakers in each layout, a long recording, and a few sounds."""
    speech = al.synthetic_corpus().select([0, 1, 2, 20, 21, 22])
    features = {record["id"]: record["features"] for record in speech.map(al.Fbank(40))}
    for name in ("conf", "data/train", "mel", "shards"):
        (folder / name).mkdir(parents=True)

    def lines(pattern):
        return "".join(pattern.format(**record) + "\n" for record in speech)

    for record in speech:
        write_wav(folder / f"wav/{record['id']}.wav", record["audio"])
        (folder / f"wav/{record['id']}.txt").write_text(record["text"])
        np.save(folder / "mel" / record["id"], features[record["id"]])
        with tarfile.open(
            folder / f"shards/train-{int(record['speaker'] != 'm1')}.tar", "a"
        ) as tar:
            for name in (f"{record['id']}.wav", f"{record['id']}.txt"):
                tar.add(folder / "wav" / name, name)
    (folder / "train.csv").write_text("id,path,text\n" + lines("{id},wav/{id}.wav,{text}"))
    audio = [
        {"bytes": path.read_bytes(), "path": path.name} for path in sorted(folder.glob("wav/*.wav"))
    ]
    rows = {"audio": audio, "sentence": list(speech.column("text"))}
    pq.write_table(pa.table(rows), folder / "train.parquet")
    shutil.copytree(ROOT / "tests/tfds/samples", folder / "tensorflow_datasets/samples")

    kaldi = write_files(
        folder / "data/train",
        wav_scp=lines("{id} wav/{id}.wav"),
        text=lines("{id} {text}"),
        utt2spk=lines("{id} {speaker}"),
    )
    write_ark(kaldi / "feats", features)
    write_ark(kaldi / "ali", {k: v.argmax(axis=1).tolist() for k, v in features.items()}, "ints")
    voiced = {k: (v.mean(axis=1) > v.mean()).astype("f4") for k, v in features.items()}
    write_ark(kaldi / "vad", voiced, "FV")
    (folder / "conf/fbank.conf").write_text("--num-mel-bins=40\n")
    (folder / "conf/cmvn.conf").write_text("--cmn-window=300\n--center=true\n")

    write_wav(folder / "talks/talk.wav", 20 * 16000)
    (folder / "talks.stm").write_text(
        "talk 1 ann 1.0 4.5 shall we start\n"
        "talk 1 bob 5.0 9.0 yes let us\n"
        "talk 1 ann 12.0 18.0 that is all\n"
    )
    write_wav(folder / "noises/fan.wav", 8000)
    write_wav(folder / "rirs/hall.wav", 0.5 * 0.99 ** np.arange(800))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGNOSTIC_LOADER_CACHE", str(tmp_path_factory.mktemp("cache")))
        write_samples(folder)
    return folder


def examples():
    """Read from the source, since an adapter cannot be imported without its framework."""
    package = ROOT / "agnostic_loader"
    for path in sorted({*package.rglob("*.py"), *(package / "adapters").rglob("*.py")}):
        if ">>> " not in (source := path.read_text("utf-8")):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ClassDef | ast.FunctionDef):
                text, line = ast.get_docstring(node) or "", node.body[0].lineno - 1
                test = doctest.DocTestParser().get_doctest(text, {}, node.name, str(path), line)
                if test.examples:
                    yield pytest.param(test, id=f"{path.stem}.{node.name}")


@pytest.mark.parametrize("test", list(examples()))
def test_an_example_gives_what_it_shows(test, samples, tmp_path, monkeypatch):
    code = "".join(example.source for example in test.examples)
    for word, package in PACKAGES.items():
        if re.search(rf"\b{word}\b", code):
            pytest.importorskip(package)
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "samples"))
    test.globs.update(al=al, np=np, __name__="__main__")
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    if runner.run(test, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)


def section(value, title):
    """The indented lines under a title such as "Args:"."""
    found = re.search(rf"^{title}:\n((?:(?: {{4}}.*)?\n)+)", f"{inspect.getdoc(value)}\n", re.M)
    return found[1] if found else ""


def entries(value, title):
    return re.findall(r"^ {4}\**(\w+):", section(value, title), re.M)


def faults_of_callable(name, value, *, has_arguments=True):
    if not inspect.getdoc(value):
        yield f"{name} has no docstring"
    if ">>> " not in section(value, "Examples") and value.__name__ not in NEED_NO_EXAMPLE:
        yield f"{name} has no example"
    taken = [parameter.name for parameter in parameters(value)] if has_arguments else []
    if sorted(listed := entries(value, "Args")) != sorted(taken):
        yield f"{name} and its Args differ in {sorted({*taken} ^ {*listed})}"


def faults(name, value, *, is_constructed):
    if not inspect.isclass(value):
        yield from faults_of_callable(name, value)
        return
    is_constructed = is_constructed and not issubclass(value, Exception)
    yield from faults_of_callable(name, value, has_arguments=is_constructed)
    if not value.__doc__ or value.__doc__.startswith(f"{value.__name__}("):
        yield f"{name} has no docstring of its own"
    described = entries(value, "Args") + entries(value, "Attributes")
    for member_name, member in members(value):
        if callable(member):
            yield from faults_of_callable(f"{name}.{member_name}", member)
        elif member_name not in described and not (member and inspect.getdoc(member)):
            yield f"{name}.{member_name} is not described"


@pytest.mark.parametrize("framework", [None, *FRAMEWORKS], ids=["core", *FRAMEWORKS])
def test_each_public_name_lists_its_arguments_and_has_an_example(framework):
    found = list(faults(*iterator_class(framework), is_constructed=False))
    for name, value in exported(framework).items():
        found += faults(name, value, is_constructed=name not in MADE_ONLY_BY_THE_LIBRARY)
    assert not found, "\n".join(found)
