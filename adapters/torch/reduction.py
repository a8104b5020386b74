"""How a model's own loss combines rows: as a sum, or as a mean over rows, tokens or frames.

The ranks' losses add up to the global batch's only if each is scaled to match. A model does not
state its reduction, so its loss on pairs of rows is compared with its loss on each row alone.
"""

import contextlib
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from agnostic_loader.errors.messages import warn

IGNORED_LABEL = -100

_ROUNDING = 1e-5
_MOST_RELATIVE_ERROR = 0.02
"""This tolerance leaves room for half precision."""


class Reduction(NamedTuple):
    kind: str
    """"sum", "rows", or a key of `_COUNTERS`."""
    name: str = ""
    """The name of the model's input whose labels, mask or lengths are counted."""

    def divisor(self, inputs: Any, rows: int) -> torch.Tensor:
        if self.name and self.name not in inputs:  # As rows of text alone have no frames.
            return torch.tensor(0)
        return _COUNTERS[self.kind](inputs[self.name]) if self.name else torch.tensor(rows)


SUM, ROWS = Reduction("sum"), Reduction("rows")
_COUNTERS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "labels": lambda values: (values != IGNORED_LABEL).sum(),
    "shifted labels": lambda values: (values[..., 1:] != IGNORED_LABEL).sum(),
    "mask": torch.count_nonzero,
    "lengths": torch.sum,
}


class Sample(NamedTuple):
    """The model's inputs for a few rows."""

    inputs: Any
    rows: int


Trial = tuple[Sample, Sample, Sample]
"""Two samples, and then both in one batch."""


def measure(
    trials: Iterable[Trial],
    losses_of: Callable[[Trial], list[float]],
    inputs: Any,
    device: torch.device,
    *,
    has_global_count: bool,
) -> Reduction:
    """The reduction that best explains the trials. `inputs` are those of any one batch."""
    candidates = _candidates(inputs, has_global_count)
    errors, total, cause = dict.fromkeys(candidates, 0.0), 0.0, ""
    try:
        with torch.no_grad(), _random_states_kept(device):
            for trial in trials:
                if all(map(math.isfinite, losses := losses_of(trial))):
                    total += abs(losses[2])
                    for each in candidates:
                        errors[each] += abs(_combined(each, trial, losses) - losses[2])
    except Exception as error:  # A contrastive loss, for example, may need more rows.
        cause = f"fails on one or two rows in evaluation mode, with {error!r}"
    least = min(errors.values())
    if cause or least > _MOST_RELATIVE_ERROR * total:
        cause = cause or "is neither a sum over rows nor a mean over rows, labels or frames"
        warn(
            f"The model's loss {cause}. So each rank computes it on its own rows, and the "
            "gradient depends a little on the number of ranks."
        )
        return min((each for each in candidates if each in (SUM, ROWS)), key=errors.__getitem__)
    # Among the candidates whose errors differ only by rounding, take the likeliest.
    return next(each for each in candidates if errors[each] <= 2 * least + _ROUNDING * total)


def _candidates(inputs: Any, has_global_count: bool) -> list[Reduction]:
    """The reductions that these inputs allow, with the likeliest first."""
    tensors = inputs if isinstance(inputs, Mapping) else {}
    found = [SUM] if has_global_count or "weight" in tensors else []
    others = []
    for name, values in tensors.items():
        if not isinstance(values, torch.Tensor):
            continue
        if name == "labels":
            found.append(Reduction("labels", name))
        if "length" in name:
            others.append(Reduction("lengths", name))
        elif values.ndim > 1 and ("mask" in name or not values.is_floating_point()):
            others += [Reduction(kind, name) for kind in ("labels", "shifted labels", "mask")]
    return list(dict.fromkeys([*found, ROWS, *others, SUM]))


def _combined(reduction: Reduction, trial: Trial, losses: list[float]) -> float:
    """The loss that both samples together would have under this reduction."""
    if reduction == SUM:
        return losses[0] + losses[1]
    first, second = (float(reduction.divisor(*sample)) for sample in trial[:2])
    return (first * losses[0] + second * losses[1]) / max(first + second, 1)


@contextlib.contextmanager
def _random_states_kept(device: torch.device) -> Iterator[None]:
    """Restores the generators, since resumed and unbroken runs measure at different steps."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
