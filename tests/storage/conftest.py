import uuid

import pytest
import s3_server
from buckets import finish_downloads, fsspec, serving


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
