import numpy as np
import pytest

import agnostic_loader as al
from agnostic_loader.planning.policies import packed


def plainly(items, limits, most_items, pool):
    """The rows, by the rule in `pack`'s docstring."""
    rows, waiting = [], []

    def take(item):
        if fits := (items[[*rows[-1], item]].sum(axis=0) <= limits).all():
            rows[-1].append(item)
            waiting.remove(item)
        return fits

    for first in range(0, len(items), pool):
        waiting += range(first, min(first + pool, len(items)))
        while len(waiting) > (pool // 2 if first + pool < len(items) else 0):
            rows.append([])
            while waiting and len(rows[-1]) < max(1, most_items - 1) and take(waiting[0]):
                pass
            while len(rows[-1]) < most_items:
                gap = limits[0] - items[rows[-1], 0].sum()
                largest = sorted((-items[n, 0], n) for n in waiting if items[n, 0] <= gap)
                if not any(take(item) for _, item in largest[:8]):
                    break
    return rows


@pytest.mark.parametrize("seed", range(40))
def test_rows_are_filled_by_the_stated_rule(seed, monkeypatch):
    monkeypatch.setattr(packed, "_POOL", 64)
    rng = np.random.default_rng(seed)
    limits = rng.choice([1, 7, 8, 100, 2**40], rng.integers(1, 5))
    items = rng.integers(0, limits // rng.choice([1, 2, 5]) + 1, (rng.integers(300), len(limits)))
    most_items = int(rng.choice([1, 2, 3, 50]))
    order, starts = packed.pack(list(items.T), limits.tolist(), most_items)
    found = [row.tolist() for row in np.split(order, starts[1:])[:-1]]
    assert found == plainly(items, limits, most_items, 64)


@pytest.mark.parametrize("endless", [False, True])
def test_records_start_at_multiples_of_the_stride(endless):
    speech = al.synthetic_corpus()[:40].map(al.Fbank(3), al.Copy("features", into="clean"))
    corpus = speech.map(al.Tokenize(al.Vocabulary.from_text(speech.column("text"))))
    policy, pad = al.Packed(2, frames=403, length_multiple=4), {"features": -7.0}
    loader = al.Loader(corpus, policy, pad=pad, masks=True, endless=endless, steps_per_epoch=6)
    for batch in loader.iterate(1):
        segments = batch["features_segments"]
        assert segments.shape == (2, 400) and (batch["features"][segments == 0] == -7).all()
        assert (batch["features_mask"] == (segments > 0)).all()
        for row, slot in np.argwhere(batch["valid"]):
            (frames,) = np.nonzero(segments[row] == slot + 1)
            assert frames[0] % 4 == 0
            record = corpus[batch["index"][row, slot]]
            np.testing.assert_array_equal(batch["features"][row, frames], record["features"])
            np.testing.assert_array_equal(batch["clean"][row, frames], record["features"])
            assert batch["features_positions"][row, frames].tolist() == list(range(len(frames)))
        for own in batch["tokens_segments"]:  # Tokens are not in time, and have no gaps.
            assert (np.diff((own > 0).astype(int)) <= 0).all()


def test_a_strided_model_has_the_same_ctc_losses_packed_and_alone():
    torch = pytest.importorskip("torch")
    speech = al.synthetic_corpus()[:30]
    vocabulary = al.Vocabulary.from_text(speech.column("text"))
    corpus = speech.map(al.Tokenize(vocabulary), al.Fbank(8), al.Cmvn())
    torch.manual_seed(0)
    model = torch.nn.Conv1d(8, len(vocabulary), 4, stride=4)

    def scores(features):
        padded = np.pad(features, ((0, -len(features) % 4), (0, 0)))
        return model(torch.tensor(padded).T).T.log_softmax(-1)

    def loss(values, tokens):
        lengths = [len(values)], [len(tokens)]
        return torch.nn.functional.ctc_loss(values, torch.tensor(tokens), *lengths).item()

    def worst_difference(multiple):
        batch = al.Loader(corpus, al.Packed(3, frames=800, length_multiple=multiple)).batch(0)
        ratios = []
        for row, slot in np.argwhere(batch["valid"]):
            record = corpus[batch["index"][row, slot]]
            own = scores(batch["features"][row])[batch["features_segments"][row, ::4] == slot + 1]
            ratios.append(
                loss(own, record["tokens"]) / loss(scores(record["features"]), record["tokens"])
            )
        return np.abs(np.subtract(ratios, 1)).max()

    assert worst_difference(4) < 1e-5 < 1e-2 < worst_difference(1)
