"""A folder of audio or feature files as a corpus."""

from collections.abc import Sequence
from concurrent.futures import Executor

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import UsageError
from agnostic_loader.formats.audio.kinds import Channel
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import OnError
from agnostic_loader.sources.layouts.known import FOLDERS, WHOLE_FILES, Layout, open_layout
from agnostic_loader.sources.options import Options, Use
from agnostic_loader.sources.several import Paths, open_each
from agnostic_loader.storage import urls


def from_folder(
    path: Paths,
    *,
    on_error: OnError = "raise",
    use: Use | None = None,
    channel: Channel = 0,
    frame_rate: float | None = None,
    executor: Executor | None = None,
) -> Corpus:
    """Opens the audio, `.npy` or HTK files below a folder, in the order of their paths.

    Records have `audio` (N,) or `features` (T, D). A record's id is its file's name without the
    suffix, or its path below the folder if names repeat. The column `folder` names the file's
    folder. `text` comes from a `.txt` or `.lab` file of the same name, or from wherever a
    well-known corpus such as LibriSpeech keeps it.

    Args:
        path: A local folder, or a list or glob of folders.
        on_error: "raise" stops at the first record that cannot be indexed. "drop" leaves such
            records out, and counts them in `corpus.dropped`.
        use: "audio" or "features" chooses the files of a folder that holds both. "codes" reads
            arrays of integers, such as a codec's tokens, as integers into the field `codes`.
        channel: Which channel to take from audio that has several: a number from 0, "mean" for
            their average, or "all", which gives (N, channels).
        frame_rate: The features' frames a second. By default it is an HTK file's own, or 100.
        executor: A `concurrent.futures.Executor` that scans the files' headers for their lengths.
            By default local threads do that.

    Examples:
        >>> record = al.from_folder("wav")[0]
        >>> record["id"], record["audio"].shape, record["text"]
        ('m1-00', (22798,), 'four zero nine one')
    """
    options = Options(
        on_error=on_error, use=use, channel=channel, frame_rate=frame_rate, executor=executor
    )
    return open_folders(path, options, WHOLE_FILES)


def open_folders(path: Paths, options: Options, layouts: Sequence[Layout] = FOLDERS) -> Corpus:
    def open_one(folder: str) -> Index:
        if urls.is_url(folder):
            raise UsageError(f"A remote folder is not walked. List {folder!r} in a manifest.")
        return open_layout(folder, options, layouts)

    return open_each(path, open_one)
