"""A direct request that fails is made again through fsspec, in silence. Here that way is closed."""

import numpy as np
import pytest
import web
from clips import put_tar
from support import assert_same_batches, noise

import agnostic_loader as al
from agnostic_loader.storage import stores
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.remote import direct, pieces

pytest.importorskip("aiohttp")


def too_slow(*arguments):
    pytest.fail("the request went through fsspec")


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(direct, "_pauses", {})  # An earlier server may have had the same port.
    with web.Site() as running:
        running.has_ranges = True
        yield running


def test_ranges_are_fetched_directly(site, tmp_path, monkeypatch):
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", "0.0001")
    monkeypatch.setattr(pieces, "_through_library", too_slow)
    path = put_tar(tmp_path / "a.tar", [(f"u{n}.wav", noise(9000, n)) for n in range(12)])
    site.files["/a.tar"] = path.read_bytes()
    corpora = al.open(f"{site.url}/a.tar"), al.open(path)
    assert_same_batches(*(al.Loader(corpus, al.Batches(4), workers=0) for corpus in corpora))
    assert site.downloads("/a.tar") > 3


def test_a_large_object_is_downloaded_directly(site, monkeypatch):
    monkeypatch.setattr(direct, "_S3", ("http://",))
    monkeypatch.setattr(stores, "as_stored", too_slow)  # It makes the options of fsspec's download.
    site.files["/a"] = content = np.random.default_rng(0).bytes(2**22 + 5)
    descriptor, _ = downloads.open_copy(f"{site.url}/a")
    with open(descriptor, "rb") as copy:
        assert copy.read() == content
    assert site.downloads("/a") == 2
