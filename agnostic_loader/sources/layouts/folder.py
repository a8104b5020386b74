"""A folder of audio or feature files as a corpus."""

from concurrent.futures import Executor

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.formats.audio.kinds import Channel
from agnostic_loader.index.listing import OnError
from agnostic_loader.sources.known import WHOLE_FILES
from agnostic_loader.sources.layouts.opening import open_folders
from agnostic_loader.sources.several import Paths, expand
from agnostic_loader.tables.options import Options, Use


def from_folder(
    path: Paths,
    *,
    on_error: OnError = "raise",
    use: Use | None = None,
    channel: Channel = 0,
    sample_rate: int | None = None,
    frame_rate: float | None = None,
    executor: Executor | None = None,
    encoding: str = "utf-8",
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
        sample_rate: The rate of `.pcm` files, which hold bare 16-bit samples. Files that state
            another rate are an error; `Resample` changes it.
        frame_rate: The features' frames a second. By default it is an HTK file's own, or 100.
        executor: A `concurrent.futures.Executor` that scans the files' headers for their lengths.
            By default local threads do that.
        encoding: The encoding of the text files, such as "cp949" or "utf-16".

    Examples:
        >>> record = al.from_folder("wav")[0]
        >>> record["id"], record["audio"].shape, record["text"]
        ('m1-00', (22798,), 'four zero nine one')
    """
    options = Options(
        on_error=on_error,
        use=use,
        channel=channel,
        sample_rate=sample_rate,
        frame_rate=frame_rate,
        executor=executor,
        encoding=encoding,
    )
    return open_folders(WHOLE_FILES, expand(path), options)
