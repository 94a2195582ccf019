"""Draws the README's picture: python docs/make_picture.py"""

from pathlib import Path

from matplotlib.figure import Figure

import knowclust as kc
from knowclust.outputs.report.panels import panels

HERE = Path(__file__).parent
shown = {
    panel.title: panel for panel in panels(kc.load(HERE.parent / "examples/pandemic/districts.kc").solve())
}
figure = Figure(figsize=(9, 4.2), layout="constrained")
layout = [["Clusters", "diameter"], ["Clusters", "sum(people)"]]
for title, axes in figure.subplot_mosaic(layout, width_ratios=[5, 4]).items():
    shown[title].draw(axes)
    axes.set_title(title, loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
figure.savefig(HERE / "figures/districts.png", dpi=90)
