import pytest

torch = pytest.importorskip("torch")


def test_rows_that_lack_an_input_do_not_hide_a_mean_over_labels():
    from agnostic_loader.adapters.torch.reduction import Reduction, Sample, measure

    text = {"labels": torch.tensor([[1, 1, 1]])}
    speech = {"labels": torch.tensor([[5, -100, -100]]), "frame_mask": torch.ones(1, 9)}
    both = speech | {"labels": torch.cat([text["labels"], speech["labels"]])}
    found = measure(
        [(Sample(text, 1), Sample(speech, 1), Sample(both, 2))],
        lambda trial: [1.0, 5.0, 2.0],
        both,
        torch.device("cpu"),
        has_global_count=False,
    )
    assert found == Reduction("labels", "labels")
