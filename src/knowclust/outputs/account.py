"""The sentences about a whole result, which the terminal summary and the report share."""

from collections.abc import Iterator

import numpy as np

from knowclust.compiler.model.site_metric import Coordinates
from knowclust.compiler.model.term import counted
from knowclust.compiler.tables.dimensions import DATE
from knowclust.compiler.tables.shapes import GEOMETRY
from knowclust.compiler.verify.sse import cluster_means, sum_of_squares
from knowclust.labels import UNCLUSTERED
from knowclust.outcome import Outcome, abridged
from knowclust.outputs.asked import Request, requests
from knowclust.outputs.enclaves import enclaves
from knowclust.outputs.wording import MOST_ITEMS_SHOWN, number, one_line, percent, rounded, short_place, some
from knowclust.support.arrays import Floats, Ints

NOT_SHRUNK = "A limit stopped the shrinking, so some of these may play no part."
TO_SOFTEN = "To get a clustering, write `soft:` before these rules, or loosen them. They then hold as nearly as they can."
_SUSPECTS_SHOWN = 6
_TO_GO_ON = "give a longer --time-limit, more --effort or another --seed, with the backend `auto`"
_MOST_IMBALANCE_TOLD = 0.25
_MOST_CLUSTERS_TOLD_UNUSED = 50
_MANY_CLUSTERS, _FEW_ROWS = 30, 4


def headline(result: Outcome) -> str:
    if result.explanation is not None:
        return next(iter(result.explanation.story), "no clustering meets these statements")
    if result.violations:
        return f"these labels break {counted(len(result.violations), 'statement')}"
    if result.clusters is not None:
        clusters, rows = counted(result.clusters, "cluster"), counted(result.program.n, "row")
        return f"{clusters} of {rows}; every hard rule is met"
    if result.interrupted:
        return "interrupted"
    return result.note or "no clustering was found, and none was ruled out"


def highlights(result: Outcome) -> str:
    """What was achieved, as one sentence in the user's units; or nothing."""
    if not result.clusters or result.verdict is None:
        return ""
    parts = ["all connected"] * is_connected(result)
    if (source := result.program.source) is not None and result.clusters < len(source):
        parts.insert(0, f"{result.clusters:,} of {len(source):,} possible clusters in use")
    parts += [*_balance(result), *_compactness(result)]
    if has_many_small_clusters(result) and result.program.dataset.features is None:
        sizes = result.verdict.clustering.sizes[: result.clusters]
        if 0 < (alone := int((sizes == 1).sum())) < len(sizes):
            joined = f"{sizes.sum() - alone:,} rows joined into {counted(len(sizes) - alone, 'cluster')}"
            parts += [joined, f"{alone:,} alone"]
    if result.moved is not None:
        parts.append(f"{counted(result.moved, 'row')} moved")
    if left := sum(len(rows) for _, rows in left_out(result)):
        parts.append(f"{counted(left, 'row')} left out")
    sentence = ", ".join([*parts, *_wishes(result)])
    return sentence and f"{sentence[0].upper()}{sentence[1:]}."


def _wishes(result: Outcome) -> Iterator[str]:
    """How many are met. `Alike` and `Labels` have measures of their own, since a slight miss fails many of their cases."""
    assert result.verdict is not None
    wishes = sum(rule.iterations for rule in result.program.rules if rule.weight is not None)
    listed, told = requests(result) if wishes else [], list[Request]()
    alike = [each for each in listed if each.unlikeness is not None]
    if any(each.failures for each in alike):
        gap = percent(max(each.unlikeness or 0 for each in alike), upwards=True)
        yield f"means and spreads at most {gap} of a standard deviation apart"
        told += alike
    for each in (each for each in listed if each.labels_kept):
        yield each.labels_kept
        told.append(each)
    if wishes := wishes - sum(each.cases for each in told):
        missed = sum(failure.places for failure in result.verdict.soft) - sum(each.failures for each in told)
        yield f"{wishes - missed:,} of {wishes:,} {'other ' * bool(told)}{'wish' if wishes == 1 else 'wishes'} met"


def is_connected(result: Outcome) -> bool:
    """Whether a rule speaks of pieces, and each cluster is just one."""
    return any(each.label == "pieces" and (each.values == 1).all() for each in result.quantities)


def has_many_small_clusters(result: Outcome) -> bool:
    """As in record linkage, where the sizes say more than each cluster's own figures."""
    k = result.clusters or 0
    return k > _MANY_CLUSTERS and result.program.n < _FEW_ROWS * k and not result.names


def unused(result: Outcome) -> list[str]:
    """The names of a short source's clusters that are not in use. Of many sites, it is the chosen few that matter."""
    source, names = result.program.source, set(result.names or ())
    if source is None or result.verdict is None or len(source) > _MOST_CLUSTERS_TOLD_UNUSED + len(names):
        return []
    return (
        [name for name in source.table.row_names() if name not in names] if source.data_rows is None else []
    )


def _balance(result: Outcome) -> Iterator[str]:
    """Of the sums that are bounded from both sides, or that an objective evens out."""
    k = result.clusters or 0
    evened = " ".join(
        goal.label for goal in result.program.objective.goals if goal.has("range", "largest", "smallest")
    )
    for quantity in result.quantities if k > 1 else ():
        values, label = quantity.values[:k], quantity.label
        is_held = np.isfinite(quantity.low).all() and np.isfinite(quantity.high).all()
        if not (label == "size" or label.startswith("sum(")) or quantity.dimension is DATE:
            continue
        if not (is_held or label in evened) or (mean := abs(values.mean())) == 0:
            continue
        what, off = label.removeprefix("sum(").removesuffix(")"), np.abs(values - values.mean()).max() / mean
        if label == "size" and np.ptp(values) <= 1:
            sizes = " or ".join(f"{size:,.0f}" for size in np.unique(values))
            yield f"{sizes} {'row' if sizes == '1' else 'rows'} each"
        elif off <= _MOST_IMBALANCE_TOLD:
            yield f"within {percent(off, upwards=True)} of equal in {what}" if off else f"equal in {what}"


def is_map(result: Outcome) -> bool:
    """Whether the features are a position, so that a distance between rows is a length that people know."""
    features, cells = result.program.dataset.features, result.program.dataset.cells
    if features is None or features.kind == "geo":
        return features is not None
    if features.columns[0].startswith(f"{GEOMETRY}.") and len(features.names) == 2:
        return not features.reshapes
    if len(features.names) != 2 or features.reshapes or features.cosine or features.has_times:
        return False
    return (
        isinstance(cells, np.ndarray)
        and 0.2 < (np.ptp(cells[:, 0]) + 1e-300) / (np.ptp(cells[:, 1]) + 1e-300) < 5
    )


def _compactness(result: Outcome) -> Iterator[str]:
    metric, weights = result.program.objective.metric, result.program.objective.weights
    sites = result.program.objective.sites
    if result.sse is None or not result.has_all_rows or "noise" in result.details:
        return
    # A learned space's coordinates are probabilities, which any clustering explains nearly in full.
    if result.program.learned:
        return
    if sites is not None or (metric is not None and is_map(result)):
        placed = result.row_clusters >= 0
        weights = np.ones(placed.sum()) if weights is None else weights[placed]
        if weights.any():
            length = rounded(np.average(_to_centres(result), weights=weights))
            is_geo = getattr(metric, "kind", "") == "geo" and (
                sites is None or isinstance(sites.metric, Coordinates)
            )
            yield f"{f'{length} km' if is_geo else f'a distance of {length}'} to the centre on average"
    elif metric is not None and (result.row_clusters >= 0).all():
        total = sum_of_squares(metric.points, weights, np.zeros(result.program.n, np.int64), 1)
        if total > 0 and (result.clusters or 0) > 1:
            yield f"{percent(max(0, 1 - result.sse / total))} of the features' variance explained"


def _to_centres(result: Outcome) -> Floats:
    """Of each row that is in a cluster."""
    metric, weights = result.program.objective.metric, result.program.objective.weights
    placed = result.row_clusters >= 0
    if (sites := result.program.objective.sites) is not None and result.verdict is not None:
        return result.verdict.clustering.to_centres(sites.metric)[placed]
    assert metric is not None and result.clusters is not None
    points, labels = metric.points[placed], result.row_clusters[placed]
    centres = cluster_means(points, None if weights is None else weights[placed], labels, result.clusters)[
        labels
    ]
    if metric.kind != "geo":
        return np.linalg.norm(points - centres, axis=1)
    angles = np.arctan2(np.linalg.norm(np.cross(points, centres), axis=1), (points * centres).sum(axis=1))
    return angles * np.linalg.norm(points[0])


def moves(result: Outcome) -> str:
    """What a repair moved, or what has moved since `previous`."""
    assert result.moved_rows is not None
    claims = {True: ", the fewest possible", False: ", not proved to be the fewest", None: ""}
    names = result.program.table.given.row_names(result.moved_rows[: MOST_ITEMS_SHOWN + 1])
    return f"{counted(len(result.moved_rows), 'row')}{claims[result.details.get('least')]}" + (
        f": {some(names)}" if names else ""
    )


def changes(result: Outcome) -> str:
    """To the table, since the earlier clustering."""
    new, retired = result.changed_rows
    return f"{counted(new, 'new row')}, {counted(retired, 'retired id')}" if new or retired else ""


def left_out(result: Outcome) -> Iterator[tuple[str, Ints]]:
    """For each reason why rows are in no cluster, their positions in the table as it was given."""
    table = result.program.table
    if not result.has_all_rows:
        return
    if table.whole is not None and table.positions is not None:
        yield "dropped as outliers or for empty cells", np.delete(np.arange(table.whole.n), table.positions)
    if result.verdict is not None and len(rows := np.flatnonzero(result.row_clusters == UNCLUSTERED)):
        yield "noise" if "noise" in result.details else "left out", table.given_rows(rows)


def method(result: Outcome) -> Iterator[tuple[str, str]]:
    """The solver's own figures, and how the answer was found."""
    goals, verdict = result.program.objective.goals, result.verdict
    if verdict is not None and verdict.sse is not None:
        yield "sse", number(verdict.sse)
    if verdict is not None and result.penalty is not None:
        cost, penalty = number(verdict.soft_cost), number(result.penalty)
        yield "soft cost", f"{cost}, at a penalty of {penalty} for each unit missed"
    if result.bound and result.status != "optimal":  # A bound of 0 seldom says anything.
        first = f" in {one_line(goals[0].label, 40)}" if sum(goal.needs_proof for goal in goals) > 1 else ""
        yield "bound", f"nothing is better than {number(result.bound, goals[0].parts[0][1].dimension)}{first}"
    if (learned := result.program.learned) is not None:
        given = (len(learned.evidence.labels), "label"), (len(learned.evidence.links), "link")
        yield "metric", "learned from " + " and ".join(counted(*each) for each in given if each[0])
        if likely := ["-".join(each.rows) for each in result.suspects if each.doubt > 0.5]:
            more = f" and {len(likely) - _SUSPECTS_SHOWN:,} more" * (len(likely) > _SUSPECTS_SHOWN)
            yield "suspects", f"likely to be wrong: {', '.join(likely[:_SUSPECTS_SHOWN])}{more}"
    if scores := result.scores.items():
        shown = (f"{k}:\N{NO-BREAK SPACE}{score:.3f}{'*' * (k == result.clusters)}" for k, score in scores)
        yield "silhouette", "by k (* chosen)  " + "  ".join(shown)
    if result.backend != "verifier":
        yield "class", f"{result.complexity}: {result.complexity.family}"
        inner = f" ({result.details['method']})" if "method" in result.details else ""
        interrupted = ", interrupted" if result.interrupted else ""
        yield "route", f"{result.backend}{inner}, {result.seconds:.2f} s{interrupted}"
    if result.status == "unknown":
        yield "to go on", _TO_GO_ON


def _enclaves(result: Outcome) -> Iterator[tuple[str, str]]:
    if len(rows := enclaves(result.program, result.row_clusters)):
        names = some(result.program.table.row_names(rows[: MOST_ITEMS_SHOWN + 1]))
        where = f"{counted(len(rows), 'row')} that the rules count {'lie' if rows[1:].size else 'lies'} inside another cluster"
        yield "enclaves", f"{where}: {names}\nto keep each cluster in one piece, add the line `Connected()`"


def notices(result: Outcome, with_warnings: bool = True) -> Iterator[tuple[str, str]]:
    """What must be read with the status, wherever that is shown."""
    if result.note and result.note != headline(result):
        yield "note", result.note
    if result.clusters and result.has_all_rows and result.verdict is not None and is_map(result):
        yield from _enclaves(result)
    for warning in abridged(result.warnings) if with_warnings else ():
        span = warning.span
        where = f"{short_place(span.source.name, span.line)}: " if span else ""
        yield "warning", where + warning.message + (f"; {warning.help}" if warning.help else "")
