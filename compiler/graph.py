"""Superseded by `support.graphs`."""

from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Sets
from knowclust.support.graphs import *  # noqa: F403
from knowclust.support.graphs import from_edges


def cannot_graph(form: NormalForm) -> Sets:
    """The listed cannot-links, between blocks. One inside a block is left out, so look for those first."""
    block = form.blocks.of_row
    return from_edges(form.blocks.count, block[form.cannot.a], block[form.cannot.b])
