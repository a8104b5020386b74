"""A batch's arrays as tensors on their device."""

from typing import Any

import torch

from agnostic_loader.basics.aliases import Array, Batch
from agnostic_loader.errors import UsageError

Tensors = dict[str, torch.Tensor]

_BATCHES_AHEAD_ON_CUDA = 2


class Transfer:
    """Moves batches to a device. On CUDA, they are pinned and copied ahead on a side stream."""

    def __init__(self, device: torch.device | None) -> None:
        self._device, self._stream, self.depth = device, None, 0
        if device is not None and device.type == "cuda":
            # CUDA's current device is thread-local, and another thread sends the batches.
            index = torch.cuda.current_device() if device.index is None else device.index
            self._device = torch.device("cuda", index)
            self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call,unused-ignore]
            self.depth = _BATCHES_AHEAD_ON_CUDA

    def send(self, batch: Batch) -> dict[str, Any]:
        tensors = {name: _as_tensor(name, values) for name, values in batch.items()}
        moving = [name for name in tensors if not name.endswith("_lengths")]
        if self._stream is None:
            if self._device is not None:
                tensors.update({name: tensors[name].to(self._device) for name in moving})
            return {"tensors": tensors, "copied": None}
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            for name in moving:
                tensors[name] = tensors[name].pin_memory().to(self._device, non_blocking=True)
            return {"tensors": tensors, "copied": self._stream.record_event()}

    def arrive(self, sent: dict[str, Any]) -> Tensors:
        tensors: Tensors = sent["tensors"]
        if sent["copied"] is not None:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(sent["copied"])
            for tensor in tensors.values():
                if tensor.is_cuda:  # Keeps the side stream from reusing memory that is in use.
                    tensor.record_stream(stream)
        return tensors


def _as_tensor(name: str, values: Array) -> torch.Tensor:
    if values.dtype.isbuiltin != 2:
        return torch.from_numpy(values.astype("int64") if values.dtype.kind in "iu" else values)
    # NumPy knows bfloat16 and float8 only through ml_dtypes, whose arrays torch does not take.
    if not isinstance(dtype := getattr(torch, values.dtype.name, None), torch.dtype):
        raise UsageError(f"{name!r} has the type {values.dtype}, which torch lacks.")
    return torch.from_numpy(values.view(f"i{values.itemsize}")).view(dtype)
