"""SpecAugment's masks, for many utterances in a few NumPy calls."""

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.dsp.folding import by_column, frames_as_items
from agnostic_loader.schema.ragged import true_from


def mask(padded: Array, stretches: Array, bands: Array, fills: Array) -> None:
    """Writes each utterance's fill over parts of `padded`, (utterances, frames, width) float32.

    `stretches` of frames and `bands` of columns are (utterances, masks, 2): starts and stops.
    """
    _, frames, width = padded.shape
    bits, fill_bits = padded.view(np.int32), fills.view(np.int32)[:, None]
    if bands.size and width:
        # This masks the bits, since multiplying by 0 would keep a NaN, and is no faster.
        is_masked = _covered(bands, width)
        by_column(np.bitwise_and, bits, is_masked - np.int32(1))
        if any(fill_bits.reshape(-1).tolist()):
            by_column(np.bitwise_or, bits, is_masked * fill_bits)
    if stretches.size and width:
        filled = frames_as_items(fill_bits[:, None].repeat(width, axis=2))
        is_masked = _covered(np.minimum(np.maximum(stretches, 0), frames), frames)
        np.copyto(frames_as_items(bits), filled, where=is_masked)


def _covered(masks: Array, size: int) -> Array:
    """(utterances, size): whether any of an utterance's masks covers that place."""
    from_bounds = true_from(masks.T, 0, size)
    covered: Array = np.logical_or.reduce(from_bounds[0] > from_bounds[1])
    return covered
