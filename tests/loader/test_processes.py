import contextlib
import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import (
    assert_same_batches,
    corpus_of,
    environment,
    python_command,
    run_python,
    to_torch,
    torch,
)

import agnostic_loader as al
from agnostic_loader.planning.plan import Planner

pytestmark = pytest.mark.slow
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc and /dev/shm")


@linux_only
def test_processes_give_the_same_batches_from_a_shared_index_and_hide_the_gpu(tmp_path):
    pytest.importorskip("jax")

    def look_around(record):
        import jax

        time.sleep(0.02)  # Or the first worker to start could do all the work.
        mapped = ".arrow" in Path("/proc/self/maps").read_text()
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES") == "" and jax.config.jax_platforms == "cpu"
        return {**record, "pid": os.getpid() if mapped and hidden else 0}

    small = al.synthetic_corpus()
    rows = zip(small.schema.record_files.paths, small.column("text"), strict=True)
    lines = [json.dumps({"audio": path, "text": text, "note": "x" * 9999}) for path, text in rows]
    (tmp_path / "large.jsonl").write_text("\n".join(lines))
    corpus = al.open(tmp_path / "large.jsonl")
    tokens = al.Tokenize(al.Vocabulary.from_text(corpus.column("text")))
    corpus = corpus.map(al.Speed(0.9, 1.1), al.AddNoise(corpus), al.Fbank(80), tokens, look_around)
    policy = al.Buckets(3, seconds=20)
    expected = list(al.Loader(corpus, policy, workers=0).iterate(2))
    with al.Loader(corpus, policy, workers=0).iterate(2) as batches:
        next(batches)
    tensors = to_torch(
        al.Loader(corpus, policy, workers=2, processes=True), state=batches.get_state()
    )
    found = [*tensors, *tensors]
    tensors.close()
    workers = {pid for batch in found for pid in batch.pop("pid")[batch["valid"]].tolist()}
    assert len(workers) == 2
    assert 0 not in workers
    assert not any(map(is_alive, workers))
    assert all(batch["features"].data_ptr() % 64 == 0 for batch in found)
    assert_same_batches(found, [{n: v for n, v in b.items() if n != "pid"} for b in expected[1:]])


def large_batches(count):
    corpus = corpus_of([100] * count, width=1000)
    return al.Loader(corpus, al.Batches(1), shuffle=False, workers=2, processes=True)


def mapped_file(array):
    """The inode and name of the file that holds the array's memory."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        first, last = (int(address, 16) for address in line.split()[0].split("-"))
        if first <= array.ctypes.data < last:
            return tuple(line.split()[4:6])


@linux_only
def test_batches_are_handed_out_in_a_few_blocks_of_shared_memory():
    def blocks():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line.split()[4] for line in lines if "memfd:agnostic-loader" in line}

    before = blocks()
    files = {mapped_file(batch["features"]) for batch in large_batches(100)}
    assert {name for _, name in files} == {"/memfd:agnostic-loader"}
    assert len(files) <= 8
    assert blocks() <= before


@linux_only
def test_kept_batches_stay_valid_and_take_few_descriptors():
    keepers = [lambda values: values, lambda values: values[0, 5:].T, memoryview, lambda _: None]
    before = len(os.listdir("/proc/self/fd"))
    kept = [keepers[step % 4](batch["features"]) for step, batch in enumerate(large_batches(200))]
    assert all((np.asarray(v) == step + 1).all() for step, v in enumerate(kept) if v is not None)
    assert len(os.listdir("/proc/self/fd")) < before + 50


def test_a_batch_that_a_forked_child_holds_is_not_written_again(tmp_path):
    code = """
        import os, warnings
        import agnostic_loader as al
        from support import corpus_of

        if __name__ == "__main__":
            warnings.filterwarnings("ignore", ".*fork")
            corpus = corpus_of([100] * 50, width=1000)
            batches = iter(al.Loader(corpus, al.Batches(1), shuffle=False, processes=True))
            first, (reader, writer) = next(batches)["features"], os.pipe()
            if not os.fork():
                os.read(reader, 1)
                print(first.max(), flush=True)
                os._exit(0)
            del first
            print(sum(1 for _ in batches), flush=True)
            os.write(writer, b"x")
            os.wait()
    """
    assert run_python(tmp_path, code).split() == ["49", "1.0"]


def test_workers_get_no_plan_to_make():
    def look_around(record):
        return {**record, "planners": sum(Planner in type(o).__mro__ for o in gc.get_objects())}

    loader = al.Loader(corpus_of([1] * 4).map(look_around), al.Batches(2), processes=True)
    assert loader.batch(0)["planners"].all()
    assert [batch["planners"].tolist() for batch in loader] == [[0, 0]] * 2


def test_failures_in_a_worker_arrive_as_errors_in_their_turn():
    class Unpicklable(Exception):
        def __init__(self):
            super().__init__("holds a lock", threading.Lock())

    def fragile(record):
        faults = {"u1": Unpicklable, "u2": StopIteration, "u3": SystemExit, "u4": al.DataError}
        if record["id"] in faults:
            raise faults[record["id"]]()
        return record

    loader = al.Loader(
        corpus_of([1] * 5).map(fragile), al.Batches(1), shuffle=False, workers=1, processes=True
    )
    with loader.iterate(1) as batches:
        assert next(batches)["index"] == 0
        for step, cause in enumerate(
            ["'u1'.*holds a lock", "'u2'.*StopIteration", "SystemExit", "'u4'"], 1
        ):
            batches.set_state(batches.get_state() | {"step": step})
            with pytest.raises(al.DataError if step == 4 else al.LoaderError, match=cause):
                next(batches)


def test_a_pipeline_that_cannot_be_pickled_is_refused():
    lock = threading.Lock()
    loader = al.Loader(corpus_of([1]).map(lambda r: lock and r), al.Batches(1), processes=True)
    with pytest.raises(al.UsageError, match="can be pickled"):
        next(iter(loader))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_inside_a_torch_worker_are_refused():
    class Nested(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(al.Loader(corpus_of([1]), al.Batches(1), processes=True))

    with pytest.raises(al.UsageError, match="in place of the DataLoader"):
        list(torch.utils.data.DataLoader(Nested(), num_workers=1, multiprocessing_context="fork"))


def test_a_script_without_a_main_guard_fails_and_says_so(tmp_path):
    code = """
        import agnostic_loader as al
        list(al.Loader(al.synthetic_corpus(), al.Batches(8), workers=2, processes=True))
    """
    done = subprocess.run(
        python_command(tmp_path, code), capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 1
    assert "__main__" in done.stderr.splitlines()[-1]


TRAINING = """
    import os, signal, sys, time
    import agnostic_loader as al

    if __name__ == "__main__":
        # A shell that started the tests in the background has SIGINT ignored, and passes that on.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ending, processes = sys.argv[1], sys.argv[2] == "True"
        corpus = al.synthetic_corpus().map(lambda record: {**record, "pid": os.getpid()})
        loader = al.Loader(corpus, al.Batches(30), workers=2, processes=processes)
        pids = set()
        try:
            for batch in loader.iterate(None):
                known, pids = pids, pids | {batch["pid"][0]}
                if len(pids) > len(known) == processes:
                    print(*pids, flush=True)
                    if ending == "break":
                        break
                    if ending == "exception":
                        raise ArithmeticError
                time.sleep(0.01)
        except (ArithmeticError, KeyboardInterrupt, al.LoaderError) as error:
            print(type(error).__name__, error)
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def abandoned_shared_memory():
    """The files in /dev/shm that no process has mapped, as another test's processes would."""
    files = {entry.inode(): entry.name for entry in os.scandir("/dev/shm")}
    for maps in Path("/proc").glob("[0-9]*/maps") if files else ():
        with contextlib.suppress(OSError):
            for line in maps.read_bytes().splitlines():
                if b" /dev/shm/" in line:
                    files.pop(int(line.split()[4]), None)
    return {name for name in files.values() if Path("/dev/shm", name).exists()}


@linux_only
@pytest.mark.parametrize(
    ("ending", "processes", "printed"),
    [
        ("break", True, ""),
        ("exception", True, "ArithmeticError"),
        ("ctrl-c", True, "KeyboardInterrupt"),
        ("ctrl-c", False, "KeyboardInterrupt"),
        ("killed worker", True, "LoaderError A worker process failed"),
        ("killed parent", True, ""),
        ("killed all", True, ""),
    ],
)
def test_however_a_run_ends_nothing_is_left_behind(tmp_path, ending, processes, printed):
    (tmp_path / "tmp").mkdir()
    shared_before = set(os.listdir("/dev/shm"))
    with subprocess.Popen(
        python_command(tmp_path, TRAINING, ending, processes),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env=environment(TMPDIR=str(tmp_path / "tmp")),
    ) as parent:
        try:
            workers = [int(pid) for pid in parent.stdout.readline().split()]
            assert len(workers) == 1 + processes
            if ending == "ctrl-c":
                os.killpg(parent.pid, signal.SIGINT)
            elif ending == "killed all":
                os.killpg(parent.pid, signal.SIGKILL)
            elif ending.startswith("killed"):
                os.kill(workers[0] if ending == "killed worker" else parent.pid, signal.SIGKILL)
            # The pipes close only when every process that inherited them has ended.
            output, errors = parent.communicate(timeout=90)
        except BaseException:
            os.killpg(parent.pid, signal.SIGKILL)
            raise
    assert output.startswith(printed)
    assert "Traceback" not in errors
    assert ending.startswith("killed") or (errors, parent.returncode) == ("", 0)
    for _ in range(100):  # A process closes its pipes a moment before it has ended.
        left = [*filter(is_alive, workers), *abandoned_shared_memory() - shared_before]
        if not left:
            break
        time.sleep(0.1)
    assert not left
    assert not list((tmp_path / "tmp").iterdir())
