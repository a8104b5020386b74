"""The cache of downloads keeps to its limit while downloads overlap."""

import os
import threading

import pytest
import web

from agnostic_loader.storage.cache import downloads

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")


@pytest.fixture
def urls(monkeypatch):
    """Of files of 1,000 bytes, three of which fit the cache."""
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", "0.0000035")
    with web.Site() as site:
        site.files = {f"/{number}": bytes(1000) for number in range(8)}
        yield [site.url + name for name in site.files]


def read(url):
    os.close(downloads.open_copy(url)[0])


def test_a_download_that_ends_while_room_is_made_is_still_counted(urls, cache, monkeypatch):
    has_arrived, may_end = threading.Event(), threading.Event()
    download, listdir = downloads._download, os.listdir

    def slow_download(url, *rest):
        is_whole = download(url, *rest)
        if url == urls[2]:
            has_arrived.set()
            may_end.wait()
        return is_whole

    def listdir_and_let_it_end(folder):
        names = listdir(folder)
        if has_arrived.is_set() and not may_end.is_set():
            may_end.set()
            slow.join(0.2)
        return names

    monkeypatch.setattr(downloads, "_download", slow_download)
    monkeypatch.setattr(os, "listdir", listdir_and_let_it_end)
    slow = threading.Thread(target=read, args=(urls[2],))
    read(urls[0])
    read(urls[1])
    slow.start()
    has_arrived.wait()
    read(urls[3])
    slow.join()
    assert sum(path.stat().st_size for path in (cache / "downloads").iterdir()) == 3000
