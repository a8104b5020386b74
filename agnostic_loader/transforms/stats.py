"""The mean and spread of each column of a field."""

import dataclasses
from typing import Any, Literal

import numpy as np

from agnostic_loader.basics.aliases import Array, PathLike
from agnostic_loader.basics.randomness import derive
from agnostic_loader.dsp.normalisation import safe_std
from agnostic_loader.errors import DataError, UsageError, printable, require_choice
from agnostic_loader.formats.kaldi.objects import MATRIX_SIZES
from agnostic_loader.formats.kaldi.table import read_kaldi
from agnostic_loader.storage.documents import load_document, save_document
from agnostic_loader.storage.files import File
from agnostic_loader.storage.writing import written_whole

_FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Stats:
    """The mean and variance of each column of a field, for `Cmvn` and `Writer`.

    `compute_stats` measures them on a corpus. Each argument becomes an attribute, as a (D,) float64
    array.

    Args:
        count: The number of values that were counted in each column, or one number for all.
        mean: The mean of each column, (D,).
        variance: The variance of each column, or one number for all. It divides by the count, and
            not by the count less one.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Fbank(80))
        >>> stats = al.compute_stats(corpus)
        >>> stats
        Stats(80 columns, over 11,823 rows)
        >>> normalised = corpus.map(al.Cmvn(stats))
    """

    count: Array
    mean: Array
    variance: Array

    def __post_init__(self) -> None:
        for name in ("mean", "variance", "count"):
            values = np.broadcast_to(np.array(getattr(self, name), "f8"), np.shape(self.mean))
            if values.ndim != 1 or not np.isfinite(values).all():
                raise UsageError(f"{name} must be one finite number for each column: {values}")
            object.__setattr__(self, name, values)

    def __repr__(self) -> str:
        return f"Stats({len(self.mean)} columns, over {self.count.max(initial=0):,.0f} rows)"

    @property
    def std(self) -> Array:
        """The standard deviation of each column, (D,). Any value below 1e-8 is replaced by 1."""
        return safe_std(self.variance)

    def save(self, path: PathLike, *, format: Literal["json", "kaldi"] = "json") -> None:
        """Writes the statistics to a file.

        Args:
            path: The file to write.
            format: "json", or "kaldi" for the (2, D + 1) matrix that Kaldi's `apply-cmvn` reads.

        Examples:
            >>> al.Stats(count=100, mean=[1, 2], variance=[4, 9]).save("cmvn.mat", format="kaldi")
            >>> al.Stats.load("cmvn.mat").std
            array([2., 3.])
        """
        require_choice("format", format, ("json", "kaldi"))
        if format == "json":
            content = {name: values.tolist() for name, values in vars(self).items()}
            save_document(path, "statistics", _FORMAT_VERSION, content)
            return
        count = max(self.count.max(), 1)
        sums = [[*self.mean * count, count], [*(self.variance + self.mean**2) * count, 0]]
        header = b"\0BDM " + MATRIX_SIZES.pack(4, 2, 4, len(self.mean) + 1)
        with written_whole(path) as partial:
            partial.write_bytes(header + np.array(sums, "<f8").tobytes())

    @classmethod
    def load(cls, path: PathLike) -> "Stats":
        """Reads statistics in either of the formats that `save` writes.

        Args:
            path: A JSON file, a Kaldi matrix, or a Kaldi table that has exactly one entry.

        Examples:
            >>> al.Stats(count=100, mean=[1, 2], variance=[4, 9]).save("stats.json")
            >>> al.Stats.load("stats.json").mean
            array([1., 2.])
        """
        if File(str(path)).peek(0, 64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            return load_document(path, "statistics", _FORMAT_VERSION, cls)
        table = read_kaldi(path)
        if len(table) != 1:
            raise DataError(
                f"{printable(path)} has {len(table):,} entries, not one. For statistics of each "
                "speaker, use al.Cmvn(path, by='speaker')."
            )
        return from_kaldi_sums(next(iter(table.values())), printable(path))

    def identity(self) -> str:
        # Statistics that are computed anew on another machine agree only to rounding.
        rounded = (f"{value:.3g}" for value in np.round([*self.mean, *self.std], 3) + 0.0)
        return f"Stats({derive(*rounded):016x})"


def from_kaldi_sums(sums: Any, where: str) -> Stats:
    sums = np.asarray(sums, np.float64)
    if sums.ndim != 2 or len(sums) != 2 or sums.shape[1] < 2 or not np.isfinite(sums).all():
        raise DataError(f"{where} holds an array of shape {sums.shape}, not 2 x (D + 1) CMVN sums.")
    if (count := sums[0, -1]) < 1:
        raise DataError(f"{where} holds CMVN statistics of {count:g} frames.")
    mean = sums[0, :-1] / count
    return Stats(count, mean, np.maximum(sums[1, :-1] / count - mean**2, 0))
