"""Draws the README's chart from the first table of docs/performance.md.

python -m benchmarks.chart
"""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
ROW = re.compile(r"^\| (?P<what>[^|]+) \| (?P<baseline>[^|]+) \|.*\| \*\*(?P<ratio>[\d.]+)x\*\* \|", re.MULTILINE)


def main() -> None:
    table = (DOCS / "performance.md").read_text(encoding="utf-8").split("\n## ")[1]
    rows = list(ROW.finditer(table.replace("`", "")))
    figure = Figure(figsize=(9, 0.9 + 0.34 * len(rows)), layout="constrained")
    axes = figure.subplots()
    names = [f"{row['what']}, against {row['baseline']}" for row in rows]
    bars = axes.barh(names, [float(row["ratio"]) for row in rows], 0.65, color="#33589e")
    axes.bar_label(bars, [f"{row['ratio']}x" for row in rows], padding=3)
    axes.axvline(1, color="#888", linewidth=1)
    axes.set_xlabel("times as fast, on a CPU")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fpkd"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
