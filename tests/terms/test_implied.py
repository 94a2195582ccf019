import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import knowclust as kc
from knowclust.compiler.terms.implied import all_cannot_links, all_must_links, beyond_links
from knowclust.support.geometry.pairs import far_pairs, farthest_pairs, within_radius


def pairs(links):
    return list(zip(links.a.tolist(), links.b.tolist(), strict=True))


def test_links_are_those_that_each_statement_stands_for():
    data = {"x": [0, 1, 2, 3, 4, 10], "g": list("AABBCC")}
    source = (
        "features x\nTogether(0, 1, 2)\nML(3, 2)\nFeaturesApart(g = A, g = C)\nApart(3, 4, 5)\nDiameter(7.5)"
    )
    model = kc.compile(source, data=data).model
    assert pairs(all_must_links(model)) == [(0, 1), (0, 2), (1, 2), (2, 3)]
    apart = {*itertools.product([0, 1], [4, 5]), *itertools.combinations([3, 4, 5], 2), (2, 5)}
    assert pairs(all_cannot_links(model)) == sorted(apart)


@pytest.mark.parametrize(("n", "width"), [(40, 1), (40, 30), (1700, 2)])
def test_listed_pairs_agree_with_scipy(n, width):
    points = np.random.default_rng(n).random((n, width)) + 1e6
    lengths = cdist(points, points)
    far, near = np.quantile(lengths, [0.98, 0.05]) + 1e-7
    assert np.array_equal(far_pairs(points, far), np.nonzero(np.triu(lengths > far)))
    reached = within_radius(points, near)
    assert np.array_equal((reached.owners, reached.members), np.nonzero((lengths <= near) & (lengths > 0)))
    a, b = farthest_pairs(points, far, np.arange(n))
    assert lengths[a[0], b[0]] == lengths.max()
    assert (lengths[a, b] > far).all()
    assert not len(farthest_pairs(points, lengths.max() + 1e-7, np.arange(n))[0])


@pytest.mark.parametrize("rule", ["Together(rows)", "Apart(rows)", "Diameter(0.5)"])
def test_too_many_pairs_are_refused(rule):
    model = kc.compile(rule, data=np.random.default_rng(0).random((20_000, 2))).model
    with pytest.raises(kc.Error, match="can be listed"):
        all_must_links(model), all_cannot_links(model)


def test_what_links_cannot_say():
    source = (
        "features x\nML(0, 1)\nApart(1, 2, 3)\nDiameter(5)\nMaxSize(3)\nsoft 1: Diameter(2)\nsoft 1: CL(0, 3)"
    )
    assert beyond_links(kc.compile(source, data={"x": range(6)}).model).origins().tolist() == [3, 4]
