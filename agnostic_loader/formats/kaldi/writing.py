"""Adding an entry to an archive."""

from typing import IO

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError, import_extra
from agnostic_loader.formats.audio.encoding import encode_wav

_MOST_AXES = {"float32": 2, "int32": 1}


def is_storable(dtype: np.dtype, axes: int) -> bool:
    """Kaldi has matrices and vectors of floats, and vectors of integers."""
    return axes <= _MOST_AXES.get(dtype.name, 0)


def append_array(archive: IO[bytes], key: str, values: Array) -> int:
    """Gives the object's offset, for an scp file."""
    if not is_storable(values.dtype, values.ndim):
        raise UsageError(
            f"record {key!r}: a Kaldi archive holds floats of one or two axes, or integers of one, "
            f"not {values.dtype} of shape {values.shape}."
        )
    # Kaldi refuses a matrix of which only one size is 0.
    is_empty_matrix = values.ndim == 2 and not values.size
    offset = archive.tell() + len(key.encode()) + 1
    entry = {key: values.reshape(0, 0) if is_empty_matrix else values}
    import_extra("kaldiio", "kaldi").save_ark(archive, entry)
    return offset


def append_audio(archive: IO[bytes], key: str, samples: Array, rate: float) -> int:
    """As `append_array`, for samples from -1 to 1 that 16 bits hold exactly."""
    # kaldiio would use the wave module, whose finalizer can swallow a KeyboardInterrupt.
    archive.write(f"{key} ".encode())
    offset = archive.tell()
    archive.write(encode_wav((samples * 2**15).astype(np.int16), round(rate)))
    return offset
