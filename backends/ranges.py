"""A form with k open, taken a few numbers of clusters at a time."""

from collections.abc import Iterator
from dataclasses import replace

from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import CountRule


def by_count(form: NormalForm, one_at_a_time: bool = False) -> Iterator[NormalForm]:
    """The form over growing ranges of k, as a model grows with the largest; one k at a time if rules use it."""
    counts = form.counts[form.counts <= form.blocks.count]
    while len(counts):
        low = int(counts[0])
        high = low if form.pending or one_at_a_time else int(counts[counts <= 2 * low + 2][-1])
        counts = counts[counts > high]
        limits = (*form.count_rules, CountRule(low, high, DERIVED))
        part = form.at(low) if form.pending else replace(form, count_rules=limits)
        if len(part.counts) and part.blocks.count >= low:
            yield part
