"""What is ambiguous in a column may show only when partitions are put together."""

import numpy as np
import pandas as pd
import pytest

import knowclust as kc

N = 3000


def table(filler, first, last):
    cells = np.full(N, filler, object)
    cells[[100, 2900]] = first, last
    x = np.where(np.arange(N) % 500 == 7, -99, np.arange(N))
    return pd.DataFrame({"id": np.arange(N) + 1, "x": x, "g": cells})


def outcome(rules, data):
    try:
        problem = kc.compile(f"features x; clusters 2\n{rules}", data)
    except kc.Error as error:
        return error.diagnostics[0].message.partition(":")[0], error.diagnostics[0].help
    result = problem.verify((np.arange(N) >= 1000) * 1)
    return [(v.message, v.miss, v.places) for v in result.violations], pytest.approx(result.objective)


@pytest.mark.parametrize(
    ("rules", "cells", "is_refused"),
    [
        ("TogetherBy(g)", ("u", "-", "-"), True),
        ('TogetherBy(g); empty "-" in g', ("u", "-", "-"), False),
        ('TogetherBy(g); empty "" in g', ("u", "-", "-"), False),
        ("ApartBy(g)", ("-1", "0", "1"), True),
        ("ApartBy(g)", ("-1", "0", "-2"), False),
        ("TogetherBy(g)", ("5", "1.1", "1.10"), True),
        ("TogetherBy(exact(g))", ("5", "1.1", "1.10"), False),
        ("TogetherBy(loose(g))", ("u", "07", "7"), False),
        ("CL(200, 2000)", ("u", "u", "u"), True),
        ('data "d" id none; ML(999, 1000)', ("u", "u", "u"), False),
        ("MinSize(40%); NotMoreThanCTogether(50%, g = u)", ("u", "v", "v"), False),
        ("empty -99 in x; missing mean; MinSize(40%)", ("u", "v", "v"), False),
    ],
)
def test_partitions_are_read_as_one_table(spread, rules, cells, is_refused):
    data = table(*cells)
    expected = outcome(rules, data)
    assert isinstance(expected[0], str) == is_refused
    assert outcome(rules, spread(data)) == expected
