"""Records without audio, and audio that lies beside packed tokens."""

import numpy as np
import pytest
from support import corpus_of, noise

import agnostic_loader as al
from agnostic_loader.loader.loader import run_of
from agnostic_loader.planning.rank import Share

pytestmark = pytest.mark.filterwarnings("ignore:.*rows will be filler")
POLICY = al.Packed(4, frames=40, by="ids", separate=["features"])


def chats(spoil=lambda record: record):
    rng = np.random.default_rng(0)
    spoken = corpus_of(rng.integers(4, 40, 60), 2, text=["a" * n for n in rng.integers(1, 9, 60)])
    written = al.from_records([{"id": f"t{n}", "text": "a" * (1 + n % 20)} for n in range(40)])
    corpus = al.concat([spoken.map(spoil), written], missing="empty")
    audio = al.Placeholders(9, "features", lambda frames: frames // 4)
    return corpus.map(al.Tokenize(al.Vocabulary("a")), al.Chain(audio, "tokens", into="ids"))


def check(batch, corpus):
    """Gives the records of the batch. Each one's audio must be where its row and segment say."""
    found, audios = [], np.flatnonzero(batch["features_row"] >= 0)
    places = zip(batch["features_row"][audios], batch["features_segment"][audios], strict=True)
    by_place = dict(zip(places, audios, strict=True))
    assert list(by_place) == sorted(by_place) and len(by_place) == len(audios)
    for row, column in zip(*batch["valid"].nonzero(), strict=True):
        found.append(index := batch["index"][row, column])
        own, ids = corpus[index], batch["ids"][row][batch["ids_segments"][row] == column + 1]
        assert ids.tolist() == own["ids"].tolist()
        if frames := len(own["features"]):
            features = batch["features"][audio := by_place.pop((row, column + 1))]
            assert (features[:frames] == own["features"]).all() and not features[frames:].any()
            assert batch["features_lengths"][audio] == batch["features_mask"][audio].sum() == frames
    unused = batch["features_row"] < 0
    assert not by_place and not batch["features"][unused].any()
    assert not (batch["features_lengths"] + batch["features_segment"])[unused].any()
    return found


@pytest.mark.parametrize("filler", ["keep", "drop"])
@pytest.mark.parametrize("world_size", [1, 3])
def test_every_audio_is_beside_its_tokens_on_any_rank(world_size, filler):
    def spoil(record):
        if record["id"] in ("u7", "u8"):
            raise al.DataError("it is bad.")
        return record

    loader = al.Loader(chats(spoil), POLICY, masks=True, filler=filler, on_error="skip")
    seen, clean, frames, room = [], chats(), 0, 0
    for rank in range(world_size):
        (shapes,) = (own := loader.shard(rank, world_size)).shapes
        for batch in own:
            seen += check(batch, clean)
            if filler == "keep":
                assert {n: (a.shape, a.dtype) for n, a in batch.items()} == shapes
            frames, room = (
                frames + batch["features_lengths"].sum(),
                room + batch["features"].size / 2,
            )
    assert sorted(seen) == [n for n in range(100) if n not in (7, 8)]
    padding = own.describe().figures["padding_by_field"]["features"]
    assert padding == pytest.approx(1 - frames / room, abs=0.03)


def test_an_endless_run_of_whispers_features():
    speech = al.synthetic_corpus()[:20].map(al.Speed(0.9, 1.1))
    corpus = al.concat([speech, al.from_records([{"text": "one"}])], missing="empty")
    audio = al.Placeholders(9, "features", lambda frames: frames // 16)
    corpus = corpus.map(al.LogMel.whisper(4), al.Chain([1, 2], audio, into="ids"))
    loader = al.Loader(corpus, POLICY, endless=True, weights=[3, 1])
    for batch in map(loader.batch, range(4)):
        rows, columns = batch["features_row"], batch["features_segment"] - 1
        assert batch["features"].shape[1:] == (3000, 4)
        counts = (2 + batch["features_lengths"] // 16)[rows >= 0]
        assert counts.tolist() == batch["ids_lengths"][rows, columns][rows >= 0].tolist()
        assert (batch["ids_lengths"] > 2).sum() == len(counts) < batch["valid"].sum()


def test_rows_count_within_the_global_array_on_each_host():
    loader = al.Loader(chats(), POLICY).map(lambda batch: batch)
    maker = run_of(loader).shared(Share(4, (1, 3), interleaved=False)).maker
    own, whole = maker.make(maker.planned(0, 0)).batch, loader.batch(0)
    for name in "features", "features_row":
        blocks = whole[name].reshape(4, -1, *whole[name].shape[1:])
        np.testing.assert_array_equal(own[name], np.concatenate(blocks[[1, 3]]))


@pytest.mark.parametrize(
    "steps",
    [
        [
            al.Speed(0.9, 1.1),
            al.Resample(16000),
            al.Fbank(),
            al.Cmvn(),
            al.SpecAugment(),
            al.Stack(3),
        ],
        [
            al.Mfcc(snip_edges=False, dither=1),
            al.Deltas(),
            al.Splice(1),
            al.Cmvn(window=9),
            al.Trim(1),
        ],
        [al.Resample(16000), al.LogMel.whisper(), al.SpecAugment(fill="mean")],
        [
            al.Resample(16000),
            al.Copy("audio", into="copy"),
            al.LogMel.nemo(),
            al.Crop(90, short="wrap"),
        ],
        [
            al.OneOf(al.Codec("mp3"), al.LowPass(900)),
            al.Crop(9000, short="pad"),
            al.Frame(400, 160),
        ],
        [kind([{"audio": noise(99), "sample_rate": 8000}]) for kind in (al.Reverb, al.AddNoise)],
    ],
)
def test_transforms_pass_over_a_record_without_audio(steps, engine):
    spoken = al.from_records([{"audio": noise(4000, n), "sample_rate": 8000} for n in range(2)])
    written = al.from_records([{"id": "t", "text": "a"}])
    corpus = al.concat([spoken[:1], written, spoken[1:]], missing="empty").map(*steps)
    batch = al.Loader(corpus, al.Batches(3), shuffle=False).batch(0)
    name = corpus.schema.primary
    assert batch["valid"].all() and batch[f"{name}_lengths"].astype(bool).tolist() == [1, 0, 1]
    assert not batch[name][1].any() and not len(corpus[1][name])
    np.testing.assert_array_equal(batch[name][2][: len(corpus[2][name])], corpus[2][name])


def test_audio_that_is_too_short_is_still_a_fault_and_other_refusals():
    short = al.from_records([{"audio": noise(9), "sample_rate": 8000}])
    written = al.from_records([{"id": "t", "text": "a"}])
    both = al.concat([written, short], missing="empty")
    for make, cause in [
        (lambda: al.Loader(both.map(al.Fbank()), al.Batches(2)), "record '0'.*no rows"),
        (lambda: al.Loader(both, al.Batches(2), weights=[1, 1], weigh="seconds"), "no seconds"),
        (lambda: al.concat([written, short]), "missing='empty'"),
        (
            lambda: al.concat([written, short.with_column("label", [1])], missing="empty"),
            "fixed shape",
        ),
        (lambda: al.Loader(chats(), al.Packed(2, frames=99, separate=["features"])), "Pass by="),
        (lambda: al.Packed(2, frames=99, separate="features"), "a list"),
    ]:
        with pytest.raises(al.LoaderError, match=cause):
            make()


def test_text_alone_survives_a_least_duration_and_a_forgotten_tokenize_is_refused():
    speech, encode = al.synthetic_corpus(), al.Tokenize(lambda text: list(text.encode()))
    written = al.from_records([{"text": "one"}]).map(encode)
    both = al.concat([speech.map(encode), written], missing="empty")
    assert list(both.filter(min_seconds=1).ids) == [*speech.filter(min_seconds=1).ids, "0"]
    with pytest.raises(al.UsageError, match="has 'text' but no 'tokens'"):
        al.concat([speech, written], missing="empty")
    assert not len(al.concat([speech.without("text"), written], missing="empty")[0]["tokens"])
