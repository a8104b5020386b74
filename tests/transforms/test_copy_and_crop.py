import numpy as np
import pytest
from support import assert_same_batches, noise, one

import agnostic_loader as al


def ramps(*lengths, rate=100):
    """Each sample is its own position."""
    return al.from_records(
        [{"audio": np.arange(n, dtype="f4"), "sample_rate": rate} for n in lengths]
    )


def whole_batch(corpus, **options):
    return al.Loader(corpus, al.Batches(len(corpus)), shuffle=False).batch(0, **options)


def test_a_copy_has_earlier_changes_and_not_later_ones_and_one_crop_cuts_both():
    corpus = ramps(*range(300, 320)).map(al.Gain((-6, 6)), al.Copy("audio", into="clean"))
    batch = whole_batch(corpus.map(al.Gain(20), al.Crop(seconds=0.5)), epoch=3)
    np.testing.assert_allclose(batch["audio"], 10 * batch["clean"], rtol=1e-6)
    gains = whole_batch(ramps(*range(300, 320)).map(al.Gain((-6, 6))), epoch=3)["audio"][:, 1]
    positions = np.round(batch["clean"] / gains[:, None])
    assert (np.diff(positions) == 1).all() and positions.shape == (20, 50)
    assert len(set(positions[:, 0])) > 15


def test_views_that_are_not_aligned_are_cropped_each_by_itself(tmp_path):
    corpus = al.from_records([{"audio": noise(900), "sample_rate": 100}] * 20)
    corpus = corpus.map(al.Copy("audio", into="view", aligned=False))
    al.export(corpus.map(al.Copy("view", into="twin")), tmp_path)
    for each in (corpus.map(al.Copy("view", into="twin")), al.open(tmp_path)):
        batch = whole_batch(each.map(al.Crop(50)))
        assert batch["audio"].shape == batch["view"].shape == (20, 50)
        assert (batch["audio"][:, 0] != batch["view"][:, 0]).sum() >= 18
        np.testing.assert_array_equal(batch["view"], batch["twin"])
    two_sizes = corpus.map(
        al.Crop(400, field="audio"), al.Speed(0.5, field="view"), al.Crop(30, field="view")
    )
    assert [len(two_sizes[0][name]) for name in ("audio", "view")] == [400, 30]


def test_two_fields_of_features_from_one_recording():
    corpus = one(audio=noise(8000), sample_rate=16000)
    both = corpus.map(
        al.Copy("audio", into="clean"),
        al.Gain(20),
        al.Fbank(),
        al.LogMel(field="clean", into="mel"),
    )
    # They have one rate, so they are cut to the shorter.
    np.testing.assert_array_equal(both[0]["mel"], corpus.map(al.LogMel())[0]["features"][:48])
    np.testing.assert_array_equal(
        both[0]["features"], corpus.map(al.Gain(20), al.Fbank())[0]["features"]
    )


@pytest.mark.parametrize("short", ["pad", "wrap"])
@pytest.mark.parametrize(
    "front_end", [al.LogMel.hifigan(sample_rate=16000), al.LogMel(n_fft=1024, hop=256)]
)
def test_a_vocoders_mel_and_waveform_stay_aligned(front_end, short):
    lengths = [3000, 7937, 8191, 8192, 8193, 8500, 30_000]
    plain = al.from_records([{"audio": noise(n, n), "sample_rate": 16000} for n in lengths])
    corpus = plain.map(al.Copy("audio", into="wave"), front_end, al.Crop(32, short=short))
    loader = al.Loader(corpus, al.Batches(7), shuffle=False)
    assert loader.shapes[0]["wave"][0] == (7, 8192) and loader.shapes[0]["features"][0] == (
        7,
        32,
        80,
    )
    for batch in loader.iterate(4):
        for record, mel, wave in zip(plain, batch["features"], batch["wave"], strict=True):
            whole = front_end(record)["features"]
            (start,) = (whole == mel[0]).all(axis=1).nonzero()[0]
            audio = np.pad(record["audio"], (0, 256))[
                : 256 * len(whole) if short == "wrap" else None
            ]
            mode = "wrap" if short == "wrap" else "constant"
            np.testing.assert_array_equal(mel, np.pad(whole, ((0, 32), (0, 0)), mode)[start:][:32])
            np.testing.assert_array_equal(
                wave, np.pad(audio, (0, 8192), mode)[256 * start :][:8192]
            )


@pytest.mark.parametrize(
    ("short", "expected"),
    [("keep", [1, 2, 3]), ("pad", [1, 2, 3, 0, 0, 0, 0]), ("wrap", [1, 2, 3, 1, 2, 3, 1])],
)
def test_a_record_that_is_too_short(short, expected):
    corpus = al.from_records([{"audio": np.arange(1.0, n), "sample_rate": 10} for n in (4, 30)])
    cropped = corpus.map(al.Crop(seconds=0.7, short=short))
    assert cropped[0]["audio"].tolist() == expected
    assert cropped.lengths().tolist() == [len(expected), 7]
    # A record that is long enough gets the same crop whatever `short` is.
    np.testing.assert_array_equal(cropped[1]["audio"], corpus.map(al.Crop(7))[1]["audio"])


def test_seconds_are_counted_at_each_records_own_rate():
    corpus = al.concat([ramps(9000, rate=8000), ramps(9000, rate=1000)], prefixes=["a", "b"])
    assert [len(r["audio"]) for r in corpus.map(al.Crop(seconds=0.25))] == [2000, 250]


def test_padding_follows_an_mp3s_true_length(data):
    clip = al.from_table({"audio": [str(data / "audio/lhotse/common_voice_en_651325.mp3")]})
    steps = al.Copy("audio", into="clean"), al.Crop(114_100, short="wrap")
    record, audio = clip.map(*steps)[0], clip[0]["audio"]
    for found in (record["audio"], record["clean"], clip.map(steps[1])[0]["audio"]):
        np.testing.assert_array_equal(found, np.append(audio, audio[:52]))


def test_copies_give_the_same_batches_on_processes_and_ranks():
    steps = al.Copy("audio", into="clean"), al.Gain(probability=0.5), al.Crop(64, short="wrap")
    corpus = ramps(*range(40, 100)).map(*steps)
    loader = al.Loader(corpus, al.Batches(20), workers=0)
    halves = [{n: v[1::2] for n, v in batch.items()} for batch in loader.iterate(1)]
    assert_same_batches(loader.shard(1, 2).iterate(1), halves)
    assert_same_batches(
        al.Loader(corpus, al.Batches(20), workers=1, processes=True), loader.iterate(1)
    )


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda: [al.Copy("audio", into="sample_rate")], "not in use"),
        (lambda: [al.Copy("wave", into="b")], "no field 'wave'"),
        (lambda: [al.Copy("audio", into="b"), al.Speed(0.9)], "A Copy can come after it"),
        (lambda: [al.Crop()], "exactly one of frames and seconds"),
        (lambda: [al.Crop(9, short="loop")], "'keep', 'pad', 'wrap'"),
        (lambda: [al.Crop(seconds=1, field="tokens")], "'tokens' has none"),
    ],
)
def test_mistakes_are_named(steps, message):
    with pytest.raises(al.UsageError, match=message):
        one(audio=noise(90), sample_rate=100, tokens=[1, 2]).map(*steps())


def test_a_view_stays_apart_when_a_users_transform_declares_it_anew():
    class Anew(al.Transform):
        def declare(self, schema):
            old = schema.varying("view")
            return schema.with_field("view", al.Field(lengths=old.lengths, rate=old.rate))

        def __call__(self, record, rng):
            return record

    views = ramps(*[900] * 20).map(al.Copy("audio", into="view", aligned=False), Anew())
    batch = whole_batch(views.map(al.Crop(50)))
    assert (batch["audio"][:, 0] != batch["view"][:, 0]).sum() >= 18
    assert len(views.chunk(450)) == 40
    with pytest.raises(al.UsageError, match="Cut the records first"):
        views.map(al.Crop(50, field="view")).chunk(50)


def test_features_of_a_copy_do_not_replace_others_in_silence():
    corpus = one(audio=noise(800), sample_rate=16000).map(al.Copy("audio", into="b"), al.Fbank())
    with pytest.raises(al.UsageError, match="Fbank of 'b' would replace 'features'"):
        corpus.map(al.Fbank(field="b"))
    assert corpus.without("features").map(al.Fbank(8, field="b"))[0]["features"].shape == (3, 8)


def test_an_unaligned_copy_is_cropped_beside_durations():
    speech = al.synthetic_corpus()[:1].map(
        al.Copy("audio", into="prompt", aligned=False), al.Fbank()
    )
    corpus = speech.join("phones", {"m1-00": [(0, 0.5, "a"), (0.5, 1, "b")]}, kind="durations")
    record = corpus.map(al.Crop(seconds=0.5, field="prompt"))[0]
    assert (len(record["prompt"]), record["phones"].sum()) == (8000, len(record["features"]))
    with pytest.raises(al.UsageError, match="^Crop.* changes the records' frames"):
        corpus.map(al.Crop(50, field="features"))
