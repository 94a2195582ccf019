"""The classical methods' constants."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClassicalTuning:
    # The k-means methods.
    most_starts: int = 10
    items_in_all_starts: int = 10_000
    effort_of_a_pass: float = 0.05  # Of the local search, where it assigns ILOFIWKM's rows.

    # Hierarchies.
    checkpoint_clusters: int = 400  # Growing again starts from so many clusters, or a quarter of all.
    regroup_seconds: float = 5.0  # A cut that takes longer to decide is passed over for a finer one.
    full_effort_components: int = 400  # Under links alone, fewer need a search that is as much shorter.
    scipy_seconds: float = 2.0  # The longest job that SciPy is given.
    spanning_tree_columns: int = 8  # In more, a spanning tree takes as long as all the distances do.
    power_passes: int = 4  # For the axis that a divisive split starts across.
    two_means_passes: int = 20

    # DBSCAN.
    chunk_pairs: int = 4_000_000
    eps_sample: int = 2000
    core_share: float = 0.9  # Of the rows, under `eps=auto`.
    regrow_neighbours: int = 8  # So many nearest rows nearly always hold a dense place together.
