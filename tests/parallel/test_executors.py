"""Work on the user's executor: threads, processes, and a real Dask cluster on 127.0.0.1."""

import json
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import webdataset
from click.testing import CliRunner
from support import contents, environment, noise, python_command, run_python, write_wav

import agnostic_loader as al
from agnostic_loader.cli.main import main

OPTIONS = {"shard_megabytes": 0.02}
# Dask's own warnings, as of the sockets of a worker that was killed.
dask_test = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture
def folder(tmp_path):
    for number in range(70):
        write_wav(tmp_path / f"in/{number:02}.wav", noise(8000 + 99 * number, seed=number))
    return tmp_path / "in"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")

    # Workers get a cache of their own, as on other machines.
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path / "dask"),
            env={"AGNOSTIC_LOADER_CACHE": str(tmp_path / "elsewhere")},
        ) as running,
        distributed.Client(running) as client,
    ):
        yield client


def assert_same_work(folder, executor):
    corpus = al.from_folder(folder, executor=executor)
    assert corpus.lengths().tolist() == [8000 + 99 * number for number in range(70)]
    features = corpus.map(al.Fbank(20), lambda r: r | {"features": r["features"] + 1})
    found, expected = (al.compute_stats(features, **how) for how in ({"executor": executor}, {}))
    np.testing.assert_array_equal([found.mean, found.std], [expected.mean, expected.std])
    al.export(features, folder.with_name("there"), executor=executor, **OPTIONS)
    al.export(features, folder.with_name("here"), workers=1, **OPTIONS)
    assert contents(folder.with_name("there")) == contents(folder.with_name("here"))
    os.truncate(folder / "41.wav", 999)
    ((row, fault),) = al.validate(corpus, executor=executor).items()
    assert row == 41 and "41.wav is cut short" in fault
    with pytest.raises(al.DataError, match="41.wav is cut short"):
        al.compute_stats(features, executor=executor)


def test_the_users_threads_do_the_work(folder):
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *arguments):
            self.tasks += 1
            return super().submit(*arguments)

    with Counting(3) as executor:
        al.from_folder(folder, executor=executor, channel="mean")
        assert executor.tasks == 1
        assert_same_work(folder, executor)
        assert executor.tasks > 20
    with pytest.raises(al.UsageError, match="get_executor"):
        al.validate(al.synthetic_corpus(), executor="tcp://127.0.0.1:1")


@pytest.mark.slow
def test_a_pool_of_processes(folder):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert_same_work(folder, executor)
        lock = threading.Lock()
        with pytest.raises(al.UsageError, match="pickled"):
            al.validate(al.synthetic_corpus().map(lambda r: lock and r), executor=executor)
        with pytest.raises(al.LoaderError, match="a worker failed"):
            al.validate(al.synthetic_corpus().map(lambda r: os._exit(1)), executor=executor)


@pytest.mark.slow
@dask_test
@pytest.mark.dask
def test_a_dask_cluster(folder, cluster, tmp_path):
    with webdataset.ShardWriter(f"{tmp_path}/%d.tar", maxcount=30, verbose=0) as writer:
        for path in sorted(folder.iterdir()):
            writer.write({"__key__": path.stem, "wav": path.read_bytes()})
    tars = al.from_tar(f"{tmp_path}/*.tar", executor=cluster.get_executor())
    np.testing.assert_array_equal(tars[69]["audio"], noise(8000 + 99 * 69, seed=69))

    def run(*arguments):
        address = ["--scheduler", cluster.scheduler.address, "--json"]
        before = cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        result = CliRunner().invoke(main, [*map(str, arguments), *address], catch_exceptions=False)
        assert cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before
        return json.loads(result.stdout)["records"]

    assert run("inspect", folder, "--channel", "mean") == run("validate", folder) == 70
    assert run("stats", folder) == run("export", folder, tmp_path / "command") == 70
    assert_same_work(folder, cluster.get_executor())


@pytest.mark.slow
@dask_test
@pytest.mark.dask
def test_shards_are_the_same_after_a_dask_worker_is_killed(folder, cluster, tmp_path):
    caller, killed = os.getpid(), tmp_path / "killed"

    def die_once(record):
        if record["id"] == "31" and os.getpid() != caller and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return record

    corpus = al.open(folder).map(die_once)
    al.export(corpus, tmp_path / "there", executor=cluster.get_executor(), shard_megabytes=0.1)
    al.export(corpus, tmp_path / "here", workers=1, shard_megabytes=0.1)
    assert killed.exists()
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


@pytest.mark.slow
@pytest.mark.parametrize("format", ["shards", "kaldi"])
def test_shards_are_the_same_after_the_export_is_killed_and_rerun(folder, tmp_path, format):
    code = """
        import sys, threading, time
        import agnostic_loader as al
        source, target, format, *stall = sys.argv[1:]
        def pause(record):
            if stall and record["id"] == "41" and threading.current_thread().name != "MainThread":
                open(stall[0], "w").close()
                time.sleep(200)
            return record
        al.export(al.open(source).map(pause), target, format=format, shard_megabytes=0.1)
    """
    out, stalled = tmp_path / "out", tmp_path / "stalled"
    run_python(tmp_path, code, folder, out, format)
    expected = contents(out)
    out.rename(tmp_path / "whole")
    command = python_command(tmp_path, code, folder, out, format, stalled)
    with subprocess.Popen(command, env=environment()) as process:
        while not stalled.exists() and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    done = {
        p: p.stat().st_mtime_ns for p in out.rglob("*") if p.suffix in (".ark", ".array_record")
    }
    assert done and list(out.rglob("*.partial"))
    with pytest.raises(al.DataError, match="unfinished"):
        al.open(out)
    run_python(tmp_path, code, folder, out, format)
    assert contents(out) == expected
    assert {path: path.stat().st_mtime_ns for path in done} == done


@pytest.mark.slow
def test_an_export_is_read_in_forked_and_spawned_workers(folder, tmp_path):
    pytest.importorskip("torch")
    al.export(al.open(folder), tmp_path / "out", shard_megabytes=0.1)
    code = """
        import sys, torch
        import agnostic_loader as al
        if __name__ == "__main__":
            corpus = al.open(sys.argv[1])
            corpus[0]
            forked = torch.utils.data.DataLoader(corpus, None, num_workers=2, timeout=60)
            print(sum(len(record["audio"]) for record in forked))
            loader = al.Loader(corpus, al.Batches(9), workers=1, processes=True, shard_window=9)
            print(sum(batch["audio_lengths"].sum() for batch in loader))
    """
    total = str(al.open(folder).lengths().sum())
    assert run_python(tmp_path, code, tmp_path / "out").split() == [total, total]
