import json

import numpy as np
import pytest
from support import noise, write_wav

import agnostic_loader as al

pytestmark = pytest.mark.filterwarnings("ignore:.*rows will be filler")


def check(corpus, policy, field, **options):
    """Each valid row's weight is one over the lengths that all ranks' batches really have."""
    loader = al.Loader(corpus, policy, mean_over=field, steps_per_epoch=3, workers=0, **options)
    for parts in zip(*(loader.shard(rank, 3).iterate(2) for rank in range(3)), strict=True):
        total = sum(int(part[f"{field}_lengths"].sum()) for part in parts)
        for part in parts:
            np.testing.assert_allclose(part["weight"], part["valid"] / total, rtol=1e-6)


@pytest.mark.parametrize("endless", [False, True])
@pytest.mark.parametrize("field", ["tokens", "features"])
@pytest.mark.parametrize(
    "policy", [al.Buckets(3, seconds=9), al.Batches(5), al.Packed(3, seconds=4)], ids=repr
)
def test_weights_give_the_mean_for_each_token_or_frame(policy, field, endless):
    speech = al.synthetic_corpus()[:14]
    letters = al.Tokenize(al.Vocabulary.from_text(speech.column("text")))
    corpus = speech.map(letters, al.Speed(0.8, 1.2), al.Fbank(4), lambda record: record)
    check(corpus, policy, field, endless=endless)


def test_the_padding_of_a_front_end_does_not_count():
    corpus = al.synthetic_corpus()[:9].map(al.Speed(0.8, 1.2), al.LogMel.whisper())
    check(corpus, al.Batches(3), "features")


def test_lengths_that_only_a_read_tells(tmp_path):
    class Shortened(al.Transform):
        def declare(self, schema):
            old = schema.varying("audio")
            return schema.with_field(
                "audio", al.Field((), "f4", old.upper, old.lower // 2, old.rate)
            )

        def __call__(self, record, rng):
            return record | {"audio": record["audio"][: -rng.integers(1, 999)]}

    for n in range(6):
        write_wav(tmp_path / f"{n}.wav", noise(4000 + 77 * n, n))
    lines = [json.dumps({"audio_filepath": f"{n}.wav", "duration": 0.27}) for n in range(6)]
    (tmp_path / "m.json").write_text("\n".join(lines))
    for corpus in al.open(tmp_path / "m.json"), al.synthetic_corpus().map(Shortened()):
        check(corpus, al.Batches(3), "audio")


def test_the_field_must_vary_in_length():
    speech = al.synthetic_corpus()
    with pytest.raises(al.UsageError, match=r"mean_over must be .*\['audio'\], not 'tokens'"):
        al.Loader(speech, al.Batches(3), mean_over="tokens")
    tokens = speech.map(al.Tokenize(al.Vocabulary.from_text(speech.column("text"))))
    with pytest.raises(al.UsageError, match="TokenStream"):
        al.Loader(tokens, al.TokenStream(2, 8), mean_over="tokens")
