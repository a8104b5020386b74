import numpy as np
import pytest
from clips import put
from support import noise

import agnostic_loader as al

TALK = noise(70 * 16000)
SPANS = [(0.5, 2), (61.25, 63.125)]


def manifest(folder, header, *rows):
    put(folder / "talk.wav", TALK)
    return put(folder / "a.csv", [f"path;{header}", *(f"talk.wav;{row}" for row in rows)])


def assert_spans(corpus):
    expected = [TALK[int(start * 16000) : int(end * 16000)] for start, end in SPANS]
    np.testing.assert_equal([record["audio"] for record in corpus], expected)


@pytest.mark.parametrize(
    "lines",
    [
        ("start;end", "0,5;2,0", "61,25;63,125"),
        ("start;end", "0,500;2,000", "61,250;63,125"),
        ("start;duration", "0,5;1,5", "61,25;1,875"),
        ("start;end", "00:00:00.5;00:00:02", "00:01:01.25;0:01:03.125"),
        ("start;end", "00:00:00,500;00:00:02,000", "00:01:01,250;00:01:03,125"),
        ("start;end", "0:00.5;0:02", "1:01.25;1:03.125"),
        ("start_ms;end_ms", "500;2000", "61250;63125"),
        ("Start (ms);Duration (ms)", "500;1500", "61250;1875"),
        ("start_time_ms;x;end_time_ms", "500;a;2000", "61250;b;63125"),
        ("onset_msec;offset_msec", "500;2000", "61250;63125"),
    ],
)
def test_ways_to_write_a_time(tmp_path, lines):
    assert_spans(al.open(manifest(tmp_path, *lines)))


@pytest.mark.parametrize("on_error", ["raise", "drop"])
@pytest.mark.parametrize(
    ("rows", "unit", "header"),
    [
        (["500;2000", "61250;63125"], "milliseconds", "start_ms;end_ms"),
        (["8000;32000", "980000;1010000"], "samples", "start_sample;stop_sample"),
    ],
)
def test_another_unit_is_refused_by_name_and_the_advice_works(
    tmp_path, rows, unit, header, on_error
):
    with pytest.raises(al.DataError, match=f"{unit}.*{header.replace(';', ' and ')}") as raised:
        al.open(manifest(tmp_path, "start;end", *rows), on_error=on_error)
    assert "None" not in str(raised.value) and "drop" not in str(raised.value).split(".csv")[1]
    assert_spans(al.open(manifest(tmp_path, header, *rows)))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["5;6", "1,200;1,260"], "decimals or thousands"),
        (["0:75;0:80"], "must be a time"),
        (["00:00:01:12;00:00:02:00"], "must be a time"),
    ],
)
def test_a_time_that_may_mean_several_things_is_refused(tmp_path, rows, cause):
    with pytest.raises(al.DataError, match=cause):
        al.open(manifest(tmp_path, "start;end", *rows))


def test_a_duration_in_milliseconds_alone_is_only_a_column(tmp_path):
    (record,) = al.open(manifest(tmp_path, "duration_ms", "69500"))
    assert (len(record["audio"]), record["duration_ms"]) == (len(TALK), 69500)


def test_a_duration_with_a_comma_is_a_number(tmp_path):
    assert al.open(manifest(tmp_path, "duration", "70,0")).column("duration").tolist() == [70]


def test_clock_times_of_clips_that_are_cut_already_need_no_warning(tmp_path):
    (record,) = al.open(manifest(tmp_path, "StartTime;EndTime", "00:16:16,059;00:17:26,059"))
    assert len(record["audio"]) == len(TALK)


def test_times_in_an_unknown_unit_say_so(tmp_path):
    with pytest.raises(al.DataError, match="another unit, convert them to seconds"):
        al.open(manifest(tmp_path, "offset;duration", "20000000;20000000"))
