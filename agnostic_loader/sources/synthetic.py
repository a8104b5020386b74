"""The small synthetic corpus that ships in the package."""

from pathlib import Path

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.sources.manifest import from_manifest


def synthetic_corpus() -> Corpus:
    """Opens the small corpus that comes with the package, for trying the library out.

    It has 120 records, two minutes in all, of digits that espeak-ng speaks in six voices. Each has
    `audio` (N,) at 16 kHz, `text` and `speaker`. It is not real speech, so results on it say
    nothing about how good a model is.

    Examples:
        >>> record = al.synthetic_corpus()[0]
        >>> record["id"], record["audio"].shape, record["text"]
        ('m1-00', (22798,), 'four zero nine one')
    """
    return from_manifest(Path(__file__).parent / "synthetic_speech" / "manifest.csv")
