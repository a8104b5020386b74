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
    """A corpus of the audio, `.npy` or HTK files under a folder, in the order of their paths.

        al.from_folder("LibriSpeech/train-clean-100")

    A record's id is its file's name without the suffix; where names repeat, its path below the
    folder. `text` comes from a `.txt` or `.lab` file of the same name, or from wherever a
    well-known corpus keeps it. The column `folder` is the file's folder.

    Args:
        on_error: "drop" leaves out, and counts, the records that cannot be indexed.
        use: "audio" or "features", for a folder that holds both. "codes" keeps arrays of integers,
            such as a codec's tokens, as integers in the field `codes`.
        channel: of audio with several: a number from 0, "mean" or "all".
        frame_rate: feature rows a second; by default an HTK file's own, or 100.
        executor: scans the headers, in place of local threads.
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
