"""The small synthetic corpus that ships in the package."""

from pathlib import Path

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.sources.manifests.manifest import from_manifest


def synthetic_corpus() -> Corpus:
    """Two minutes of digits spoken by espeak-ng at 16 kHz, with `text` and `speaker`.

        al.synthetic_corpus()[0]["audio"]  # (22798,) float32

    It is for trying the library out. It is not real speech, and says nothing of a model's worth.
    """
    return from_manifest(Path(__file__).parent / "synthetic_speech" / "manifest.csv")
