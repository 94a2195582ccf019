"""The known families of programs, each with its class and the result that the class rests on."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

ClassName = Literal["P", "NP-complete", "unclassified"]


class Family(StrEnum):
    NO_COUNT = "no number of clusters"
    ONE_CLUSTER = "one cluster"
    FINEST = "a cluster for each must-link component"
    NO_RULES = "no binding rules"
    MUST_LINKS = "must-links"
    TWO_CLUSTERS = "two clusters"
    TWO_SIZES = "two clusters with sizes"
    TWO_COUNTS = "two clusters, one counted set"
    TWO_DNF = "two clusters, one DNF formula"
    TWO_SAT = "two clusters, anchored clauses"
    TWO_XOR = "two clusters, exclusive-ors"
    SIDES = "sets kept apart"
    LOW_DEGREE = "low degree"
    INDUCTIVE = "q-inductive"
    NESTED_COUNTS = "sizes and nested counts"
    NUMBERED_SIZES = "sizes of numbered clusters"
    ONE_AXIS = "one-axis diameter"
    ONE_AXIS_SIZES = "one-axis diameter with sizes"
    ONE_WINDOW = "one window"
    NEIGHBOUR = "neighbour"
    CONNECTED = "connected"
    ML_DNF = "must-links in DNF"
    ML_CHOICE = "must-link choice sets"
    CL_CHOICE = "cannot-link choice sets"
    CL_CHOICE_TWO = "cannot-link choice sets, two clusters"

    COLOURING = "graph colouring"
    ML_CNF = "must-links in CNF"
    CL_CNF = "cannot-links in CNF"
    CL_DNF = "cannot-links in DNF"
    FORMULAS = "formulas over links"
    CYCLE_PACKING = "one-way must-link choice sets"
    LINKED_NEIGHBOUR = "neighbour with links"
    OVERLAPPING_COUNTS = "overlapping counts"
    BIN_PACKING = "counts with must-links"
    SUMS = "bounded sums"
    CONNECTED_PARTS = "connected parts"
    BISECTION = "balanced cut"
    COVERING = "covering by sites"

    OTHER = "other"


EASY = {
    Family.NO_COUNT: "No allowed number of clusters fits the rows and their must-links, as counting shows.",
    Family.ONE_CLUSTER: "One cluster is allowed, and if it breaks a rule then so does every allowed "
    "clustering. Checking that one clustering decides the program.",
    Family.FINEST: "A cluster for each must-link component is allowed, and if that breaks a rule then so does "
    "every allowed clustering. Checking that one clustering decides the program.",
    Family.NO_RULES: "No hard rule forbids any clustering, so every k from 1 to the number of rows works.",
    Family.MUST_LINKS: "The hard rules only keep rows together. Their transitive closure gives components, "
    "and every k from 1 to the number of components works.",
    Family.TWO_CLUSTERS: "With at most two clusters, links are parity equations. Two-colouring meets them "
    "or finds an odd cycle.",
    Family.TWO_SIZES: "With at most two clusters, each linked group can go two ways round. A subset-sum "
    "table over the rows then decides the sizes.",
    Family.TWO_COUNTS: "With at most two clusters, each linked group can go two ways round. A subset-sum "
    "table over the rows of the one counted set then decides its bounds.",
    Family.TWO_DNF: "With at most two clusters, each alternative of the one formula in disjunctive normal "
    "form is decided by two-colouring.",
    Family.TWO_SAT: "With at most two clusters, two-atom clauses that all mention one row are 2-SAT.",
    Family.TWO_XOR: "With at most two clusters, exclusive-ors of links are linear equations modulo 2, "
    "which Gaussian elimination decides.",
    Family.SIDES: "Each rule keeps two sets apart. Rows on the same side of every rule can share a cluster, "
    "and there are clusters enough for each combination of sides.",
    Family.LOW_DEGREE: "No must-link component is kept apart from more than {q} others, which is fewer than "
    "the {k} clusters allowed. So greedy colouring cannot get stuck, in any order.",
    Family.INDUCTIVE: "The cannot-link graph is {q}-inductive (its degeneracy is {q}), and {k} clusters are "
    "allowed. So greedy colouring in reverse deletion order cannot get stuck.",
    Family.NESTED_COUNTS: "The rules bound only sizes and counts of sets that are disjoint or nested. "
    "Assigning the rows round robin spreads every set evenly, so arithmetic decides.",
    Family.NUMBERED_SIZES: "The rules bound only sizes, so adding up the least and the greatest decides.",
    Family.ONE_AXIS: "The diameter is along one axis, so a sweep in sorted order finds the fewest clusters.",
    Family.ONE_AXIS_SIZES: "The diameter is along one axis, so some answer cuts the sorted rows into runs. "
    "Dynamic programming finds runs of the right sizes.",
    Family.ONE_WINDOW: "Each cluster must fit in one window, so a sweep in order of the rows' starts finds "
    "the fewest clusters.",
    Family.CONNECTED: "The only rule is that clusters are connected. Each island needs one, and a spanning "
    "forest of the adjacent pairs gives any more.",
    Family.NEIGHBOUR: "Rows with no neighbour must be alone, and a spanning forest of the neighbouring "
    "pairs gives clusters for the rest.",
    Family.ML_DNF: "The one formula is a disjunction of sets of must-links. The closure of each "
    "alternative is tried in turn.",
    Family.ML_CHOICE: "Each row has at most one must-link choice set. Every cluster then needs a free row "
    "or a cycle of choices, and strong components or a maximum matching find enough of them.",
    Family.CL_CHOICE: "Each row has at most one cannot-link choice set. Keeping one choice from each "
    "leaves a graph so sparse that greedy colouring cannot get stuck.",
    Family.CL_CHOICE_TWO: "With two clusters and at most one cannot-link choice set a row, each row must "
    "lead to a free row or an even cycle of choices. Finding even cycles is polynomial, though SAT is "
    "quicker for long ones.",
}

HARD = {
    Family.COLOURING: "Keeping rows apart in three clusters or more is graph colouring, and no condition "
    "that makes it easy is known to hold here.",
    Family.ML_CNF: "Clauses of must-links can state vertex cover, and with two clusters, satisfiability.",
    Family.CL_CNF: "Clauses of cannot-links can state not-all-equal satisfiability, from two clusters on.",
    Family.CL_DNF: "With three clusters or more, each alternative of a formula with cannot-links is a "
    "graph colouring problem.",
    Family.FORMULAS: "Clauses that mix must-links and cannot-links can state satisfiability.",
    Family.CYCLE_PACKING: "With must-link choice sets that are not mutual, reaching this many clusters "
    "means packing disjoint directed cycles.",
    Family.LINKED_NEIGHBOUR: "A neighbour rule makes each row choose among its neighbours, and with links "
    "such choices can state satisfiability.",
    Family.OVERLAPPING_COUNTS: "Bounds on the counts of overlapping sets can state not-all-equal "
    "satisfiability, from two clusters on.",
    Family.BIN_PACKING: "Fitting must-link components into clusters of bounded size or count is bin packing, "
    "with k as part of the input.",
    Family.CONNECTED_PARTS: "Dividing a graph into connected parts is hard from two parts on, if their sizes "
    "are bounded or they must hold given rows.",
    Family.BISECTION: "A bound on the cut of clusters of bounded size can state minimum bisection.",
    Family.SUMS: "A bound on each cluster's sum of a column can state the partition problem.",
    Family.COVERING: "Choosing so many sites that every row is within reach of one is set cover.",
}

UNKNOWN_REASON = "No polynomial algorithm and no proof of hardness is known for this mix of rules."


@dataclass(frozen=True)
class Complexity:
    """The class of deciding feasibility, for the narrowest known family that holds a program's hard rules."""

    name: ClassName
    reason: str
    family: Family
    hard_statements: tuple[int, ...] = ()  # Origins of the statements that keep it out of P.
    easy_k: int | None = None  # The least larger number of clusters that is known to put it in P.
