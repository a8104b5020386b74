"""The view that reads each speaker from their own side of a call, where no file names it.

Each record carries a stretch in which its speaker talks alone. No audio is read here: the reader of
a file with several channels compares their levels in that stretch.
"""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.intervals.matching import Matched
from agnostic_loader.corpus.pieces import Pieces
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import View
from agnostic_loader.formats.audio.channels import UNNAMED, Solo
from agnostic_loader.formats.intervals.table import Intervals

_SHORTEST_SOLO_SECONDS, _LONGEST_SOLO_SECONDS = 0.1, 5
_PAUSES = "sil sp pau silence <sil> <eps> [sil] <p:> h# # _ -".split()


def on_sides(view: View, found: Matched, rows: Array, firsts: Array, stops: Array) -> View:
    """Record n of `view` has the intervals `rows[firsts[n]:stops[n]]`, of which there are some."""
    intervals = found.intervals
    if not (len(firsts) and intervals.are_from_files and 0 in view.structure.channel_options):
        return view
    if not isinstance(view, Pieces) and any(isinstance(each, _OnSides) for each in view.chain()):
        return view  # A join is about whole recordings, so it knows less than an earlier step.
    lengths = np.zeros(len(intervals))
    lengths[found.recordings] = found.lengths
    lengths = lengths[intervals.owners[rows[firsts]]]
    if not intervals.voices:  # These formats can name a channel, so only silence overrules them.
        if not len(intervals.texts.values):
            return view
        starts, ends = intervals.starts[rows[firsts]], intervals.ends[rows[stops - 1]]
        return _OnSides(view, Solo.packed(starts, ends, lengths, is_whole_record=True, is_mixed=0))
    voices = _voices(intervals)
    starts, ends = (times[voices[rows[firsts]]] for times in _solos(intervals, voices))
    margins = (ends - starts - _LONGEST_SOLO_SECONDS).clip(0) / 2
    changes = np.append(0, np.cumsum(np.diff(voices[rows]) != 0))
    is_mixed = changes[firsts] != changes[stops - 1]
    middle = starts + margins, ends - margins
    return _OnSides(view, Solo.packed(*middle, lengths, is_whole_record=False, is_mixed=is_mixed))


def _voices(intervals: Intervals) -> Array:
    """A number for each interval, which those of one speaker in one recording share."""
    codes = intervals.speakers.codes
    keys = intervals.owners.astype(np.int64) * (len(intervals.speakers.values) + 1) + codes + 1
    if intervals.voices == "cues":
        keys = np.where(codes < 0, -1 - np.arange(len(keys)), keys)
    return np.unique(keys, return_inverse=True)[1]


def _solos(intervals: Intervals, voices: Array) -> tuple[Array, Array]:
    """Each voice's longest stretch alone, or else its longest interval."""
    labels = pc.utf8_lower(intervals.texts.values)
    is_pause = np.append(np.asarray(pc.is_in(labels, pa.array(_PAUSES, labels.type))), False)
    rows = np.flatnonzero(~is_pause[intervals.texts.codes])
    times = np.append(intervals.starts[rows], intervals.ends[rows])
    both, steps = np.tile(rows, 2), np.repeat([1, -1], len(rows))
    order = np.lexsort((times, intervals.owners[both]))
    # Where one interval is open, the sum of the rows that are open is its row.
    alone = np.flatnonzero(steps[order].cumsum() == 1)
    talkers = voices[np.append((both * steps)[order].cumsum()[alone], rows)]
    starts = np.append(times[order][alone], intervals.starts[rows])
    ends = np.append(times[order][alone + 1], intervals.ends[rows])
    is_alone = (np.arange(len(talkers)) < len(alone)) & (ends - starts >= _SHORTEST_SOLO_SECONDS)
    ranked = np.lexsort((ends - starts, is_alone))[::-1]
    heard, best = np.unique(talkers[ranked], return_index=True)
    solos = np.zeros((2, voices.max() + 1))
    solos[:, heard] = starts[ranked[best]], ends[ranked[best]]
    return solos[0], solos[1]


class _OnSides(View):
    def __init__(self, parent: View, parts: Array) -> None:
        super().__init__(parent)
        self._parts = parts

    def parent_request(self, request: Request) -> Request:
        parts = self._parts[request.rows]
        if (later := request.channels) is not None:
            # A later step about all speakers does not undo the choice of one.
            parts = np.where((later == UNNAMED) | Solo.are_mixed(later), parts, later)
        return dataclasses.replace(request, channels=parts)

    def provenance(self, request: Request) -> object:
        return self._parts[request.rows].tolist()
