"""Against SeaweedFS, which checks signatures, and which can be killed and started again."""

import os
import sys
import threading

import pytest
import seaweed_server
from buckets import finish_downloads, serving, upload
from exports_together import assert_equal_ones_succeed, assert_one_is_refused
from support import assert_same_batches, varied_corpus

import agnostic_loader as al
from agnostic_loader.loader import fetching
from agnostic_loader.storage import stores
from agnostic_loader.storage.remote import direct

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    if sys.platform != "linux" or not seaweed_server.PROGRAM.exists():
        reason = "SeaweedFS is not installed by `make programs`, or this is not Linux"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with serving(seaweed_server.__file__) as running:
        yield running


def test_a_signed_link_gives_a_range_and_the_objects_version(bucket, tmp_path):
    (tmp_path / "a é+[1].tar").write_bytes(bytes(range(200)))
    url = upload(tmp_path, bucket) + "/a é+[1].tar"
    version = stores.version(url)
    assert direct.get(url, 5, 9) == (bytes([5, 6, 7, 8]), version)
    assert direct.get(url, 198, 999) == (bytes([198, 199]), version)


@pytest.mark.parametrize(
    ("format", "options"), [("tar", {}), ("shards", {"shard_window": 1, "lanes": 2})]
)
def test_a_restart_in_mid_epoch_costs_no_record(
    server, bucket, tmp_path, monkeypatch, format, options
):
    local = al.export(varied_corpus(600, width=128), tmp_path, format=format, shard_megabytes=0.5)
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", "0.008")
    monkeypatch.setenv("AGNOSTIC_LOADER_RETRY_SECONDS", "120")
    monkeypatch.setattr(fetching, "MOST_BYTES", 2**22)
    remote, expected = (
        al.Loader(corpus, al.Buckets(4, frames=1600), on_error="skip", **options)
        for corpus in (al.open(upload(tmp_path, bucket)), local)
    )
    with remote.iterate(1) as batches:
        found = [next(batches) for _ in range(20)]
        server.ask(kill=True)
        (starting := threading.Timer(2, server.ask, kwargs={"start": True})).start()
        waited = batches.seconds_waited
        found += batches
        starting.join()
    finish_downloads()
    assert_same_batches(found, expected)
    assert batches.skipped == 0 and batches.seconds_waited > waited + 1


def test_exports_that_start_together(bucket):
    assert_one_is_refused(f"{bucket}/different", "tar", "transform")
    assert_equal_ones_succeed(f"{bucket}/equal", "tar")
