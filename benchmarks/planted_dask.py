"""The programs of `planted` that have 30,000 rows, on Dask. Those that it refuses by name are counted apart."""

import knowclust as kc
from benchmarks.harness import Report, Settings, timed
from benchmarks.planted import LIMIT, cases


def run(settings: Settings) -> None:
    import dask.dataframe as dd

    report, refused = Report("planted_dask", settings), 0
    for case, table, text, planted in cases(settings):
        if case["rows"] != 30_000:
            continue
        try:
            problem = kc.compile(text, data=dd.from_pandas(table.to_pandas(), npartitions=4))
            result, seconds = timed(problem.solve, time_limit=LIMIT)
        except kc.Error:
            refused += 1
            continue
        known = kc.compile(text, data=table).verify(planted).objective
        solved = result.labels is not None
        report.add(
            **case,
            solved=solved,
            seconds=seconds,
            of_planted=result.objective / known if solved and known else None,
        )
    report.finish(taken=len(report.rows), solved=sum(row["solved"] for row in report.rows), refused=refused)
