"""What the opening sentence, the table of requests and the report's map show."""

import numpy as np
import pytest

import knowclust as kc
from knowclust.outputs.account import highlights
from knowclust.outputs.report.page import page
from knowclust.outputs.report.panels import panels
from knowclust.outputs.report.projection import Projection

HALVES = [0, 0, 1, 1]


def labelled(k):
    """Size moves every gauge far more than the kind does. The first label is wrong."""
    rng, kinds = np.random.default_rng(0), np.arange(150) % k
    cells = rng.normal(0, 0.2, (150, 4)) + rng.normal(0, 3, (150, 1)) + 2 * np.eye(4)[kinds]
    said = ["k1", *(f"k{kind}" for kind in kinds[1:30]), *[None] * 120]
    source = f"features a, b, c, d; clusters {k}; metric learned; soft: Labels(kind)"
    return kc.compile(source, data={**dict(zip("abcd", cells.T, strict=True)), "kind": said}).verify(kinds)


@pytest.mark.parametrize("k", [2, 3])
def test_a_learned_metric_is_drawn_by_the_features(k):
    result = labelled(k)
    projection = Projection.of(result.program, result.labels)
    places = projection.at(np.arange(150))
    assert projection.points.shape == (150, 4) and projection.names[0] == "first discriminant"
    assert len(np.unique(places.round(2), axis=0)) > 140
    places = places[:, : k - 1]
    centres = np.array([places[result.labels == each].mean(axis=0) for each in range(k)])
    assert (np.linalg.norm(places[:, None] - centres, axis=2).argmin(axis=1) == result.labels).all()
    assert Projection.of(result.program).names[0] == "first principal component"


def test_labels_are_counted_one_by_one():
    result = labelled(3)
    assert highlights(result) == "29 of 30 labels kept."
    assert str(result).count("29 of 30 labels kept") == 2 and "cases" not in str(result)


def test_alike_says_how_far_apart_the_clusters_are():
    data = {"age": [10, 30, 11, 31]}
    result = kc.compile("clusters 2; soft: Alike(age, 0)", data=data).verify(HALVES)
    assert highlights(result) == "Means and spreads at most 10% of a standard deviation apart."
    assert "10% of a standard deviation apart: mean(age)" in str(result)
    result = kc.compile("clusters 2; soft: Alike(age, 0); soft: ML(0, 1); soft: ML(0, 2)", data=data).verify(
        HALVES
    )
    assert highlights(result).endswith("apart, 1 of 2 other wishes met.")
    assert highlights(kc.compile("soft: Alike(age, 1)", data=data).verify(HALVES)) == "2 of 2 wishes met."


def test_a_request_says_that_it_has_more_quantities():
    result = kc.compile("clusters 2; Fair(site, 0.1)", data={"site": list("pqr") * 4}).verify([0, 1] * 6)
    assert "; and 1 more" in str(result)


def test_a_wish_in_a_loop_keeps_its_weight():
    assert "soft 3: ML(p, 0)" in str(
        kc.compile("points 4; for p in rows { soft 3: ML(p, 0) }").verify(HALVES)
    )


def test_a_name_is_not_broken_across_lines_and_stays_escaped():
    data = {"name": ["A-1", "<b> c", "<i>", "d"]}
    html = page(kc.compile("clusters 2", data=data, id="name").verify(HALVES))
    assert "<p><span>A-1,</span> <span>&lt;b&gt; c</span></p>" in html and "<p>&lt;i&gt;, d</p>" in html


def drawn(panel):
    from matplotlib.figure import Figure

    panel.draw(axes := Figure().add_subplot())
    return axes


def test_shares_are_charted_as_percentages():
    result = kc.compile("clusters 2; Fair(kind, 0.4)", data={"kind": list("pqpp")}).verify(HALVES)
    assert drawn(panels(result)[0]).yaxis.get_major_formatter()(0.25, 0) == "25%"


@pytest.mark.parametrize("features", ["x, y", "geo(y, x)"])
def test_the_centres_are_drawn_at_the_sites(features):
    data = {"x": [0, 1, 10, 11], "y": [0, 1, 8, 9]}
    sites = {"name": ["unused", "west", "east"], "x": [5, -2, 13], "y": [5, 3, 7]}
    problem = kc.compile(f'features {features}; clusters 2 at "s" id name', data=data, tables={"s": sites})
    axes = drawn(panels(problem.verify(["west", "west", "east", "east"]))[0])
    places = {text.get_text(): text.xy for text in axes.texts}
    assert places == {"west": pytest.approx((-2, 3)), "east": pytest.approx((13, 7))}


def test_many_small_clusters_are_told_by_their_sizes():
    result = kc.compile("points 52").verify(np.r_[np.arange(40), np.arange(30, 40), 39, 39])
    assert highlights(result) == "22 rows joined into 10 clusters, 30 alone."
    html = page(result)
    assert "<td>1</td><td>30</td><td>30</td>" in html and "<details" not in html
    assert "<th>rows</th></tr><tr><td>39</td><td>39, 49, 50, 51</td>" in html
