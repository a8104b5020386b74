"""Arrays whose shapes and places a manifest states, as Lhotse's do."""

import errno
import itertools
import os

import numpy as np
import pyarrow as pa
import pytest

import agnostic_loader as al
from agnostic_loader.index.listing import Inputs, Listing
from agnostic_loader.index.locate_keyed import entry, locate_keyed


@pytest.mark.parametrize("failing_call", range(4))
def test_a_passing_fault_of_the_mount_drops_no_record(tmp_path, monkeypatch, failing_call):
    np.save(path := str(tmp_path / "a.npy"), np.zeros((3, 2), np.float32))
    calls, stat = itertools.count(), os.stat

    def failing_once(name, **options):
        if name == path and next(calls) == failing_call:
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return stat(name, **options)

    def column(value):
        return pa.array([value], pa.large_string())

    listing = Listing("cuts.jsonl", column("a"), None, Inputs(), "drop")
    entries = column(entry("numpy_files a.npy", [3, 2], 0, 3, 100.0))
    monkeypatch.setattr(os, "stat", failing_once)
    try:
        locate_keyed(listing, column(path).dictionary_encode(), entries)
    except al.LoaderError as error:
        assert "The fault lies with the machine" in str(error)
    assert not listing.failed.any()
