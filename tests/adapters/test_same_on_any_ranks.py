"""Every recipe, on real processes that talk over 127.0.0.1, against a plain loop."""

import functools
import importlib
import json
import sys

import numpy as np
import pytest
from forked_ranks import run_forked
from support import environment, free_port, has_cuda

pytest.importorskip("lightning")
pytest.importorskip("transformers")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

recipes = importlib.import_module("recipes")
reference = functools.cache(recipes.reference)


@pytest.mark.parametrize(
    ("device", "world"), [("cpu", 1), ("cpu", 2), ("cpu", 3), ("cuda", 1), ("cuda", 2)]
)
def test_the_gradient_and_the_evaluation_loss_are_those_of_one_process(tmp_path, device, world):
    if device == "cuda" and not has_cuda():
        pytest.skip("needs a CUDA device")
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    shared |= {"WORLD_SIZE": str(world), "LOCAL_WORLD_SIZE": str(world), "GLOO_SOCKET_IFNAME": "lo"}
    variables = [environment(RANK=str(n), LOCAL_RANK=str(n), **shared) for n in range(world)]
    if device == "cuda":
        on_gpu = {"DEVICE": device, "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
        on_gpu |= {"NCCL_SOCKET_IFNAME": "lo", "NVIDIA_TF32_OVERRIDE": "0"}
        variables = [each | on_gpu | {"NODE_RANK": each["RANK"]} for each in variables]
    run_forked(tmp_path, [sys.executable, recipes.__file__, tmp_path], variables)
    for rank in range(world):
        result, wrong = json.loads((tmp_path / f"{rank}.json").read_text()), []
        for recipe, case, found in result["outcomes"]:
            expected = reference(*case)
            error = np.linalg.norm(np.subtract(found["change"], expected["change"]))
            errors = (
                error / np.linalg.norm(expected["change"]),
                found["loss"] / expected["loss"] - 1,
            )
            if not np.all(np.abs(errors) < 1e-3):
                wrong.append(f"{recipe} {case}: {errors}")
        assert result["outcomes"] and not wrong, "\n".join(wrong)
        # Only the last model, whose loss is a sum plus a mean, fits no reduction.
        assert ["neither a sum" in text for text in result["unfit"]] == [True] * (world > 1)
