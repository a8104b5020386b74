import numpy as np
import pytest
from buckets import fsspec
from support import assert_same_batches

import agnostic_loader as al


def test_scores_a_saved_corpus_and_a_recipe_in_a_bucket(bucket, tmp_path):
    corpus = al.export(al.synthetic_corpus()[:12], f"{bucket}/data/tars", format="tar")
    for some in corpus[:5], corpus:
        with al.ColumnWriter(f"{bucket}/data/scores") as writer:
            loader = al.Loader(writer.remaining(some), al.Batches(4), shuffle=False)
            for batch in loader:
                writer.write(loader.ids(batch), samples=batch["audio_lengths"])
    scored = corpus.with_columns(f"{bucket}/data/scores")
    np.testing.assert_array_equal(scored.column("samples"), corpus.lengths())

    (kept := scored[::2]).save(f"{bucket}/data/lists/kept.parquet")
    with pytest.raises(al.UsageError, match="exists"):
        scored.save(f"{bucket}/data/lists/kept.parquet")
    store = fsspec.filesystem("s3")
    store.pipe(f"{bucket}/data/r.yaml", b"{sources: lists/kept.parquet, batching: {Batches: 4}}")
    store.get(f"{bucket}/data", str(tmp_path / "copy"), recursive=True)
    for folder in f"{bucket}/data", tmp_path / "copy":
        assert_same_batches(al.from_recipe(f"{folder}/r.yaml"), al.Loader(kept, al.Batches(4)))
