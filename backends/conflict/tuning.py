"""The tuning constants of explaining a conflict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ConflictTuning:
    # What follows the minimal unsatisfiable subset gets only so long, at the default effort.
    narrowing_seconds: float = 4.0
    ways_out_seconds: float = 5.0
    confirming_seconds: float = 0.25  # For testing that what a proof cited is infeasible by itself.
    rotation_steps: int = 40  # Of model rotation for each link, before the next question.

    all_listed_rows: int = 300  # With no more rows, implied pairs may be listed among them all;
    listed_rows: int = 1500  # otherwise among those of the proof, if they are no more than this.
    counted_links: int = 200  # An argument by counting tends to need every must-link, so few are questioned.

    bound_changes: int = 12  # How many numbers, each in one direction, are tried as ways out.
    # With more rows, a question may take seconds, so only quick refutations guide the search.
    large_rows: int = 5000
    unrepaired_components: int = 12  # With more, one repair settles every value of a bound on moves.
    enumerated_conflicts: int = 8  # So few are hit optimally without loading a solver.
    many_links: int = 100_000  # Among more, each conflict takes long to find, and annealing needs the time.
