import numpy as np
import pytest
from clips import clip, put, put_clips

import agnostic_loader as al


@pytest.mark.parametrize("names", ["start_second,end_second", "StTime,EnTime", "seg_begin,seg_end"])
def test_times_of_unusual_names_are_pointed_out(tmp_path, names):
    put_clips(tmp_path, 2)
    start, end = names.lower().split(",")
    way_out = f"columns={{'offset': '{start}', 'end': '{end}'}}"
    path = put(tmp_path / "m.csv", [f"path,{names}", "u0.wav,0.1,0.2", "u1.wav,0.2,0.3"])
    with pytest.warns(UserWarning, match=way_out):
        al.open(path)
    corpus = al.open(path, columns={"offset": start, "end": end})
    np.testing.assert_array_equal(corpus[1]["audio"], clip(1)[3200:4800])
    assert al.open(path, columns={"offset": None}).lengths().tolist() == [8000, 8800]
    put(path, [f"path,{names}", "u0.wav,0.1,0.2", "u0.wav,0.2,0.3"])
    with pytest.raises(al.DataError, match=way_out):
        al.open(path)


@pytest.mark.parametrize("unit", [1, 1000, 16000])
def test_times_that_say_where_clips_came_from_are_no_warning(tmp_path, unit):
    put_clips(tmp_path, 2)
    rows = [f"u{n}.wav,{9 * unit},{(9.5 + n / 20) * unit}" for n in range(2)]
    path = put(tmp_path / "m.csv", ["path,source_start,source_end", *rows])
    assert al.open(path).lengths().tolist() == [8000, 8800]
