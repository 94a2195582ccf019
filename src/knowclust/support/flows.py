"""Minimum-cost flows on any network, by OR-Tools' cost scaling."""

import numpy as np

from knowclust.support.arrays import Ints


def minimum_cost_flow(tails: Ints, heads: Ints, capacities: Ints, costs: Ints, supplies: Ints) -> Ints | None:
    """The flow on each arc, or None if the nodes' supplies cannot be routed. A demand is a negative supply."""
    from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

    flow = SimpleMinCostFlow()
    arcs = flow.add_arcs_with_capacity_and_unit_cost(tails, heads, capacities, costs)
    flow.set_nodes_supplies(np.arange(len(supplies)), supplies)
    if (status := flow.solve()) == flow.INFEASIBLE:
        return None
    if status != flow.OPTIMAL:
        raise RuntimeError(f"the minimum-cost flow ended with {status}")
    return np.asarray(flow.flows(arcs), np.int64)
