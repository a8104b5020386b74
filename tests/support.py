"""Corpora and files for the tests. Files are written by other libraries than ours."""

import contextlib
import dataclasses
import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import kaldi_native_io
import numpy as np
import pytest
import soundfile

import agnostic_loader as al
from agnostic_loader.execution.view import View, view_of
from agnostic_loader.loader.loader import run_of
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.schema.strings import Strings
from agnostic_loader.storage.files import File

ROOT = Path(__file__).resolve().parents[1]
cuts_a_few_samples = pytest.mark.filterwarnings("ignore:.* on audio means")


class optional:
    """A module that is imported at its first use, which skips the test if it is not installed."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_") and attribute != "__all__":
            raise AttributeError(attribute)
        pytest.importorskip(self._name.removeprefix("agnostic_loader.adapters."))
        return getattr(importlib.import_module(self._name), attribute)


jax, torch = optional("jax"), optional("torch")


def has_cuda():
    return torch.cuda.is_available()


class _Adapter:
    """`__call__` is the adapter itself, which tells its callers apart by their line."""

    def __init__(self, framework):
        self._framework = framework

    @property
    def __call__(self):
        module = optional(f"agnostic_loader.adapters.{self._framework}")
        return getattr(module, f"to_{self._framework}")


to_jax, to_torch = _Adapter("jax"), _Adapter("torch")


def matrices(lengths, width=4, seed=0):
    rng = np.random.default_rng(seed)
    return {f"u{n:03}": rng.normal(size=(t, width)).astype("f4") for n, t in enumerate(lengths)}


def corpus_of(lengths, width=4, **columns):
    """Record n's features are all n + 1, so that a row shows where it came from."""
    return al.from_records(
        [
            {"id": f"u{n}", "features": np.broadcast_to(np.float32(n + 1), (length, width))}
            | {name: values[n] for name, values in columns.items()}
            for n, length in enumerate(lengths)
        ]
    )


def in_shards(corpus, shard_of):
    """For planning: the same records, as if each lay in the shard of that number."""
    view, count = View(view_of(corpus)), max(shard_of) + 1
    names, sizes = Strings.of(map(str, range(count))), np.zeros(count, int)
    files = RecordFiles(np.asarray(shard_of, np.int32), names, sizes, False, sizes > 0)
    view.schema = dataclasses.replace(view.schema, record_files=files)
    return al.Corpus(view)


def one(**fields):
    return al.from_records([fields])


def write_ark(stem, arrays, encoding="FM"):
    """Writes stem.ark and stem.scp with Kaldi's own code, and returns the scp's path."""
    specifier = f"ark,scp{',t' if encoding == 'text' else ''}:{stem}.ark,{stem}.scp"
    methods = kaldi_native_io.CompressionMethod
    compression = {
        "CM": methods.kSpeechFeature,
        "CM2": methods.kTwoByteAuto,
        "CM3": methods.kOneByteAuto,
        "auto": methods.kAutomaticMethod,
    }
    writer_type = {
        "FM": kaldi_native_io.FloatMatrixWriter,
        "text": kaldi_native_io.FloatMatrixWriter,
        "DM": kaldi_native_io.DoubleMatrixWriter,
        "FV": kaldi_native_io.FloatVectorWriter,
        "ints": kaldi_native_io.Int32VectorWriter,
        "posterior": kaldi_native_io.PosteriorWriter,
    }.get(encoding, kaldi_native_io.CompressedMatrixWriter)
    with writer_type(specifier) as writer:
        for key, values in arrays.items():
            if encoding in compression:
                writer.write(key, values, compression[encoding])
            else:
                writer.write(key, values.astype("f8") if encoding == "DM" else values)
    return Path(f"{stem}.scp")


def read_ark(specifier):
    with kaldi_native_io.SequentialFloatMatrixReader(specifier) as reader:
        return {key: np.array(values) for key, values in reader}


def noise(count, seed=0, channels=None):
    """Samples that 16 bits hold exactly."""
    shape = (count, channels) if channels else count
    return (np.random.default_rng(seed).integers(-8000, 8000, shape) / 32768).astype("f4")


def write_wav(path, samples, rate=16000, **options):
    samples = noise(samples) if isinstance(samples, int) else samples
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return samples


def bytes_peeked(monkeypatch):
    """A list that gets the size of each later `File.peek`."""
    sizes, peek = [], File.peek

    def counting(*arguments):
        sizes.append(len(content := peek(*arguments)))
        return content

    monkeypatch.setattr(File, "peek", counting)
    return sizes


def write_files(folder, **contents):
    """`wav_scp="..."` writes wav.scp."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        (folder / name.replace("_scp", ".scp")).write_bytes(text.encode())
    return folder


def as_numpy(batch):
    return {name: np.asarray(values) for name, values in batch.items()}


def assert_same_batches(found, expected):
    found, expected = list(found), list(expected)
    assert len(found) == len(expected) > 0
    for a, b in zip(map(as_numpy, found), map(as_numpy, expected), strict=True):
        assert a.keys() == b.keys()
        for name in a:
            assert a[name].shape == b[name].shape, name
            np.testing.assert_array_equal(a[name], b[name], err_msg=name)


def order(batches):
    return [np.asarray(batch["index"]).tolist() for batch in batches]


def python_command(tmp_path, code, *arguments):
    script = tmp_path / "script.py"
    script.write_text(textwrap.dedent(code), encoding="utf-8")
    return [sys.executable, str(script), *map(str, arguments)]


def environment(**changes):
    """A child imports this checkout, even where another one is installed."""
    return {**os.environ, "PYTHONPATH": f"{ROOT / 'tests'}{os.pathsep}{ROOT}", **changes}


def run_python(tmp_path, code, *arguments, **variables):
    command = python_command(tmp_path, code, *arguments)
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=240, env=environment(**variables)
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_ranks(commands, variables):
    """What each printed. It goes to files, since a full pipe would block a rank and so all."""
    with contextlib.ExitStack() as stack:
        files, processes = [], []
        for command, env in zip(commands, variables, strict=True):
            files.append([stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)])
            process = subprocess.Popen(command, stdout=files[-1][0], stderr=files[-1][1], env=env)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        with contextlib.suppress(subprocess.TimeoutExpired):
            for process in processes:
                process.wait(timeout=240)
        printed, errors = zip(
            *([file.seek(0) or file.read() for file in own] for own in files), strict=True
        )
        assert all(process.returncode == 0 for process in processes), errors
    return list(printed)


def varied_corpus(count, width=16, seed=0):
    lengths = np.random.default_rng(seed).integers(20, 200, count)
    return al.from_records(
        [
            {"id": id_, "features": values, "speaker": f"s{n % 7}", "text": f"text {n}"}
            for n, (id_, values) in enumerate(matrices(lengths, width, seed).items())
        ]
    )


def contents(folder):
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def planned_ids(loader, steps, state=None):
    """The ids of an endless loader's next steps, from its plan alone; and the state after them."""
    run, _, first = run_of(loader).resumed(state) if state else (run_of(loader), 0, 0)
    found = (run.maker.schedule.step(number) for number in range(first, first + steps))
    ids = np.array(loader.corpus.ids)
    batches = [ids[plan.records[step.members]].tolist() for plan, step in found]
    return batches, json.loads(json.dumps(run.state_at(0, first + steps)))
