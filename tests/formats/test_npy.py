"""The headers of .npy files, against NumPy's own reader."""

import ast
import gc
import io
import warnings

import numpy as np
import pytest

import agnostic_loader as al
from agnostic_loader.formats.npy import layout_in

VALUES = np.arange(120, dtype="<f4").reshape(12, 10)


def with_header(text, version=1):
    header = text.encode() + b"\n"
    size = len(header).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + size + header + VALUES.tobytes()


def by_numpy(content):
    with warnings.catch_warnings(action="ignore"):
        return np.load(io.BytesIO(content))


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(
    "text",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (12, 10), }      ",
        "{'descr':'<f4','fortran_order':False,'shape':(12,10,)}",
        '{ "shape" : ( 12 , 10 ) ,\t"fortran_order" : True , "descr" : ">f4" }',
        " {'descr': 'float32', 'fortran_order': False, 'shape': (12, 10)}",
        "{'descr': '=i2', 'fortran_order': False, 'shape': (24, 10)}",
    ],
)
def test_headers_as_other_programs_write_them(tmp_path, text, version):
    (tmp_path / "a.npy").write_bytes(content := with_header(text, version))
    np.testing.assert_array_equal(al.open(tmp_path)[0]["features"], by_numpy(content))


def test_a_header_from_python_2(tmp_path):
    text = "{u'descr': u'<f4', u'fortran_order': False, u'shape': (12L, 10L), }"
    (tmp_path / "a.npy").write_bytes(content := with_header(text))
    np.testing.assert_array_equal(al.open(tmp_path)[0]["features"], by_numpy(content))


@pytest.mark.parametrize(
    ("dtype", "cause"),
    [
        ("O", "pickled"),
        ("U3", "not an array of numbers"),
        ("M8[ns]", "not an array of numbers"),
        ([("a", "f4", (2,)), ("b", "i4")], "named fields"),
    ],
)
def test_what_is_no_array_of_numbers_is_named(tmp_path, dtype, cause):
    np.save(tmp_path / "a.npy", np.zeros((3, 2), dtype))
    with pytest.raises(al.DataError, match=cause):
        al.open(tmp_path)


def array_in(content, where):
    offset, shape, dtype = layout_in(content, len(content), where)
    return np.ndarray(shape, dtype, content, offset)


def test_a_changed_byte_is_refused_or_read_as_numpy_reads_it():
    np.save(stream := io.BytesIO(), VALUES)
    whole, accepted = stream.getvalue(), 0
    for position in range(whole.index(b"}") + 3):
        for byte in b"\0\2\4\t\n \"'(),-01:<>FLTfiu[]{}\xb2":
            content = whole[:position] + bytes([byte]) + whole[position + 1 :]
            try:
                found = array_in(content, "it")
            except al.DataError:
                continue
            np.testing.assert_array_equal(found, by_numpy(content), strict=True)
            accepted += content != whole
    assert accepted > 10


def test_a_header_is_read_while_other_code_is_parsed():
    """The collector's callback stands for another thread, which gets its turn in the same place."""

    def parse(*_):
        ast.parse("1")

    contents = [
        with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': (120,)}}{' ' * spaces}")
        for spaces in range(3)
    ]
    threshold = gc.get_threshold()
    gc.set_threshold(1, 10**9, 10**9)
    gc.callbacks.append(parse)
    try:
        found = [array_in(content, "it") for content in contents]
    finally:
        gc.callbacks.remove(parse)
        gc.set_threshold(*threshold)
    np.testing.assert_array_equal(found, [VALUES.ravel()] * 3)
