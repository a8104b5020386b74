import base64
import gzip
import io
import itertools
import json
import pickle
import signal
import subprocess
import tarfile
import time
import traceback
import types

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest
import soundfile
import web
from support import (
    assert_same_batches,
    contents,
    matrices,
    noise,
    python_command,
    varied_corpus,
    write_ark,
)

import agnostic_loader as al
from agnostic_loader.errors import redaction
from agnostic_loader.storage import retries

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")

SECRET = "t0p/s3cret"
SIGNED = f"expires=1&signature={SECRET}"


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("AGNOSTIC_LOADER_RETRY_SECONDS", "0.2")
    with web.Site() as running:
        yield running


def manifest(folder, *urls, field="features"):
    rows = (json.dumps({"id": f"u{n}", field: url}) + "\n" for n, url in enumerate(urls))
    (folder / "list.jsonl").write_text("".join(rows))
    return folder / "list.jsonl"


def wav(samples):
    soundfile.write(stored := io.BytesIO(), samples, 16000, format="WAV")
    return stored.getvalue()


def tar(samples, mode="w"):
    with tarfile.open(fileobj=(stored := io.BytesIO()), mode=mode) as archive:
        member = tarfile.TarInfo("a.wav")
        member.size = len(wav(samples))
        archive.addfile(member, io.BytesIO(wav(samples)))
    return stored.getvalue()


@pytest.mark.parametrize("fault", ["cut", "hang up", 429, 500, 503])
def test_a_passing_fault_is_tried_again(site, tmp_path, fault):
    site.files["/a.npy"], site.faults["/a.npy"] = web.npy(7, 1000), [fault] * 3
    assert (al.open(manifest(tmp_path, f"{site.url}/a.npy"))[0]["features"] == 7).all()
    assert site.downloads("/a.npy") == 4


def test_waits_grow_and_add_up_to_the_limit(site, monkeypatch):
    monkeypatch.setenv("AGNOSTIC_LOADER_RETRY_SECONDS", "300")
    waits, site.outage = [], 503
    # Not time.sleep itself, which the thread that looks for stalls calls too.
    monkeypatch.setattr(retries, "time", types.SimpleNamespace(sleep=waits.append))
    with pytest.raises(al.LoaderError, match=r"status 503.*tried \d+ times"):
        al.open(f"{site.url}/train.jsonl")
    assert sum(waits) == pytest.approx(300)
    assert waits[0] < 1 and max(waits) <= 36
    assert all(later > 1.3 * wait for wait, later in itertools.pairwise(waits[:7]))


@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 503])
def test_only_a_404_means_that_a_file_does_not_exist(site, status):
    site.outage = status
    with pytest.raises(al.LoaderError) as raised:
        al.open(f"{site.url}/train.jsonl")
    message = str(raised.value)
    assert (
        ("does not exist" in message) == isinstance(raised.value, al.DataError) == (status == 404)
    )
    assert status == 404 or f"status {status}" in message
    assert ("was tried" in message) == (status > 404)


def test_an_outage_is_neither_dropped_nor_skipped_nor_remembered(site, tmp_path):
    site.files = {f"/{n}.npy": web.npy(n) for n in range(6)}
    path = manifest(tmp_path, *(site.url + name for name in site.files), f"{site.url}/gone.npy")
    site.faults["/4.npy"] = [503] * 99
    with pytest.raises(al.LoaderError, match="4.npy.*503"):
        al.open(path, on_error="drop")
    site.faults.clear()
    assert len(al.open(path, on_error="drop")) == 6

    (tmp_path / "stated.csv").write_text(f"path,frames\n{site.url}/0.npy,5\n{site.url}/new.npy,5\n")
    loader = al.Loader(al.open(tmp_path / "stated.csv"), al.Batches(2), on_error="skip")
    site.files["/new.npy"], site.outage = web.npy(1), 503
    with pytest.raises(al.LoaderError, match="503"):
        list(loader)
    site.outage = None
    assert loader.batch(0)["valid"].all()


def test_a_change_that_only_last_modified_shows_is_fetched(site, tmp_path):
    path = manifest(tmp_path, f"{site.url}/a.npy")
    for day in (1, 2):
        site.files["/a.npy"], site.modified = web.npy(day), f"0{day} Jan 2024 00:00:00 GMT"
        assert al.open(path)[0]["features"][0, 0] == day


def test_a_urls_kind_comes_from_its_path(site, tmp_path):
    samples, site.query = noise(900), "a=[1]*/b.csv"
    audio = {"audio": [{"bytes": wav(samples), "path": "a.wav"}]}
    pyarrow.parquet.write_table(pa.table(audio), table := io.BytesIO())
    listed = json.dumps({"audio": f"{site.url}/a.wav?{site.query}"}).encode()
    site.files = {
        "/a.tar": tar(samples),
        "/a.tgz": tar(samples, "w:gz"),
        "/a.parquet": table.getvalue(),
        "/a.jsonl.gz": gzip.compress(listed),
    }
    for name in list(site.files):
        site.files["/a.wav"] = wav(samples)
        np.testing.assert_array_equal(
            al.open(f"{site.url}{name}?{site.query}")[0]["audio"], samples
        )

    arrays = matrices([7])
    write_ark(tmp_path / "f", arrays)
    site.files["/f.ark.gz"] = gzip.compress((tmp_path / "f.ark").read_bytes())
    site.files["/f.scp"] = f"u000 {site.url}/f.ark.gz?{site.query}:5\n".encode()
    for name in ("/f.scp", "/f.ark.gz"):
        found = al.open(f"{site.url}{name}?{site.query}")[0]["features"]
        np.testing.assert_array_equal(found, arrays["u000"])


def test_a_folders_signature_is_used_for_the_files_in_it(site, tmp_path):
    local, site.query = al.export(varied_corpus(9), tmp_path / "e"), SIGNED
    site.files = {f"/e/{name}": data for name, data in contents(tmp_path / "e").items()}
    site.files["/a.npy"] = web.npy(3)
    remote = al.open(f"{site.url}/e/?{SIGNED}")
    assert_same_batches(al.Loader(remote, al.Batches(4)), al.Loader(local, al.Batches(4)))
    corpus = al.open(manifest(tmp_path, "a.npy"), root=f"{site.url}?{SIGNED}")
    assert corpus[0]["features"][0, 0] == 3


def test_no_error_holds_a_secret(site, tmp_path, caplog):
    site.query, site.files["/damaged.wav"] = SIGNED, b"not audio" * 20
    site.files["/busy.wav"], site.faults["/busy.wav"] = wav(noise(99)), [503] * 999
    urls = [f"{site.url}/{name}.wav?{SIGNED}" for name in ("absent", "damaged", "busy")]
    urls.append(site.url.replace("//", "//me:s3cret@") + "/forbidden.wav")
    for url in urls:
        (path := tmp_path / "no-ids.csv").write_text(f"path,text\n{url},a\n")
        with pytest.raises(al.LoaderError, match=r"/[a-z]+\.wav") as raised:
            al.open(path)
        assert "s3cret" not in "".join(traceback.format_exception(raised.value))
    with pytest.warns(UserWarning, match="dropped") as warned:
        corpus = al.open(manifest(tmp_path, urls[1], field="audio"), on_error="drop")
    assert "s3cret" not in f"{warned[0].message} {corpus.dropped}"


def cached_text(cache):
    return b"".join(name.encode() + data for name, data in contents(cache).items())


def test_a_secret_in_an_argument_is_not_cached_but_its_index_is(site, cache):
    site.query, site.files["/a.tar"] = SIGNED, tar(samples := noise(900))
    url = site.url.replace("//", "//me:pa55word@") + f"/a.tar?{SIGNED}"
    al.open(url)
    assert site.requests[-1][3] == "Basic " + base64.b64encode(b"me:pa55word").decode()
    for copy in (cache / "downloads").iterdir():
        copy.unlink()
    corpus = al.open(url)
    assert site.downloads("/a.tar") == 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(corpus))[0]["audio"], samples)
    with al.Loader(corpus, al.Batches(1)).iterate(1) as batches:
        kept = cached_text(cache) + json.dumps(batches.get_state()).encode()
    assert b"127.0.0.1" in kept and b"s3cret" not in kept and b"pa55word" not in kept


@pytest.mark.parametrize(("query", "is_cached"), [(SIGNED, False), ("download=true", True)])
def test_a_manifest_of_signed_urls_is_not_cached(site, cache, tmp_path, query, is_cached):
    site.query, site.files["/a.npy"] = query, web.npy(2)
    assert al.open(manifest(tmp_path, f"{site.url}/a.npy?{query}"))[0]["features"][0, 0] == 2
    assert b"s3cret" not in cached_text(cache)
    assert any(cache.glob("index/*.arrow")) == is_cached


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("sftp://me:p@ss@host:22/a.wav", "sftp://me:***@host:22/a.wav"),
        ("https://h/a?X-Amz-Expires=60&X-Amz-Signature=ab", "https://h/a?X-Amz-Expires=60&X-Amz-Signature=***"),
        ("https://h/a?sv=2024&sig=a%2Fb%3D&sp=r", "https://h/a?sv=2024&sig=***&sp=r"),
        ("https://h/a?t=eyJhbGciOi.eyJzdWIiOi.SflKxw", "https://h/a?t=***"),
        ("https://h/a?0123456789abcdef", "https://h/a?***"),
        ("https://h:8080/a@b?id=12&download=true", None),
        ("abfs://container@account/a.wav", None),
        ("s3://bucket/why?_a_very_long_name_indeed.wav", None),
    ],
)  # fmt: skip
def test_what_counts_as_a_secret(url, shown):
    for sentence in ("{}", "({}): no.", "'{}', then", "It is {}."):
        assert redaction.redacted(sentence.format(url)) == sentence.format(shown or url)
    assert pc.match_substring_regex(url, redaction.ANY_SECRET).as_py() == bool(shown)


def test_only_shards_that_are_lost_are_dropped(site, tmp_path):
    local = al.export(varied_corpus(40), tmp_path, shard_megabytes=0.1)
    site.files = {f"/out/{name}": content for name, content in contents(tmp_path).items()}
    assert list(al.from_shards(f"{site.url}/out", on_error="drop").ids) == list(local.ids)
    files = local.schema.record_files
    del site.files[f"/out/{files.paths[1].rpartition('/')[2]}"]
    kept = al.from_shards(f"{site.url}/out", on_error="drop")
    assert list(kept.ids) == list(local.ids[files.codes != 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "work",
    [
        "al.open(sys.argv[1])",
        "al.compute_stats(al.open(sys.argv[2]))",
        "list(al.Loader(al.open(sys.argv[2]), al.Batches(9), workers=4))",
        "kept = iter(al.Loader(al.open(sys.argv[2]), al.Batches(9), shuffle=False)); next(kept); "
        "time.sleep(99)",
    ],
)
def test_ctrl_c_ends_a_program_whose_store_never_answers(site, tmp_path, work):
    site.files = {f"/{n}.npy": web.npy(n) for n in range(300)}
    site.faults.update({path: ["stall"] * 9 for path in list(site.files)[9:]})
    rows = "".join(f"{site.url}{path},5\n" for path in site.files)
    (tmp_path / "stated.csv").write_text("features,frames\n" + rows)
    code = f"""
        import signal, sys, time
        import agnostic_loader as al
        signal.signal(signal.SIGINT, signal.default_int_handler)
        {work}
    """
    scanned = manifest(tmp_path, *(site.url + path for path in site.files))
    command = python_command(tmp_path, code, scanned, tmp_path / "stated.csv")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert site.has_stalled.wait(60)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            # A request gives up by itself only after a minute of silence.
            assert process.communicate(timeout=40)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()
