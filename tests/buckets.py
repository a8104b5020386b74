"""Test files in the buckets of an S3 server on 127.0.0.1."""

import contextlib
import threading

import pytest
import s3_server
from support import contents, optional

fsspec = optional("fsspec")


@contextlib.contextmanager
def serving(script):
    """The server that `script` runs, as the one that s3:// leads to."""
    s3fs = pytest.importorskip("s3fs")
    with s3_server.running(script) as running, pytest.MonkeyPatch.context() as patch:
        for name, value in running.variables.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()  # Each keeps the endpoint that it first found.
        yield running
        finish_downloads()


def finish_downloads():
    for thread in threading.enumerate():
        if thread.name.endswith("(download)"):
            thread.join()


def upload(folder, url):
    fsspec.filesystem("s3").pipe({f"{url}/{name}": data for name, data in contents(folder).items()})
    return url
