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
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([each["job"] for each in results], [each["ratio"] for each in results], 0.6)
    labels = [f"{each['ratio']:.1f} × {each['fastest_peer']}" for each in results]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlim(0, 1.6 * max(each["ratio"] for each in results))
    axes.set_xlabel("throughput on two cores, where the fastest peer is 1")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
