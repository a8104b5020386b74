"""Manifests of millions of records, with LibriSpeech-like transcripts and exact lengths."""

from pathlib import Path

import numpy as np

_FRAMES = range(200, 1700, 3)
_LINKS = 150
_WORDS = "THE OF AND TO THAT HE WAS THROUGH HIS WITH BEFORE HAD LITTLE YOU HER NOT ALWAYS".split()


def write_manifest(folder: Path, count: int) -> Path:
    """Ids are unsorted, and all paths differ, though by links they lead to a few real files."""
    rng = np.random.default_rng(0)
    rows = []
    for frames in _FRAMES:
        np.save(folder / f"{frames}.npy", np.zeros((frames, 8), np.float32))
        rows.append(f"{frames}.npy,{frames},{' '.join(rng.choice(_WORDS, frames // 32))}\n")
    for link in range(_LINKS):
        (folder / f"part{link}").symlink_to(".")
    numbers = rng.permutation(max(count, len(rows) * _LINKS**2))[:count]
    with (folder / "manifest.csv").open("w") as file:
        file.write("id,path,frames,text\n")
        for number in map(int, numbers):
            place, row = divmod(number, len(rows))
            first, second = place % _LINKS, place // _LINKS % _LINKS
            file.write(f"utterance-{number:09},part{first}/part{second}/{rows[row]}")
    return folder / "manifest.csv"
