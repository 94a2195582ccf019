"""A model with k open, taken a few numbers of clusters at a time."""

from collections.abc import Iterator

from knowclust.compiler.model.model import CountRule, Model


def by_count(model: Model, one_at_a_time: bool = False) -> Iterator[Model]:
    """The model over growing ranges of k, as a formula grows with the largest; one k at a time if rules use it."""
    counts = model.counts[model.counts <= model.components.count]
    while len(counts):
        low = int(counts[0])
        high = low if model.pending or one_at_a_time else int(counts[counts <= 2 * low + 2][-1])
        counts = counts[counts > high]
        part = model.at(low) if model.pending else model.plus(CountRule(low, high))
        if len(part.counts) and part.components.count >= low:
            yield part
