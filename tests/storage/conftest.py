import uuid

import pytest
import s3_server
from buckets import finish_downloads, fsspec, serving

from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.remote import direct, pieces


@pytest.fixture(autouse=True)
def unknown_hosts():
    """What one test's faults teach about a host must not reach the next test on that port."""
    for learnt in (direct._pauses, pieces._without_ranges_until, downloads._versions):
        learnt.clear()


@pytest.fixture(scope="module")
def server():
    with serving(s3_server.__file__) as running:
        yield running


@pytest.fixture
def bucket(server):
    finish_downloads()
    server.reset()
    fsspec.filesystem("s3").mkdir(name := f"s3://{uuid.uuid4().hex}")
    return name
