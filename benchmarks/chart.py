"""Draws the results that `throughput.py --json` wrote."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())[::-1]
    figure = Figure(figsize=(10, 1 + 0.4 * len(results)), layout="constrained")
    axes = figure.subplots()
    for key, label, colour, shift, wording in (
        ("ratio", "default", "tab:blue", 0.2, "{ratio:.1f} × {fastest_peer}"),
        ("numpy_ratio", "NumPy alone", "lightsteelblue", -0.2, "{numpy_ratio:.1f}"),
    ):
        places = [row + shift for row in range(len(results))]
        bars = axes.barh(places, [each[key] for each in results], 0.4, color=colour, label=label)
        axes.bar_label(bars, [wording.format(**each) for each in results], padding=4, fontsize=8)
    axes.set_yticks(range(len(results)), [each["job"] for each in results])
    axes.legend(loc="upper right", frameon=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.6, y=0.01)
    axes.set_xlabel("throughput on two cores, where the fastest peer is 1")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
