"""Where one way of answering a query gives way to another. All of them give the same answer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GeometryTuning:
    index_rows: int = 500  # Fewer rows are not worth an index.
    diameter_tree_dimensions: int = 5  # In more, boxes bound the farthest pair less well than balls do.
    tile_dimensions: int = 32  # In more, boxes rule out few pairs, and matrix products measure them soonest.
    # The spanning tree is Prim's on fewer rows, and between these numbers of dimensions.
    boruvka_rows: int = 3000
    prim_dimensions: tuple[int, int] = 9, 100


DEFAULT = GeometryTuning()
