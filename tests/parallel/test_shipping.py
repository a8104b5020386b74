import types

import cloudpickle
import pytest

from agnostic_loader.parallel.shipping import shipped


def test_dasks_executor_gets_the_pipeline_through_its_client():
    """Any other executor gets a file in the cache, which Dask's hosts may not share."""
    executors = pytest.importorskip("distributed.cfexecutor")
    client = types.SimpleNamespace(scatter=None, submit=lambda call, given, pure: call(given))
    with shipped("work", executors.ClientExecutor(client)) as (_, parcel):
        assert cloudpickle.loads(parcel) == "work"
