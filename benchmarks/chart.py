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
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    axes = figure.subplots()
    jobs = [each["job"] for each in results]
    compiled = [each["compiled_ratio"] or each["ratio"] for each in results]
    longer = axes.barh(jobs, compiled, 0.6, color="lightsteelblue", label='engine="numba"')
    axes.barh(jobs, [each["ratio"] for each in results], 0.6, label="default")
    labels = [
        f"{each['ratio']:.1f}{f' or {best:.1f}' * (best != each['ratio'])} × {each['fastest_peer']}"
        for each, best in zip(results, compiled, strict=True)
    ]
    axes.bar_label(longer, labels, padding=4, fontsize=9)
    axes.legend(loc="upper right", frameon=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlim(0, 1.8 * max(compiled))
    axes.set_xlabel("throughput on two cores, where the fastest peer is 1")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
