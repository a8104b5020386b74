import gc
import gzip
import json
import os
import subprocess
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import web
from click.testing import CliRunner
from support import contents, environment, matrices, noise, python_command, write_ark, write_wav

import agnostic_loader as al
from agnostic_loader.cli.main import main
from agnostic_loader.index import pruning
from agnostic_loader.storage.cache import downloads, leases
from agnostic_loader.storage.cache.entries import cached_array

JOB = """
    import sys
    import numpy as np, pyarrow.parquet
    import agnostic_loader as al
    from agnostic_loader.storage.cache.entries import cached_array

    sources = [
        al.open("clips"),
        al.open("packed.parquet"),
        al.open("feats.ark.gz"),
        al.open("piped.scp", allow_commands=True),
        al.from_table(pyarrow.parquet.read_table("packed.parquet")),
    ]
    table = al.read_kaldi("ark:head -c 1000000 other.ark |", allow_commands=True)
    counts = cached_array("counts", lambda: np.arange(3))
    print("open", flush=True)
    sys.stdin.readline()
    print([al.validate(corpus) for corpus in sources], table["u000"].shape)
"""


def cache_command(*flags):
    gc.collect()
    result = CliRunner().invoke(main, ["cache", *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in flags else result.stdout


def files(*flags):
    kinds = cache_command("--json", *flags)["kinds"]
    return {kind: own["files"] for kind, own in kinds.items() if own["files"]}


def write_parquet(folder, seed=0):
    write_wav(folder / "a.wav", noise(900, seed))
    audio = [{"bytes": (folder / "a.wav").read_bytes(), "path": "a.wav"}]
    pyarrow.parquet.write_table(
        pa.table({"audio": audio}), folder / "packed.parquet", compression="zstd"
    )
    return folder / "packed.parquet"


def age(folder, days):
    for path in folder.rglob("*"):
        os.utime(path, (time.time() - days * 86400,) * 2)


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_nothing_of_a_running_job_is_pruned_and_all_once_it_has_ended(tmp_path, cache, ending):
    write_wav(tmp_path / "clips/b.wav", 800)
    write_parquet(tmp_path)
    for seed, name in enumerate(("feats", "other")):
        write_ark(tmp_path / name, matrices([5, 6], seed=seed))
    (tmp_path / "feats.ark.gz").write_bytes(gzip.compress((tmp_path / "feats.ark").read_bytes()))
    (tmp_path / "piped.scp").write_text("u cat clips/b.wav |\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = python_command(tmp_path, JOB)
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), **pipes) as job:
        assert job.stdout.readline() == "open\n"
        for name in ("packed.parquet", "feats.ark.gz", "piped.scp"):
            (tmp_path / name).unlink()
        assert files() == {"index": 5, "copy": 5, "array": 1}
        figures = cache_command("--prune", "--unused-days", "0", "--json")
        assert figures["bytes_in_use"] == figures["bytes"] > figures["bytes_prunable"] == 0
        if ending == "kill":
            job.kill()
        else:
            assert job.communicate("\n")[0] == "[{}, {}, {}, {}, {}] (5, 4)\n"
    cache_command("--prune")
    assert files() == {"index": 3, "copy": 2, "array": 1}
    cache_command("--prune", "--unused-days", "0")
    assert set(contents(cache)) == {"leases.lock"}


def test_a_changed_source_goes_with_its_copy_and_an_unchanged_one_stays(tmp_path, cache):
    sources = [write_parquet(tmp_path / name, seed) for seed, name in enumerate("ab")]
    assert [len(al.open(path)) for path in sources] == [1, 1]
    write_parquet(tmp_path / "a", 2)
    gc.collect()
    before, printed = contents(cache), cache_command()
    assert f"{sources[0]}, 1 record(s)  (to prune: its source has changed)" in printed
    assert f"{sources[1]}, 1 record(s)  (last used 0 day(s) ago)" in printed
    assert contents(cache) == before

    figures = cache_command("--prune", "--json")
    gone = before.keys() - contents(cache).keys()
    assert figures["bytes_prunable"] == sum(len(before[name]) for name in gone)
    assert files() == {"index": 1, "copy": 1}
    (index,) = cache.glob("index/*.arrow")
    written = index.stat().st_ino
    np.testing.assert_array_equal(al.open(sources[1])[0]["audio"], noise(900, 1))
    assert index.stat().st_ino == written
    np.testing.assert_array_equal(al.open(sources[0])[0]["audio"], noise(900, 2))


def test_opening_a_corpus_counts_as_a_use(tmp_path, cache):
    for name in "ab":
        write_wav(tmp_path / name / "x.wav", 800)
        al.open(tmp_path / name)
    age(cache, 31)
    al.open(tmp_path / "b")
    assert "pruned" not in cache_command("--prune", "--unused-days", "40").partition("Indexes")[2]
    assert "--prune --unused-days 0 would free" in cache_command("--unused-days", "0")
    cache_command("--prune")
    assert [each["source"] for each in cache_command("--json")["sources"]] == [str(tmp_path / "b")]


def test_a_job_keeps_the_copy_of_an_index_that_another_has_replaced(tmp_path):
    path = write_parquet(tmp_path)
    corpus = al.open(path)
    write_parquet(tmp_path, 1)
    al.open(path)
    cache_command("--prune", "--unused-days", "0")
    np.testing.assert_array_equal(corpus[0]["audio"], noise(900))


def test_a_corpus_that_is_opened_during_pruning_is_whole(tmp_path, monkeypatch):
    path, opened, judged = write_parquet(tmp_path), [], pruning._judged
    al.open(path)
    opening = threading.Thread(target=lambda: opened.append(al.open(path)))

    def judge_and_let_it_open(*arguments):
        entries = judged(*arguments)
        opening.start()
        opening.join(0.3)
        return entries

    monkeypatch.setattr(pruning, "_judged", judge_and_let_it_open)
    assert cache_command("--prune", "--unused-days", "0", "--json")["kinds"]["copy"][
        "bytes_prunable"
    ]
    opening.join()
    np.testing.assert_array_equal(opened[0][0]["audio"], noise(900))


def test_downloads_stay_while_a_job_downloads_and_no_store_is_asked(tmp_path, cache):
    pytest.importorskip("fsspec")
    pytest.importorskip("aiohttp")
    with web.Site() as site:
        site.files["/a.npy"] = web.npy(1)
        (tmp_path / "m.csv").write_text(f"features\n{site.url}/a.npy\n")
        assert al.open(tmp_path / "m.csv")[0]["features"].shape == (5, 4)
        site.requests.clear()
        cache_command("--prune")
        assert files() == {"index": 1, "download": 1}
        cache_command("--prune", "--unused-days", "0")
        assert files() == {"download": 1}
        leases._current = None  # As if this program had ended.
        cache_command("--prune", "--unused-days", "0")
        assert (files(), site.requests) == ({}, [])
        os.close(downloads.open_copy(f"{site.url}/a.npy")[0])
        assert int((cache / "downloads.total").read_text()) == len(web.npy(1))


def test_leftovers_and_damaged_indexes_go_but_a_users_own_files_stay(cache):
    digest = "0123456789abcdef" * 2
    ours = [f"spool/.{digest}", f"index/{digest}.arrow", f"agnostic-loader-{digest}-a1b2c3d4"]
    ours += [f"spool/.{digest[:16]}-12-{digest}.partial", f"downloads/{digest}.99.partial"]
    own = [
        "agnostic-loader-20261231",
        f"spool/{digest}/inside",
        "notes.txt",
        "index/mine.arrow",
        "downloads/corpus.tar",
        "spool/a.partial",
        "leases/flat",
    ]
    for name in ours + own:
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_text("x")
    cache_command("--prune")
    assert files() == {"temporary": 4}  # They may still be growing.
    age(cache, 2)
    cache_command("--prune")
    assert {name for name, content in contents(cache).items() if content == b"x"} == set(own)


def test_a_cache_that_does_not_exist_is_not_made(tmp_path, monkeypatch):
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE", str(tmp_path / "none"))
    assert files() == files("--prune") == {}
    assert not (tmp_path / "none").exists()


def test_nothing_is_pruned_where_locks_do_not_work(cache, monkeypatch):
    def refuse(*arguments):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    cached_array("counts", lambda: np.arange(3))
    result = CliRunner().invoke(main, ["cache", "--prune", "--unused-days", "0"])
    assert (result.exit_code, files()) == (1, {"array": 1})
    assert "cannot be read, locked or changed" in result.stderr


def test_the_leases_of_ended_programs_do_not_pile_up(cache):
    (cache / "leases").mkdir()
    for number in range(3):
        (cache / "leases" / f"{number:032}").touch()
    al.synthetic_corpus()
    assert len(list((cache / "leases").iterdir())) == 1


def test_a_shared_copy_stays_and_is_not_counted_as_freed(tmp_path, cache):
    path = write_parquet(tmp_path)
    al.open(path)
    for lock in cache.glob("index/*"):
        os.utime(lock, (0, 0))
    al.open(path, on_error="drop")
    before = contents(cache)
    kept, pruned = cache_command("--prune", "--json")["sources"]
    (gone,) = [name for name in before.keys() - contents(cache).keys() if name.endswith(".arrow")]
    assert (bool(kept["prune_reason"]), pruned["bytes"]) == (False, len(before[gone]))
    assert files() == {"index": 1, "copy": 1}
