"""Archives in a bucket that do not fit the cache, and lanes that each fetch their own."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import web
import webdataset
from buckets import finish_downloads, fsspec, upload
from click.testing import CliRunner
from clips import put_tar
from support import (
    assert_same_batches,
    contents,
    cuts_a_few_samples,
    matrices,
    noise,
    varied_corpus,
    write_ark,
    write_wav,
)

import agnostic_loader as al
from agnostic_loader.basics.cancellation import Cancelled
from agnostic_loader.cli.main import main
from agnostic_loader.index import stored_field
from agnostic_loader.loader import fetching
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.remote import direct, pieces


@pytest.fixture
def small_cache(monkeypatch):
    """It holds an index or an scp file, and none of the archives here."""
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", "0.00006")


@pytest.fixture(params=["direct", "library"])
def route(request, monkeypatch):
    if request.param == "library":
        monkeypatch.setattr(direct, "get", lambda *_: None)


@pytest.fixture
def late(monkeypatch):
    """The files of which some range was asked for only when it was read."""
    urls = []
    monkeypatch.setattr(stored_field, "fetched", lambda w: urls.extend(w) or pieces.fetched(w))
    return urls


def epoch(corpus, rank=(0, 1), size=8, **options):
    return list(al.Loader(corpus, al.Batches(size), **options).shard(*rank).iterate(1))


def size_of(folder, pattern):
    return sum(path.stat().st_size for path in folder.glob(pattern))


def write_tars(folder, kind, count=12, seed=0):
    with webdataset.ShardWriter(f"{folder}/t-%02d.tar", maxcount=6, verbose=0) as writer:
        for n in range(count):
            if kind == "npy":
                content = matrices([400 + n], 40, seed + n)["u000"].astype("f2")
            else:
                write_wav(folder / f"x.{kind}", noise(32_000 + n, seed + n))
                content = (folder / f"x.{kind}").read_bytes()
            writer.write({"__key__": f"k{n}", kind: content, "txt": f"text {n}"})
    (folder / f"x.{kind}").unlink(missing_ok=True)


def ark_pair(bucket, folder, arrays, encoding="FM"):
    local = al.open(write_ark(folder / "feats", arrays, encoding))
    upload(folder, bucket)
    return al.open(f"{bucket}/feats.scp", rewrite={str(folder): bucket}), local


def test_four_ranks_fetch_each_byte_of_an_export_once(
    server, bucket, tmp_path, cache, small_cache, late
):
    local = al.export(varied_corpus(96, width=256), tmp_path, format="tar", shard_megabytes=2)
    corpus = al.open(upload(tmp_path, bucket))
    copies = set((cache / "downloads").iterdir())
    server.reset(delay=0.05)
    for rank in range(4):
        assert_same_batches(epoch(corpus, (rank, 4)), epoch(local, (rank, 4)))
    counts, size = server.reset(), size_of(tmp_path, "*.tar")
    assert 0.95 * size <= counts["bytes"] <= size
    assert counts["requests"] < 96  # Some neighbours are joined, and nothing else is asked.
    assert counts["most_at_once"] > 1 and not late
    assert set((cache / "downloads").iterdir()) == copies


def test_an_endless_run_foresees_its_ranges(server, bucket, tmp_path, small_cache, late):
    local = al.export(varied_corpus(96, width=64), tmp_path, format="tar", shard_megabytes=0.3)
    remote = al.open(upload(tmp_path, bucket))
    options = {"endless": True, "steps_per_epoch": 20, "shard_window": 2}
    found, expected = (
        al.Loader(each.map(al.Crop(30)), al.Batches(8), **options).shard(1, 2).iterate(2)
        for each in (remote, local)
    )
    assert_same_batches(found, expected)
    assert not late


def test_an_endless_run_fetches_a_whole_shard_about_once_a_pass(
    server, bucket, tmp_path, monkeypatch
):
    local = al.export(varied_corpus(1200), tmp_path, shard_megabytes=0.2)
    size = sum(path.stat().st_size for path in tmp_path.glob("shard*"))
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", str(size / 3e9))
    remote = al.open(upload(tmp_path, bucket))
    server.reset()
    options = {"endless": True, "steps_per_epoch": 300, "shard_window": 3}
    found, expected = (al.Loader(c, al.Batches(8), **options).iterate(1) for c in (remote, local))
    assert_same_batches(found, expected)
    finish_downloads()
    assert 1.5 * size < server.reset()["bytes"] < 2.4 * size


def test_neighbours_come_in_few_requests(server, bucket, tmp_path, small_cache):
    local = al.export(varied_corpus(256), tmp_path, format="tar")
    corpus = al.open(upload(tmp_path, bucket))
    server.reset()
    assert_same_batches(epoch(corpus, shuffle=False), epoch(local, shuffle=False))
    assert server.reset()["requests"] <= 6


def test_what_fits_the_cache_is_fetched_whole_and_kept(server, bucket, tmp_path):
    al.export(varied_corpus(40), tmp_path, format="tar", shard_megabytes=0.1)
    corpus = al.open(upload(tmp_path, bucket))
    first = epoch(corpus)
    server.reset()
    assert_same_batches(epoch(corpus), first)
    assert server.reset()["bytes"] == 0


@pytest.mark.parametrize("encoding", ["FM", "DM", "CM", "CM2", "CM3", "text"])
def test_kaldi_archives_need_one_request_a_record(server, bucket, tmp_path, small_cache, encoding):
    remote, local = ark_pair(bucket, tmp_path, matrices(range(300, 316), width=40), encoding)
    server.reset()
    assert_same_batches(epoch(remote, (0, 2)), epoch(local, (0, 2)))
    counts = server.reset()
    if encoding != "text":
        assert counts["requests"] <= 8 and counts["bytes"] < 0.55 * size_of(tmp_path, "*.ark")


def test_audio_and_alignments_in_kaldi_archives(server, bucket, tmp_path, small_cache):
    records = [
        {"id": f"u{n}", "audio": noise(32_000 + n, n), "sample_rate": 8000} for n in range(8)
    ]
    al.export(al.from_records(records), tmp_path, format="kaldi")
    write_ark(tmp_path / "ali", {f"u{n}": list(range(9000 + n)) for n in range(8)}, "ints")
    upload(tmp_path, bucket)
    for name in ("wav", "ali"):
        scp = (tmp_path / f"{name}.scp").read_text()
        (tmp_path / f"far/{name}.scp").parent.mkdir(exist_ok=True)
        (tmp_path / f"far/{name}.scp").write_text(scp.replace(str(tmp_path), bucket))
    remote, local = (
        al.open(folder / "wav.scp").join("ali", folder / "ali.scp", kind="ints", aligned=False)
        for folder in (tmp_path / "far", tmp_path)
    )
    server.reset()
    assert_same_batches(epoch(remote, (0, 2)), epoch(local, (0, 2)))
    counts = server.reset()
    assert counts["requests"] <= 8 and counts["bytes"] < 0.55 * size_of(tmp_path, "**/*.ark")


@pytest.mark.parametrize("kind", ["flac", "wav", "mp3", "npy"])
@cuts_a_few_samples
def test_plain_tars(server, bucket, tmp_path, monkeypatch, kind):
    write_tars(tmp_path, kind)
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", "0.00001")
    remote, local = (al.open(f"{folder}/*.tar") for folder in (upload(tmp_path, bucket), tmp_path))
    for steps in ([], [al.Crop(300)], [al.Cmvn() if kind == "npy" else al.Fbank(8)]):
        expected = epoch(local.map(*steps), (1, 2), size=4)
        server.reset()
        assert_same_batches(epoch(remote.map(*steps), (1, 2), size=4), expected)
        assert server.reset()["requests"] <= 6 * (1 + (kind == "npy" and steps != []))


def test_crops_of_long_records_fetch_little_else(server, bucket, tmp_path, small_cache):
    remote, local = ark_pair(bucket, tmp_path, matrices([20_000] * 8, width=16))
    server.reset()
    assert_same_batches(*(epoch(each.map(al.Crop(200), al.Cmvn())) for each in (remote, local)))
    counts = server.reset()
    assert counts["requests"] <= 16 and counts["bytes"] < 0.02 * size_of(tmp_path, "*.ark")


def test_chunks_of_long_audio_are_found_by_the_decoder(server, bucket, tmp_path, small_cache):
    write_wav(tmp_path / "in/long.flac", noise(4_000_000))
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        writer.write({"__key__": "a", "flac": (tmp_path / "in/long.flac").read_bytes()})
    remote, local = (
        al.open(f"{folder}/a.tar").chunk(16_000).select([200, 30])
        for folder in (upload(tmp_path, bucket), tmp_path)
    )
    server.reset()
    assert_same_batches(epoch(remote), epoch(local))
    assert server.reset()["bytes"] < 0.3 * size_of(tmp_path, "*.tar")


@pytest.mark.parametrize("fault", [KeyboardInterrupt, Cancelled])
def test_an_interruption_inside_the_decoder_is_no_fault_of_the_record(
    bucket, tmp_path, small_cache, monkeypatch, fault
):
    write_wav(tmp_path / "in/long.wav", noise(2_200_000))
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        writer.write({"__key__": "a", "wav": (tmp_path / "in/long.wav").read_bytes()})
    corpus = al.open(upload(tmp_path, bucket) + "/a.tar").chunk(16_000).select([100])

    def interrupted(ranged, start, count, view=pieces.Ranged.view):
        if start > 2**20:
            raise fault
        return view(ranged, start, count)

    monkeypatch.setattr(pieces.Ranged, "view", interrupted)
    with pytest.raises(fault):
        al.Loader(corpus, al.Batches(1), on_error="skip").batch(0)


def test_joined_archives_that_do_not_fit_together(server, bucket, tmp_path, monkeypatch):
    base, lines = varied_corpus(32), ""
    for part in range(4):
        arrays = {id_: np.full((9, 999), part, "f4") for id_ in base.ids[part::4]}
        lines += write_ark(tmp_path / str(part), arrays).read_text()
    for name, folder in (("near", tmp_path), ("far", upload(tmp_path, bucket))):
        (tmp_path / f"{name}.scp").write_text(lines.replace(str(tmp_path), str(folder)))
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", "0.0004")
    remote, local = (base.join("x", tmp_path / f"{n}.scp", aligned=False) for n in ("far", "near"))
    server.reset()
    assert_same_batches(epoch(remote), epoch(local))
    assert server.reset()["bytes"] < 1.01 * size_of(tmp_path, "*.ark")


@pytest.mark.parametrize("transform", [al.AddNoise, al.Reverb])
def test_sounds_in_a_bucket_are_foreseen(server, bucket, tmp_path, small_cache, late, transform):
    sounds = [{"audio": noise(9000 + n, n), "sample_rate": 8000} for n in range(40)]
    local = al.export(al.from_records(sounds), tmp_path, format="tar")
    remote = al.open(upload(tmp_path, bucket))
    speech = al.from_records([{"audio": noise(900, n), "sample_rate": 8000} for n in range(24)])
    server.reset()
    assert_same_batches(
        *(epoch(speech.map(transform(c, probability=0.5))) for c in (remote, local))
    )
    assert 0 < server.reset()["bytes"] < size_of(tmp_path, "*.tar") / 2 and not late


@pytest.mark.parametrize(
    "compose",
    [
        lambda speech, pool: speech.attach("p", pool, probability=0.5),
        lambda speech, pool: speech.attach("p", pool).map(
            al.Mix("audio", "p_audio", snr=0, sources="s")
        ),
        lambda speech, pool: speech.attach("p", pool).map(
            al.Chain("p_audio", "audio", into="both")
        ),
        lambda speech, pool: speech.map(al.OneOf(al.AddNoise(pool), al.Reverb(pool), al.Gain())),
        lambda speech, pool: pool.merge(4, seed=0)[:8],
    ],
)
def test_partners_in_a_bucket_are_foreseen(server, bucket, tmp_path, small_cache, late, compose):
    pool = [{"audio": noise(9000 + n, n), "sample_rate": 8000} for n in range(40)]
    local = al.export(al.from_records(pool), tmp_path, format="tar")
    remote = al.open(upload(tmp_path, bucket))
    speech = al.from_records([{"audio": noise(900, n), "sample_rate": 8000} for n in range(24)])
    server.reset()
    assert_same_batches(*(epoch(compose(speech, each)) for each in (remote, local)))
    assert 0 < server.reset()["bytes"] < 0.8 * size_of(tmp_path, "*.tar") and not late


def test_stretches_of_long_noises_are_foreseen(server, bucket, tmp_path, small_cache, monkeypatch):
    local = al.open(put_tar(tmp_path / "a.tar", [("a.wav", noise(2_200_000))]))
    remote = al.open(upload(tmp_path, bucket) + "/a.tar")
    speech = al.from_records([{"audio": noise(9000, n), "sample_rate": 16000} for n in range(8)])
    are_ahead, requested = [], pieces.requested

    def noted(*arguments, is_ahead):
        are_ahead.append(is_ahead)
        return requested(*arguments, is_ahead=is_ahead)

    for module in (pieces, fetching):
        monkeypatch.setattr(module, "requested", noted)
    server.reset()
    assert_same_batches(*(epoch(speech.map(al.AddNoise(c)), size=2) for c in (remote, local)))
    assert set(are_ahead) == {True} and server.reset()["bytes"] < size_of(tmp_path, "a.tar") / 4


def test_speech_and_noises_that_fit_the_cache_only_apart(bucket, tmp_path, monkeypatch):
    for name in "ab":
        put_tar(tmp_path / f"{name}.tar", [(f"{n}.wav", noise(9000, n)) for n in range(20)])
    speech, noises = (al.open(f"{upload(tmp_path, bucket)}/{name}.tar") for name in "ab")
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", "0.0006")
    assert "fetched whole" in al.Loader(speech, al.Batches(4)).describe()
    assert "read by ranges" in al.Loader(speech.map(al.AddNoise(noises)), al.Batches(4)).describe()


def test_users_code_runs_once_for_each_record(bucket, tmp_path, small_cache, late):
    local = al.export(varied_corpus(32, width=64), tmp_path, format="tar")
    calls = []

    def pipeline(corpus):
        def doubled(record):
            calls.append(record["id"])
            return record | {"features": 2 * record["features"]}

        tokens = al.Tokenize(lambda text: calls.append(text) or [len(text)])
        parts = [corpus[:16].map(doubled), corpus[16:].map(al.Cmvn(), doubled)]
        return al.Loader(al.concat(parts).map(al.Crop(9), tokens), al.Batches(4), workers=1)

    expected, remote = list(pipeline(local)), pipeline(al.open(upload(tmp_path, bucket)))
    calls.clear()
    assert_same_batches(remote, expected)
    assert len(calls) == len(set(calls)) == 64
    assert not late


def test_reading_ahead_stops_at_its_limit_and_when_closed(
    server, bucket, tmp_path, small_cache, monkeypatch
):
    al.export(varied_corpus(400, width=64), tmp_path, format="tar")
    monkeypatch.setattr(fetching, "MOST_BYTES", 10**6)
    loader = al.Loader(al.open(upload(tmp_path, bucket)), al.Batches(2), workers=0)
    server.reset()
    with loader.iterate(1) as batches:
        next(batches)
        wait_for_requests()
        assert 0.7e6 < server.reset()["bytes"] < 1.2e6
    monkeypatch.setattr(fetching, "MOST_BYTES", 10**9)
    monkeypatch.setattr(pieces, "_threads", pieces._Threads())
    monkeypatch.setattr(pieces, "MOST_REQUESTS", 1)
    server.reset(delay=0.1)
    with loader.iterate(1) as batches:
        next(batches)
    wait_for_requests()
    assert server.reset()["requests"] < 50


def wait_for_requests():
    while pieces._threads._unfinished:
        time.sleep(0.01)


def test_a_resumed_run_and_every_kind_of_worker(server, bucket, tmp_path, small_cache, route):
    local = al.export(varied_corpus(24, width=64), tmp_path, format="tar", shard_megabytes=0.2)
    corpus, expected = al.open(upload(tmp_path, bucket)), al.Loader(local, al.Batches(4))
    state = expected.iterate(3).get_state() | {"epoch": 1, "step": 4}
    for options in ({"workers": 0}, {"workers": 3, "filler": "drop"}):
        loader = al.Loader(corpus, al.Batches(4), **options)
        assert_same_batches(loader.iterate(3, state), expected.iterate(3, state))
    assert_same_batches(
        [loader.batch(2), *loader.warmup()], [expected.batch(2), *expected.warmup()]
    )
    np.testing.assert_array_equal(corpus[5]["features"], local[5]["features"])


@pytest.mark.slow
def test_worker_processes_get_the_bytes_from_their_parent(server, bucket, tmp_path, small_cache):
    local = al.export(varied_corpus(24, width=64), tmp_path, format="tar")
    corpus = al.open(upload(tmp_path, bucket))
    server.reset()
    assert_same_batches(epoch(corpus, workers=1, processes=True), epoch(local))
    assert server.reset()["bytes"] <= size_of(tmp_path, "*.tar")


def test_passing_faults_cost_no_record(server, bucket, tmp_path, small_cache, route):
    local = al.export(varied_corpus(24, width=64), tmp_path, format="tar")
    corpus = al.open(upload(tmp_path, bucket))
    server.reset(failures=3)
    assert_same_batches(epoch(corpus, on_error="skip"), epoch(local))
    assert server.reset()["failed"] == 3


def test_a_missing_tar_can_be_skipped(bucket, tmp_path, small_cache, route):
    al.export(varied_corpus(24, width=64), tmp_path, format="tar", shard_megabytes=0.2)
    corpus, lost = al.open(upload(tmp_path, bucket)), sorted(tmp_path.glob("*.tar"))[1]
    fsspec.filesystem("s3").rm_file(f"{bucket}/{lost.name}")
    with pytest.raises(al.DataError, match=f"record 'u0.*{lost.name} does not exist"):
        epoch(corpus)
    lost.unlink()
    options = {"on_error": "skip", "max_skipped": 24}
    assert_same_batches(epoch(corpus, **options), epoch(al.open(tmp_path), **options))


@pytest.mark.parametrize("source", ["export", "tars", "ark"])
@pytest.mark.parametrize("gigabytes", ["0.00006", "1"], ids=["ranges", "whole"])
def test_an_object_that_changes_under_a_run_is_an_error(
    bucket, tmp_path, monkeypatch, route, source, gigabytes
):
    """The new one has records of the same sizes in the same places."""

    def write(seed):
        (folder := tmp_path / str(seed)).mkdir()
        arrays = matrices([300] * 12, 40, seed)
        if source == "export":
            corpus = al.from_records([{"features": values} for values in arrays.values()])
            al.export(corpus, folder, format="tar")
        elif source == "tars":
            write_tars(folder, "npy", seed=seed)
        else:
            write_ark(folder / "feats", arrays)
        return folder

    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", gigabytes)
    monkeypatch.setattr(downloads, "_SECONDS_A_VERSION_IS_TRUSTED", 0)
    path = upload(old := write(0), bucket) + {"tars": "/*.tar", "ark": "/feats.scp"}.get(source, "")
    options = {"rewrite": {str(old): bucket}} if source == "ark" else {}
    loader = al.Loader(al.open(path, **options), al.Batches(4), on_error="skip")
    list(loader.iterate(1))
    for name, content in contents(write(99)).items():
        if name.endswith((".tar", ".ark")):
            fsspec.filesystem("s3").pipe(f"{bucket}/{name}", content)
    with pytest.raises(al.LoaderError, match="has changed since this corpus was opened") as raised:
        list(loader.iterate(range(1, 2)))
    assert not isinstance(raised.value, al.DataError)


@pytest.mark.parametrize("gigabytes", ["0.00006", "1"], ids=["ranges", "whole"])
def test_a_tar_that_changes_before_it_is_first_read(
    bucket, tmp_path, cache, monkeypatch, gigabytes
):
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", gigabytes)
    write_tars(tmp_path, "npy")
    corpus = al.open(upload(tmp_path, bucket) + "/*.tar")
    for copy in cache.glob("downloads/*"):
        copy.unlink()
    write_tars(tmp_path, "npy", seed=99)
    upload(tmp_path, bucket)
    time.sleep(downloads._SECONDS_OF_A_FRESH_LOOK)
    with pytest.raises(al.LoaderError, match="has changed since this corpus was opened"):
        epoch(corpus)


def test_a_large_object_is_downloaded_in_parts_of_one_version(server, bucket, tmp_path):
    content = np.random.default_rng(0).bytes(2**24 + 2**22 + 5)
    fsspec.filesystem("s3").pipe(url := f"{bucket}/a", content)
    version, copy = downloads.current_version(url), tmp_path / "copy"
    copy.touch()
    assert not direct.download(url, version._replace(mark="another"), copy)
    server.reset()
    assert direct.download(url, version, copy) and copy.read_bytes() == content
    assert server.reset()["requests"] == 6


def test_a_web_server_without_ranges_is_read_through_the_cache(tmp_path, monkeypatch, route):
    pytest.importorskip("aiohttp")
    local = al.export(varied_corpus(24, width=64), tmp_path, format="tar", shard_megabytes=0.1)
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", "0.0004")
    with web.Site() as site:
        site.files = {f"/a/{name}": content for name, content in contents(tmp_path).items()}
        assert_same_batches(epoch(al.open(f"{site.url}/a")), epoch(local))


def test_a_proxy_is_not_passed_by(monkeypatch):
    pytest.importorskip("fsspec")
    with web.Site() as site:
        monkeypatch.setenv("http_proxy", site.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert direct.get(f"{site.url}/a.tar", 0, 9) is None
        assert not site.requests


@pytest.mark.parametrize("format", ["shards", "tar"])
def test_ranks_with_their_own_caches_fetch_only_their_lanes(
    server, bucket, tmp_path, monkeypatch, format
):
    out = tmp_path / "out"
    local = al.export(varied_corpus(640, width=128), out, format=format, shard_megabytes=0.565)
    sizes = [path.stat().st_size for path in out.glob("shard-*")]
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", str(10.1 * max(sizes) / 1e9))
    options, fetched = {"shard_window": 1, "lanes": 4}, 0
    upload(out, bucket)
    for rank in range(2):
        monkeypatch.setenv("AGNOSTIC_LOADER_CACHE", str(tmp_path / f"cache{rank}"))
        found, expected = (
            al.Loader(corpus, al.Buckets(4, frames=1600), **options).shard(rank, 2)
            for corpus in (al.open(bucket), local)
        )
        server.reset()
        assert_same_batches(found, expected)
        finish_downloads()
        fetched += server.reset()["bytes"]
    assert len(sizes) > 60 and fetched == sum(sizes)


def test_lanes_warn_of_a_cache_that_is_too_small(bucket, tmp_path, monkeypatch):
    al.export(varied_corpus(200, width=64), tmp_path, shard_megabytes=0.15)
    corpus = al.open(upload(tmp_path, bucket))
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", "0.002")
    loader = al.Loader(corpus, al.Batches(8), shard_window=1, lanes=4)
    loader.shard(0, 4).iterate(1)
    with pytest.warns(UserWarning, match="fetched many times.*should hold 20 windows"):
        loader.iterate(1)


def test_a_saved_index_spares_other_hosts_the_download(server, bucket, tmp_path, monkeypatch):
    (folder := tmp_path / "tars").mkdir()
    write_tars(folder, "flac")
    pattern, local = upload(folder, bucket) + "/*.tar", al.open(folder)
    result = CliRunner().invoke(main, ["index", pattern, "--json"], catch_exceptions=False)
    assert json.loads(result.stdout).items() >= {"records": 12, "tars": 2}.items()

    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE", str(tmp_path / "other host"))
    server.reset()
    corpus = al.open(pattern)
    al.from_tar(pattern, save_index=True)
    assert server.reset()["bytes"] < 0.03 * size_of(folder, "*.tar")
    assert (corpus.ids, corpus.column("text")) == (local.ids, local.column("text"))
    assert_same_batches(epoch(corpus), epoch(local))
    assert al.Loader(corpus, al.Batches(2)).iterate(1).get_state() == (
        al.Loader(local, al.Batches(2)).iterate(1).get_state()
    )
    assert al.open(f"{bucket}/*").ids == local.ids
    with pytest.raises(al.UsageError, match="a web address can only be read"):
        al.from_tar(f"{server.endpoint}/a.tar", save_index=True)
    with pytest.warns(UserWarning, match="2 saved index.*other options"):
        al.open(pattern, channel="mean")


def test_a_saved_index_of_an_earlier_tar_is_not_used(bucket, tmp_path, monkeypatch):
    (folder := tmp_path / "tars").mkdir()
    write_tars(folder, "npy")
    with ThreadPoolExecutor(2) as executor:
        al.open(pattern := upload(folder, bucket) + "/*.tar", save_index=True, executor=executor)
    write_tars(folder, "npy", count=9, seed=5)
    upload(folder, bucket)
    with pytest.warns(
        UserWarning, match="t-00.tar.al-index is of an earlier.*agnostic-loader index"
    ):
        assert_same_batches(epoch(al.open(pattern)), epoch(al.open(folder)))
    fsspec.filesystem("s3").pipe(f"{bucket}/t-01.tar.al-index", b"cut")
    al.open(pattern, save_index=True)
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE", str(tmp_path / "other host"))
    assert len(al.open(pattern)) == 9
