"""Maximum matching in a general graph, by Edmonds's blossoms.

The libraries' versions are weighted and cubic. This one grows a tree from every unmatched vertex at once and
augments along many paths in a pass, which reaches a million vertices.
"""

import numpy as np

from knowclust.support.arrays import Ints, Sets
from knowclust.support.interrupt import Expired, poll
from knowclust.support.jit import kernel
from knowclust.support.union_find import root_of

_EVEN, _ODD = 1, 2


def match(graph: Sets, enough: int, expired: Expired) -> Ints:
    """Each vertex's mate or -1, in a matching that has `enough` pairs or else is maximum."""
    mate, pairs = np.full(len(graph), -1), 0
    augment = _augment.sized(10 * (len(graph) + len(graph.members)))
    while pairs < enough and (more := augment(graph.starts, graph.members, mate)):
        poll(expired)
        pairs += more
    return mate


@kernel
def _augment(starts: Ints, members: Ints, mate: Ints) -> int:
    """One pass, which returns how many pairs it added. From an even vertex v the way to its root is
    `mate[v]`, `back[mate[v]]`, and so on; a tree that has been augmented is left alone from then on.
    """
    n = len(mate)
    parity, root, blossom = np.zeros(n, np.int64), np.arange(n), np.arange(n)
    back, queue, mark = np.full(n, -1), np.empty(n, np.int64), np.full(n, -1)
    done = queued = added = 0
    for v in range(n):
        if mate[v] < 0:
            parity[v], queue[queued] = _EVEN, v
            queued += 1
    while done < queued:
        v = queue[done]
        done += 1
        for entry in range(starts[v], starts[v + 1]):
            w = members[entry]
            if mate[root[v]] >= 0:
                break
            if parity[w] == 0:
                parity[w], back[w], root[w] = _ODD, v, root[v]
                parity[mate[w]], root[mate[w]], queue[queued] = _EVEN, root[v], mate[w]
                queued += 1
            elif parity[w] == _ODD or mate[root[w]] >= 0:
                continue
            elif root[v] != root[w]:
                for end in (v, w):
                    odd = mate[end]
                    while odd >= 0:
                        even = back[odd]
                        after = mate[even]
                        mate[odd], mate[even] = even, odd
                        odd = after
                mate[v], mate[w] = w, v
                added += 1
            elif root_of(blossom, v) != root_of(blossom, w):
                top, other = root_of(blossom, v), root_of(blossom, w)
                while top < 0 or mark[top] != entry:  # Climb from both ends in turn until the paths meet.
                    if top >= 0:
                        mark[top] = entry
                        top = -1 if mate[top] < 0 else root_of(blossom, back[mate[top]])
                    top, other = other, top
                for even, across in ((v, w), (w, v)):
                    first = even
                    while root_of(blossom, even) != top:
                        back[even], across = across, mate[even]
                        if parity[across] == _ODD:
                            parity[across], queue[queued] = _EVEN, across
                            queued += 1
                        even = back[across]
                    last, even = even, first
                    while even != last:  # Join only now: the walk above stops on reaching `top`'s blossom.
                        blossom[root_of(blossom, even)] = blossom[root_of(blossom, mate[even])] = top
                        even = back[mate[even]]
    return added
