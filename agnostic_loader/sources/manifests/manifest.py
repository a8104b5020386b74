"""Manifests: one row for each record, naming an audio or feature file."""

from collections.abc import Mapping
from concurrent.futures import Executor

from agnostic_loader.aliases import PathLike
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.formats.audio.kinds import Channel
from agnostic_loader.index.listing import OnError
from agnostic_loader.sources.layouts.known import MANIFESTS, open_layout
from agnostic_loader.sources.layouts.toolkits import lhotse
from agnostic_loader.sources.options import Columns, Options, Use
from agnostic_loader.sources.several import Paths, expand, open_each


def from_manifest(
    path: Paths,
    *,
    root: PathLike | None = None,
    rewrite: Mapping[str, PathLike] | None = None,
    columns: Columns | None = None,
    on_error: OnError = "raise",
    use: Use | None = None,
    channel: Channel = 0,
    sample_rate: int | None = None,
    frame_rate: float | None = None,
    executor: Executor | None = None,
) -> Corpus:
    """A corpus from a CSV, TSV, JSON Lines or JSON file that names audio or feature files.

        al.from_manifest("train.csv")
        al.from_manifest("clips.jsonl", root="/data/clips", columns={"text": "caption"})

    Records have `audio` (N,) or `features` (T, D), and the manifest's other columns. The manifests
    of well-known corpora and toolkits are recognised; `corpus.describe()` says how one was read.

    Args:
        path: a manifest, plain or gzipped, or a list or glob of them. Each may be a URL.
        root: what relative paths start from; by default the manifest's folder. With "folder/**",
            each name is looked for anywhere below that folder, also without its suffix.
        rewrite: path prefixes to replace, as `{"/old": "/new"}`.
        columns: for a role, the name of its column, or its position from 0, or None for no column.
            Any other key makes a further field of a column of files.
        on_error: "drop" leaves out, and counts, the records that cannot be indexed.
        use: "audio" reads the audio of a manifest that also names features. "codes" reads its
            arrays of integers, such as a codec's tokens, into the field `codes`.
        channel: of audio with several: a number from 0, "mean" or "all".
        sample_rate: the audio's rate. With it, stated durations spare the scan of headers.
        frame_rate: feature rows a second; by default 100.
        executor: scans the headers, in place of local threads.
    """
    given = (root, rewrite, columns, on_error, use, channel, sample_rate, frame_rate)
    return open_manifests(path, Options(*given, executor=executor))


def open_manifests(path: Paths, options: Options) -> Corpus:
    manifests = expand(path)
    recordings = lhotse.recordings_among(manifests)
    return open_each(
        [name for name in manifests if name not in recordings],
        lambda name: open_layout(name, options, MANIFESTS, recordings),
    )
