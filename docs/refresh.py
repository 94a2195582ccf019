"""Brings the manual's programs, transcripts and pictures up to date: python docs/refresh.py [PAGE...]

A block marked `kc PATH` is a copy of that file. In one marked `console`, each line that starts with `$` is a command,
`kc` or `head` or one piped into the other, and the other lines are its output.
A picture in figures/ that has an example's name shows its answer.
"""

import contextlib
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from click.testing import CliRunner

import knowclust as kc
from knowclust.cli.main import kc as command

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)
_CHARTS = 2


def output_of(line):
    line, _, head = line.partition(" | head -")
    if head:
        return "".join(output_of(line).splitlines(keepends=True)[: int(head)])
    program, *arguments = shlex.split(line)
    if program == "head":
        count, path = arguments
        return "".join(Path(path).read_text().splitlines(keepends=True)[: -int(count)])
    assert program == "kc", line
    done = CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert done.exit_code != 2, done.output
    return done.stdout


def transcripts(block):
    """Each command of a `console` block, with the output that the block shows."""
    parts = re.split(r"^\$ (.*)\n", block, flags=re.MULTILINE)
    return list(zip(parts[1::2], parts[2::2], strict=True))


def refreshed(block):
    kind, text = block.groups()
    if kind == "console":
        text = "\n".join(f"$ {line}\n{output_of(line)}" for line, _ in transcripts(text))
    elif kind.startswith("kc examples/"):
        text = (ROOT / kind.removeprefix("kc ")).read_text()
    return f"```{kind}\n{text}```"


def draw_records(result, folder):
    """Scored pairs have no map. This shows the largest groups that the pairs above a half would make."""
    import numpy as np
    import polars as pl
    from matplotlib.figure import Figure
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    labels = result.labels
    records, pairs = (pl.read_csv(folder / f"{name}.csv") for name in ("records", "candidates"))
    position = {name: at for at, name in enumerate(records["record"])}
    a, b = (np.array([position[name] for name in pairs[side]]) for side in "ab")
    likely = pairs["score"].to_numpy() > 0.5
    _, group = connected_components(coo_array((likely[likely], (a[likely], b[likely])), (len(labels),) * 2))
    figure = Figure((10, 2.4), layout="constrained")
    for each, axes in zip(
        np.argsort(-np.bincount(group), kind="stable"), figure.subplots(1, 4), strict=False
    ):
        rows = sorted(np.flatnonzero(group == each).tolist(), key=lambda row: labels[row])
        place = dict(zip(rows, np.exp(2j * np.pi * np.arange(len(rows)) / len(rows)), strict=True))
        for pair in np.flatnonzero(likely & (group[a] == each)):
            ends, is_kept = np.array([place[a[pair]], place[b[pair]]]), labels[a[pair]] == labels[b[pair]]
            axes.plot(ends.real, ends.imag, "-" if is_kept else "--", color="0.3" if is_kept else "C3")
        for row, person in zip(rows, np.unique(labels[rows], return_inverse=True)[1], strict=True):
            box = {"boxstyle": "round", "facecolor": ("#aec7e8", "#ffbb78", "#98df8a")[person % 3]}
            axes.text(place[row].real, place[row].imag, records["source"][row], ha="center", bbox=box, size=9)
        axes.set(xlim=(-1.5, 1.5), ylim=(-1.2, 1.3), aspect="equal")
        axes.set_axis_off()
    return figure


def draw_parts(result, folder):
    """Plain k-means beside the answer, on the two axes that best separate the answer's clusters."""
    import polars as pl
    from matplotlib.figure import Figure
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    parts = pl.read_csv(folder / "parts.csv")
    gauges, is_labelled = parts.drop("part", "fault").to_numpy(), parts["fault"].is_not_null().to_numpy()
    points = LinearDiscriminantAnalysis(n_components=2).fit_transform(gauges, result.labels)
    shown = {"Plain k-means": kc.compile("clusters 4", data=gauges).solve(), "metric learned": result}
    figure = Figure((10, 3.6), layout="constrained")
    for (title, each), axes in zip(shown.items(), figure.subplots(1, 2), strict=True):
        axes.scatter(*points.T, s=10, c=[f"C{label}" for label in each.labels])
        axes.set(title=title, xticks=[], yticks=[])
    axes.scatter(*points[is_labelled].T, s=36, facecolors="none", edgecolors="black", label="labelled")
    axes.legend()
    return figure


def draw_arms(result, folder):
    """Each arm's patients, with their mean and standard deviation."""
    import numpy as np
    import polars as pl
    from matplotlib.figure import Figure

    patients, figure = pl.read_csv(folder / "patients.csv"), Figure((10, 2.8), layout="constrained")
    across = result.labels + np.random.default_rng(0).uniform(-0.25, 0.25, len(patients))
    for column, axes in zip(("age", "bmi", "systolic", "crp"), figure.subplots(1, 4), strict=True):
        cells = patients[column].to_numpy()
        arms = [cells[result.labels == arm] for arm in range(3)]
        axes.scatter(across, cells, s=6, c=[f"C{label}" for label in result.labels])
        axes.errorbar(range(3), [*map(np.mean, arms)], [*map(np.std, arms)], fmt="ko", capsize=6)
        axes.set(title=column, xlabel="arm", xticks=range(3))
    return figure


def save(figure, path):
    """With a palette, a picture takes a quarter of the room."""
    from PIL import Image

    figure.savefig(path, dpi=90, bbox_inches="tight")
    Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


def draw_report(result, folder):
    """The report's map beside the last of its charts; or, with no map, the charts alone."""
    from matplotlib.figure import Figure

    from knowclust.outputs.report.figure import draw_panel
    from knowclust.outputs.report.panels import panels

    shown = panels(result)
    large, small = ([panel for panel in shown if panel.is_large == is_large] for is_large in (True, False))
    if large:
        small, height = small[-_CHARTS:], min(5.0, 0.8 + 6 * large[0].shape)
        figure = Figure((10, height), layout="constrained")
        grid = figure.add_gridspec(_CHARTS, 2, width_ratios=[2, 1])
        draw_panel(large[0], figure.add_subplot(grid[:, 0]), has_title=False)
        places = [grid[at, 1] for at in range(len(small))]
    else:
        small, figure = small[-3:], Figure((10, 2.6), layout="constrained")
        places = list(figure.add_gridspec(1, 3))
    for panel, place in zip(small, places, strict=False):
        draw_panel(panel, figure.add_subplot(place), has_title=True)
    return figure


def refresh(page):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        text = BLOCK.sub(refreshed, page.read_text())
    page.write_text(text)
    for path in re.findall(r"^```kc (examples/.*)", text, re.MULTILINE):
        if (picture := f"figures/{Path(path).stem}.png") in text:
            effort = re.search(rf"^\$ kc run {re.escape(path)} .*--effort (\S+)", text, re.MULTILINE)
            result = kc.load(ROOT / path).solve(effort=float(effort[1]) if effort else 1)
            draw = {"records": draw_records, "parts": draw_parts, "arms": draw_arms}.get(
                Path(path).stem, draw_report
            )
            save(draw(result, (ROOT / path).parent), ROOT / "docs" / picture)


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:] or [ROOT / "README.md", *ROOT.glob("docs/*.md")]):
        refresh(page.resolve())
