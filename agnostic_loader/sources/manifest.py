"""Manifests: one row for each record, naming an audio or feature file."""

from collections.abc import Mapping
from concurrent.futures import Executor

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.formats.audio.kinds import Channel
from agnostic_loader.index.listing import OnError
from agnostic_loader.sources.known import MANIFESTS
from agnostic_loader.sources.layouts.opening import open_manifests
from agnostic_loader.sources.several import Paths, expand
from agnostic_loader.tables.options import Columns, Options, Use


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
    encoding: str = "utf-8",
) -> Corpus:
    """Opens a CSV, TSV, JSON Lines or JSON file that names an audio or feature file in each row.

    Records have `audio` (N,) or `features` (T, D), and the manifest's other columns. The manifests
    of well-known corpora and toolkits are recognised, and `corpus.describe()` tells how one was
    read.

    Args:
        path: A manifest, plain or gzipped, or a list or glob of them. Each may be a URL.
        root: The folder that relative paths start from. By default it is the manifest's folder.
            With `"folder/**"`, each file is looked for anywhere below that folder, and may be named
            without its suffix.
        rewrite: Prefixes to replace in the listed paths, such as `{"/old": "/new"}`, for data that
            has moved.
        columns: Says which column plays a role such as "audio", "text" or "speaker", where its name
            does not tell. The value is the column's name, its position from 0, or None for no
            column. A key that is not a role makes a further field from a column of files.
        on_error: "raise" stops at the first record that cannot be indexed. "drop" leaves such
            records out, and counts them in `corpus.dropped`.
        use: "audio" reads the audio of a manifest that also names features, which are otherwise
            preferred. "codes" reads arrays of integers, such as a codec's tokens, into the field
            `codes`.
        channel: Which channel to take from audio that has several: a number from 0, "mean" for
            their average, or "all", which gives (N, channels).
        sample_rate: The audio's sample rate, in Hz. If it is given, the manifest's durations are
            trusted, so the files' headers need not be scanned.
        frame_rate: The features' frames a second. By default it is 100.
        executor: A `concurrent.futures.Executor` that scans the files' headers for their lengths.
            By default local threads do that.
        encoding: The encoding of the text files, such as "cp949" or "utf-16".

    Examples:
        >>> record = al.from_manifest("train.csv")[0]  # Its columns are id, path and text.
        >>> record["id"], record["audio"].shape, record["text"]
        ('m1-00', (22798,), 'four zero nine one')
    """
    options = Options(
        root=root,
        rewrite=rewrite,
        columns=columns,
        on_error=on_error,
        use=use,
        channel=channel,
        sample_rate=sample_rate,
        frame_rate=frame_rate,
        executor=executor,
        encoding=encoding,
    )
    return open_manifests(MANIFESTS, expand(path), options)
