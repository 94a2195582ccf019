"""Small terms of every kind, for the conformance suites. They come from the oracle's random programs.

A new kind of term is found by itself, and the suites fail until `oracle.py` has a maker whose statements lower to it.
"""

import importlib
import itertools
import pkgutil
from dataclasses import dataclass
from functools import cache

import numpy as np
from oracle import KINDS as MAKERS
from oracle import random_case

import knowclust as kc
from knowclust.compiler import terms
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.term import Term


def _kinds():
    modules = [
        importlib.import_module(m.name) for m in pkgutil.iter_modules(terms.__path__, f"{terms.__name__}.")
    ]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    return sorted(
        (c for c in classes if issubclass(c, Term) and hasattr(c, "name")), key=lambda c: c.__name__
    )


# Only a source or optional rows give the others, which tests/selection checks.
KINDS = [kind for kind in _kinds() if kind.__name__ not in ("InUse", "SoftPins", "Ties")]


@dataclass(frozen=True)
class TermCase:
    """One statement at a fixed k, and one of the terms that it lowers to."""

    source: str
    program: object
    model: object
    term: Term

    def __repr__(self):
        return self.source

    @property
    def with_spare_cluster(self):
        """The term, able to judge a cluster numbered k."""
        is_sited = type(self.term).__name__ == "Radius"
        return self.term.at_sites(np.r_[np.arange(self.model.k), 0]) if is_sited else self.term

    @property
    def alone(self):
        """The model with no other term."""
        return self.model.with_terms([self.term])


@cache
def clusterings(n, k):
    """Every way to put n rows into k numbered clusters, none empty."""
    return [Clustering(np.array(y), k) for y in itertools.product(range(k), repeat=n) if len(set(y)) == k]


@cache
def _all_cases():
    found = []
    for seed, (maker, repeat) in enumerate(itertools.product(MAKERS, range(10))):
        case = random_case(
            seed, kinds=[maker], soft=False, k=2 + repeat // 2 % 2, n=5 + (repeat == 9), rules=1
        )
        case.rules[-1].weight = 2 if repeat % 2 else None
        program = kc.compile(case.source, data=case.data).program
        if len((model := program.model).counts):
            found += [TermCase(case.source, program, model, term) for term in model.terms]
    return found + list(_at_sites())


def _at_sites():
    rules = "Radius(3)", "cluster 1: radius <= 3", "cluster 0: diameter <= 3", "Diameter(3)"
    rng = np.random.default_rng(0)  # The entries of one term share their rows and sites.
    data, sites = ({name: rng.integers(0, 5, count) for name in "xy"} for count in (5, 3))
    for rule, prefix in itertools.product(rules, ("", "soft 2: ")):
        source = f'features x, y; metric manhattan; clusters at "s.csv"; minimize sse; {prefix}{rule}'
        program = kc.compile(source, data=data, tables={"s.csv": sites}).program
        for term in program.model.terms:
            if type(term).__name__ in ("Radius", "GivenDiameter"):
                yield TermCase(source, program, program.model, term)


def cases(kind, most=24):
    """Up to `most` cases of exactly this kind, spread over all the statements that give it."""
    found = [case for case in _all_cases() if type(case.term) is kind]
    assert len(found) >= 3, f"the oracle has no maker for {kind.__name__}"
    return [found[i] for i in np.unique(np.linspace(0, len(found) - 1, most).astype(int))]
