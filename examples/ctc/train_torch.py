"""A CTC model in PyTorch, for python or torchrun. A rerun goes on from the last checkpoint."""

import math
import os
import time

import pipeline
import torch
import torch.distributed as dist
from torch import nn

import agnostic_loader as al
from agnostic_loader.adapters.torch import to_torch

WIDTH, DILATIONS = 96, (1, 2, 4, 2)


class Model(nn.Module):
    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.input = nn.Linear(pipeline.BINS * pipeline.STACK, WIDTH)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(WIDTH, WIDTH, 5, dilation=step, padding="same") for step in DILATIONS
        )
        self.summaries = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in DILATIONS)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in DILATIONS)
        self.output = nn.Linear(WIDTH, symbols)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        present = (torch.arange(features.shape[1]) < lengths[:, None]).to(features)[..., None]
        hidden = self.input(features)
        for convolve, summarise, norm in zip(
            self.convolutions, self.summaries, self.norms, strict=True
        ):
            inputs = norm(hidden) * present
            mean = inputs.sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp(min=1)
            hidden = hidden + (convolve(inputs.mT).mT + summarise(mean)).relu()
        return self.output(hidden).log_softmax(-1)


def loss_of(model: nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """This rank's part of the global batch's mean loss."""
    scores = model(batch["features"], batch["features_lengths"]).transpose(0, 1)
    # A filler row has no frames, which ctc_loss does not take; its weight is 0.
    frames = batch["features_lengths"].clamp(min=1)
    losses = nn.functional.ctc_loss(
        scores, batch["tokens"], frames, batch["tokens_lengths"], reduction="none"
    )
    return (batch["weight"] * losses).sum()


def summed(value: torch.Tensor) -> float:
    value = value.detach().clone()
    if dist.is_initialized():
        dist.all_reduce(value)
    return value.item()


def main() -> None:
    options = pipeline.arguments(__doc__, "--epochs", 20)
    rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    if world_size > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    def say(message: str) -> None:
        if rank == 0:
            print(message, flush=True)

    data = pipeline.load(options)
    loader = al.Loader(data.train, data.batching)
    say(loader.describe())
    torch.manual_seed(0)
    total = options.epochs * loader.steps()
    model = Model(len(data.vocabulary)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    rate = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min(10 * (step + 1) / total, 0.5 + math.cos(math.pi * step / total) / 2),
    )
    batches = to_torch(loader, device=device)
    parts = {"model": model, "optimizer": optimizer, "rate": rate, "loader": batches}

    checkpoint = options.checkpoints / "last.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)
        say(f"resumed after step {rate.last_epoch}")
    shared = nn.parallel.DistributedDataParallel(model) if world_size > 1 else model

    started = time.perf_counter()
    for epoch in range(batches.epoch, options.epochs):
        for batch in batches:
            loss = loss_of(shared, batch)
            optimizer.zero_grad()
            (loss * world_size).backward()  # DDP averages gradients, and the weights already do.
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            rate.step()
            if (step := rate.last_epoch) % options.log_every == 0:
                say(f"step {step} epoch {epoch} loss {summed(loss)!r}")
            if rank == 0 and (step % options.save_every == 0 or step == total):
                options.checkpoints.mkdir(parents=True, exist_ok=True)
                partial = checkpoint.with_suffix(".partial")
                torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
                partial.replace(checkpoint)
    say(f"waited {batches.seconds_waited:.1f} s of {time.perf_counter() - started:.1f} s for data")

    correct = 0
    for batch in to_torch(data.test, device=device):
        with torch.no_grad():
            best = model(batch["features"], batch["features_lengths"]).argmax(-1)
        columns = (best, batch["features_lengths"], batch["index"])
        correct += pipeline.count_correct(data, *(column.tolist() for column in columns))
    accuracy = summed(torch.tensor(correct, device=device)) / len(data.test.corpus)
    say(f"accuracy {accuracy:.3f} on {len(data.test.corpus)} utterances")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
