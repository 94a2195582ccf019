"""TF-IDF as scikit-learn's defaults define it, on polars, which splits a large column sooner."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from knowclust.support.arrays import Floats


def _words(texts: Sequence[str]) -> pl.LazyFrame:
    """A line for each word of two characters or more, with the row that it stands in."""
    words = pl.col("word").str.to_lowercase().str.extract_all(r"\w\w+")
    frame = pl.LazyFrame({"word": texts}, {"word": pl.String}).select(words)
    return frame.with_row_index("row").explode("word").drop_nulls()


def vocabulary(texts: Sequence[str]) -> tuple[tuple[str, ...], Floats]:
    """The words in order, and each one's inverse document frequency."""
    found = _words(texts).group_by("word").agg(pl.col("row").n_unique()).sort("word").collect()
    return tuple(found["word"]), np.log((1 + len(texts)) / (1 + found["row"].to_numpy())) + 1


def term_weights(texts: Sequence[str], terms: Sequence[str], rarity: Floats) -> csr_array:
    known = pl.LazyFrame({"word": terms}, {"word": pl.String}).with_row_index("term")
    rows, columns = _words(texts).join(known, "word").select("row", "term").collect().to_numpy().T
    places = rows.astype(np.int32), columns.astype(np.int32)
    return csr_array((rarity[columns], places), shape=(len(texts), len(terms)))  # Repeats add up.
