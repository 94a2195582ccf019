"""The descent that takes every kind of rule, hard or soft."""

import numpy as np

from knowclust.backends.kmeans.mixed.flat import Flat
from knowclust.backends.kmeans.mixed.layered import Layered, coarse_size
from knowclust.backends.kmeans.mixed.limits import gather_limits
from knowclust.backends.kmeans.mixed.model import build_model
from knowclust.backends.kmeans.mixed.votes import Nearby, Poll, stated_poll
from knowclust.backends.memetic.descent import Descent
from knowclust.backends.memetic.items import Items
from knowclust.compiler.normal import NormalForm
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


def descent(form: NormalForm, items: Items, pool: Pool, budget: Budget) -> Descent:
    if form.objective.space is not None and len(items) > 2 * coarse_size(form.k):
        return Layered(form, items, pool, budget)
    neighbours = [Nearby(rule, budget.expired).neighbours(np.arange(form.n)) for rule in form.neighbours]
    separations = [Nearby(rule, budget.expired).separation() for rule in form.separations]
    poll = Poll.join([stated_poll(form), *separations, *neighbours])
    limits = gather_limits(form.cluster_rules, form.n, form.k, items.penalty)
    return Flat(form, items, build_model(form, items, limits, poll), budget, poll.rough)
