"""Chunks of a long record in an export's tar."""

import numpy as np
import pytest
from support import bytes_peeked, matrices, noise, one

import agnostic_loader as al

AUDIO = {"audio": noise(400_000), "sample_rate": 16000}
RECORDS = {
    "flac": (AUDIO, {}),
    "wav": (AUDIO, {"audio": "pcm"}),
    "npy": ({"features": matrices([5000], 40)["u000"]}, {}),
}


def exported(folder, kind):
    record, options = RECORDS[kind]
    al.export(one(**record), folder, format="tar", **options)
    (name, values), *_ = record.items()
    return al.open(folder).chunk(len(values) // 20), name, np.split(values, 20)


@pytest.mark.parametrize("kind", RECORDS)
def test_only_the_first_chunk_reads_the_whole_member(tmp_path, monkeypatch, kind):
    chunks, name, expected = exported(tmp_path, kind)
    chunks[7]
    peeked = bytes_peeked(monkeypatch)
    np.testing.assert_array_equal([chunk[name] for chunk in chunks], expected)
    assert 0 < sum(peeked) < 5 * next(tmp_path.glob("*.tar")).stat().st_size


@pytest.mark.parametrize("kind", RECORDS)
@pytest.mark.parametrize("is_cut", [False, True])
def test_damage_anywhere_in_the_member_is_noticed(tmp_path, kind, is_cut):
    chunks, _, _ = exported(tmp_path, kind)
    content = bytearray((tar := next(tmp_path.glob("*.tar"))).read_bytes())
    content[len(content) * 3 // 4] ^= 1
    tar.write_bytes(content[: len(content) * 2 // 3] if is_cut else content)
    with pytest.raises(al.LoaderError, match="damaged|changed"):
        chunks[0]
