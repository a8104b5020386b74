import pickle
import subprocess
import threading

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import (
    ROOT,
    environment,
    jax,
    noise,
    optional,
    python_command,
    run_ranks,
    to_torch,
    torch,
    varied_corpus,
)

import agnostic_loader as al
from agnostic_loader.jobs import column_writer

pytestmark = pytest.mark.filterwarnings("ignore:.*rows will be filler")
POLICY = al.Buckets(3, frames=1200)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(column_writer, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(column_writer, "_PART_BYTES", 500)


def score(writer, loader, batch):
    first = batch["features"][:, 0, 0]
    writer.write(loader.ids(batch), first=first, said=[f"{n:.3f}" for n in first.tolist()])


def assert_complete(folder, corpus):
    assert sorted(parquet.read_table(folder)["id"].to_pylist()) == sorted(corpus.ids)
    scored = corpus.with_columns(folder)
    expected = [record["features"][0, 0] for record in corpus]
    np.testing.assert_array_equal(scored.column("first"), expected)
    assert scored.column("said") == [f"{n:.3f}" for n in expected]
    assert scored.schema.fields.keys() == corpus.schema.fields.keys()


@pytest.mark.parametrize("seed", range(12))
def test_ranks_that_start_stop_and_restart_at_any_time_miss_nothing(seed, tmp_path):
    rng, corpus, world = np.random.default_rng(seed), varied_corpus(90, 2), 2 + seed % 3
    policy, running, done = [POLICY, al.Batches(7)][seed % 2], {}, set()
    while len(done) < world:
        rank = int(rng.choice(sorted(set(range(world)) - done)))
        if rank not in running or rng.random() < 0.15:  # A killed writer is never closed.
            writer = al.ColumnWriter(tmp_path)
            loader = al.Loader(writer.remaining(corpus), policy, shuffle=False, workers=0)
            running[rank] = writer, (own := loader.shard(rank, world)), iter(own)
        writer, loader, batches = running[rank]
        if (batch := next(batches, None)) is None:
            writer.close()
            done.add(rank)
            continue
        score(writer, loader, batch)
        if policy is POLICY:
            assert {n: (v.shape, v.dtype) for n, v in batch.items()} in loader.shapes
            assert batch["features"][..., 0].size <= 1200 / world + batch["features"].shape[1]
    assert_complete(tmp_path, corpus)


def test_a_finished_job_runs_again_with_nothing_to_do(tmp_path):
    corpus = al.synthetic_corpus()[:9]
    for steps in 3, 0:
        with al.ColumnWriter(tmp_path / "new") as writer:
            left = writer.remaining(corpus).map(al.Resample(8000), al.Fbank(), al.Cmvn())
            loader = al.Loader(left, al.Batches(4), shuffle=False)
            assert loader.steps() == loader.describe().figures["steps"] == steps
            assert len([score(writer, loader, batch) for batch in loader]) == steps
    assert not list(al.Loader(left, al.Buckets(8, seconds=600)).shard(1, 2))
    assert not list(to_torch(loader))


def test_two_writers_of_the_same_records_leave_each_once(tmp_path):
    corpus = varied_corpus(40, 2)
    loader, writers = al.Loader(corpus, POLICY), [al.ColumnWriter(tmp_path) for _ in range(2)]
    for batch in loader:
        for writer in writers:
            score(writer, loader, batch)
    assert len(corpus.with_columns(tmp_path)) == 40
    with pytest.warns(UserWarning, match="40 record.* had a result"):
        writers[1].close()
    writers[0].close()
    assert_complete(tmp_path, corpus)


def test_filler_between_rows_is_left_out_of_any_kind_of_array(tmp_path):
    def spoil(record):
        if record["id"] == "u001":
            raise al.DataError("it is bad.")
        return record

    corpus = varied_corpus(3, 2)
    loader = al.Loader(corpus.map(spoil), al.Batches(3), shuffle=False, on_error="skip")
    with al.ColumnWriter(tmp_path) as writer:
        writer.write(
            loader.ids(loader.batch(0)),
            a=torch.tensor([1, 2, 3], dtype=torch.bfloat16, requires_grad=True),
            b=jax.numpy.arange(6).reshape(3, 2),
            c=[["x"], [], ["y", "z"]],
            d=[True, False],
        )
    record = corpus.with_columns(tmp_path, missing="drop")[1]
    np.testing.assert_equal(
        [record[n] for n in ("id", *"abcd")], ["u002", 3, [4, 5], ["y", "z"], False]
    )


@pytest.mark.parametrize("reader", ["pandas", "polars", "duckdb"])
def test_other_programs_read_parts_whose_first_values_had_another_type(reader, tmp_path):
    ids = [f"record {n:0100}" for n in range(12)]
    with al.ColumnWriter(tmp_path) as writer:
        writer.write(ids[:6], score=[0] * 6, said=[None] * 6)
        writer.write(ids[6:], score=[0.5] * 6, said=["ü"] * 6)
    assert len(list(tmp_path.iterdir())) == 2
    if reader == "duckdb":
        table = optional(reader).connect().read_parquet(f"{tmp_path}/*.parquet").df()
    else:
        table = optional(reader).read_parquet(tmp_path)
    assert list(table["score"]) == [0] * 6 + [0.5] * 6 and list(table["said"])[-1] == "ü"


def test_mistakes_are_refused_and_lose_nothing(tmp_path):
    with al.ColumnWriter(tmp_path / "s") as writer:
        writer.write(["a"], score=[1])
        for ids, columns, cause in [
            (["b"], {"score": [1, 2]}, "2 values, but there are 1 ids"),
            (["b"], {"other": [1]}, "another folder"),
            (["b"], {"score": ["high"]}, "two types"),
            (["b"], {"score": "x"}, "single value"),
            ("b", {"score": [1]}, "list of ids"),
            ([3], {"score": [1]}, "list of ids"),
        ]:
            with pytest.raises(al.LoaderError, match=cause):
                writer.write(ids, **columns)
    assert parquet.read_table(tmp_path / "s").to_pylist() == [{"id": "a", "score": 1}]
    parquet.write_table(pa.table({"id": ["a"]}), tmp_path / "mine.parquet")
    with pytest.raises(al.UsageError, match="not from a ColumnWriter"):
        al.ColumnWriter(tmp_path)
    with pytest.raises(al.UsageError, match="Buckets or Batches"):
        al.Loader(writer.remaining(varied_corpus(9)), al.Packed(2, frames=400)).shard(0, 2)


def test_a_kill_loses_only_the_last_second(tmp_path):
    code = """
        import sys, time, agnostic_loader as al
        writer = al.ColumnWriter(sys.argv[1])
        for n in range(1000):
            writer.write([str(n)], number=[n])
            print(n, flush=True)
            time.sleep(0.05)
    """
    command = python_command(tmp_path, code, tmp_path / "s")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment()) as victim:
        assert "50\n" in victim.stdout
        victim.kill()
    numbers = parquet.read_table(tmp_path / "s")["number"].to_pylist()
    assert numbers == list(range(len(numbers))) and len(numbers) >= 30


@pytest.mark.slow
def test_to_torch_divides_by_id_when_one_rank_starts_after_the_other_has_ended(tmp_path):
    pytest.importorskip("torch")
    code = """
        import sys, torch.distributed as group, agnostic_loader as al
        from agnostic_loader.adapters.torch import to_torch
        from support import varied_corpus
        rank = int(sys.argv[1])
        group.init_process_group("gloo", f"file://{sys.argv[2]}/meet", rank=rank, world_size=2)
        for turn in range(2):
            with al.ColumnWriter(sys.argv[2] + "/s") as writer:
                left = writer.remaining(varied_corpus(50, 2))
                loader = al.Loader(left, al.Buckets(3, frames=1200), shuffle=False)
                for batch in to_torch(loader) if turn == rank else ():
                    first = batch["features"][:, 0, 0]
                    writer.write(loader.ids(batch), first=first, said=[f"{n:.3f}" for n in first])
            group.barrier()
    """
    commands = [python_command(tmp_path, code, rank, tmp_path) for rank in range(2)]
    run_ranks(commands, [environment(GLOO_SOCKET_IFNAME="lo")] * 2)
    assert_complete(tmp_path / "s", varied_corpus(50, 2))


def equally_long():
    return al.from_records(
        [{"audio": noise(16000, seed), "sample_rate": 16000} for seed in range(12)]
    )


CUTS = {
    "size": lambda corpus, n: corpus.chunk(4000 * (1 + n)),
    "hop": lambda corpus, n: corpus.chunk(4000, hop=4000 - 1000 * n),
    "segments": lambda corpus, n: corpus[:1].segment({"0": [(0, 0.2), (0.3, 0.5), (0.6, 0.8)][n:]}),
    "after Speed": lambda corpus, n: corpus.map(al.Speed(1.1)).chunk(4000, hop=4000 - 1000 * n),
    "in a concat": lambda corpus, n: al.concat([corpus[:2], CUTS["hop"](corpus[2:], n)]),
    "merge": lambda corpus, n: corpus.merge(3, seed=n),
    "merge of chunks": lambda corpus, n: CUTS["hop"](corpus, n).merge(0.5),
    "chunks of a merge": lambda corpus, n: CUTS["merge"](corpus, n).chunk(8000),
}


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("cut", CUTS)
def test_results_for_pieces_are_refused_after_another_cut(tmp_path, cut, as_list):
    first, other = (CUTS[cut](equally_long(), n) for n in range(2))
    with al.ColumnWriter(tmp_path) as writer:
        left = writer.remaining(first) if as_list else first
        loader = al.Loader(left.map(al.Speed(0.9, 1.1), al.Fbank()), al.Batches(8))
        for batch in loader:
            ids = loader.ids(batch)
            writer.write(list(ids) if as_list else ids, name=list(ids))
    for same in first, first[::-2].map(al.Crop(2000), al.Fbank()):
        assert not len(writer.remaining(same))
        assert same.with_columns(tmp_path).column("name") == same.ids
    assert {*first.with_columns(tmp_path)[0]} == {*first[0], "name"}
    for use in writer.remaining, lambda corpus: corpus.with_columns(tmp_path, missing="drop"):
        for moved in other, other.map(al.Speed(1.1)):
            with pytest.raises(al.DataError, match="cut differently"):
                use(moved)


def test_results_for_pieces_fit_the_saved_and_the_exported_ones(tmp_path):
    speech = al.open(ROOT / "agnostic_loader/sources/synthetic_speech/manifest.csv")[:4]
    with al.ColumnWriter(heard := tmp_path / "heard") as writer:
        writer.write(ids := list(writer.remaining(speech.chunk(4000)).ids), name=ids)
    for hop in 4000, 3000:
        (pieces := speech.chunk(4000, hop=hop)).save(path := tmp_path / f"{hop}.parquet")
        for kept in al.open(path), al.export(pieces.map(al.Fbank()), tmp_path / str(hop)):
            if hop == 4000:
                assert kept.with_columns(heard).column("name") == ids
                continue
            with pytest.raises(al.DataError, match="cut differently"):
                kept.with_columns(heard, missing="drop")
    assert len(speech.chunk(4000).with_columns(tmp_path / "4000.parquet")) == len(ids)
    with pytest.raises(al.DataError, match="cut differently"):
        speech.chunk(4000).with_columns(tmp_path / "3000.parquet", missing="drop")


def test_a_batchs_ids_are_pickled_as_a_plain_list():
    loader = al.Loader(al.synthetic_corpus(), al.Batches(2), shuffle=False)
    copy = pickle.loads(pickle.dumps(loader.ids(loader.batch(0))))
    assert (type(copy), copy) == (list, ["m1-00", "m1-01"])


def test_results_are_saved_while_no_more_come(tmp_path):
    with al.ColumnWriter(tmp_path) as writer:
        for name in "abc":
            writer.write([name], score=[1])
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.join(30)
        assert parquet.read_table(tmp_path)["id"].to_pylist() == list("abc")
