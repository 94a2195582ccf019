from __future__ import annotations

import json
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from knowclust.cli.invocation import PATH, Invocation, print_data, print_json, shared_options

if TYPE_CHECKING:
    from knowclust.compiler.program import Program
    from knowclust.outputs.table_files import TableFile

Plain = dict[str, Any]


@click.command("compile")
@click.argument("file", type=PATH)
@click.option(
    "--to", required=True, type=click.Choice(["pairs", "cnf", "wcnf", "cpsat"]), help="The form to write."
)
@click.option(
    "--out", type=PATH, help="Write it here, and its map to OUT.map.json. By default, standard output."
)
@click.option("--map", "map_path", type=PATH, help="Write the map back to rows and lines here.")
@shared_options
def command(call: Invocation, file: Path, to: str, out: Path | None, map_path: Path | None) -> None:
    """Write the rules as pairs, or as a formula for another solver, with a map back to rows and lines."""
    from knowclust.outputs.atomic import accompanying, write_text

    if out and not map_path and (out.is_file() or not out.exists()):
        map_path = out.with_name(f"{out.name}.map.json")
    call.warn_of_unused_method("compile")
    problem = call.load(file, others=[out, map_path])
    program = problem.program
    if to == "pairs":
        pairs, mapping = _pairs(program, out or Path("pairs.csv"))
        text, sizes = "" if out else pairs.content().decode(), {"pairs": len(pairs.columns[0])}
    elif to == "cpsat":
        (text, mapping), sizes = _cpsat(program), {}
    else:
        cnf = problem.to_cnf(soft=to == "wcnf")
        mapping = cnf.map(program.table.row_names(), program.statements)
        sizes = {"variables": cnf.variables, "clauses": len(cnf.origins) + len(cnf.soft)}
        text = "".join(f"c {line}\n" for line in _json_lines(mapping)) + cnf.dimacs()
    with accompanying(map_path, "\n".join([*_json_lines(mapping), ""])) if map_path else nullcontext():
        if out and to == "pairs":
            pairs.write()
        elif out:
            write_text(out, text)
    if call.as_json:
        written = {name: str(path) for name, path in (("out", out), ("map_file", map_path)) if path}
        print_json({"to": to, **sizes, **written, **({} if out else {"text": text, "map": mapping})})
    elif out:
        counts = "".join(f", {count:,} {name}" for name, count in sizes.items())
        click.echo(f"wrote {out}{counts}" + (f"\nwrote {map_path}" if map_path else ""), err=not map_path)
    else:
        print_data(text)


def _json_lines(mapping: Plain) -> list[str]:
    """JSON with a line for each row and statement. It is ASCII, so no name can break out of a comment."""
    entries = [
        f"{json.dumps(key)}: [\n  " + ",\n  ".join(map(json.dumps, value)) + "\n]"
        if isinstance(value, list) and value and isinstance(value[0], dict)
        else f"{json.dumps(key)}: {json.dumps(value)}"
        for key, value in mapping.items()
    ]
    return ["{", *",\n".join(entries).split("\n"), "}"]


def _statements(program: Program) -> list[Plain]:
    return [{"file": str(s.file), "line": s.line, "text": s.text} for s in program.statements]


def _cpsat(program: Program) -> tuple[str, Plain]:
    from knowclust.backends.cpsat import export

    text, mapping = export(program.model)
    return text, mapping | {"rows": program.table.row_names(), "statements": _statements(program)}


def _pairs(program: Program, path: Path) -> tuple[TableFile, Plain]:
    """The file that a `pairs` statement reads, and which of the table's rows each statement made."""
    import numpy as np
    import polars as pl

    from knowclust.compiler.terms.implied import all_cannot_links, all_must_links, beyond_links
    from knowclust.compiler.terms.links import SoftLinks
    from knowclust.outputs.table_files import own_table

    model = program.model
    must, cannot, soft = all_must_links(model), all_cannot_links(model), model[SoftLinks]
    a, b, same, origin = (
        np.concatenate([getattr(part, name) for part in (must, cannot, soft)])
        for name in ("a", "b", "same", "origin")
    )
    weight = np.r_[np.full(len(must) + len(cannot), np.nan), soft.weight]
    order, names = np.argsort(origin, kind="stable"), pl.Series(program.table.row_names(), dtype=pl.String)
    table = {
        "a": names.gather(a[order]),
        "b": names.gather(b[order]),
        "kind": pl.Series(["CL", "ML"]).gather(same[order].astype(np.int64)),
        **({"weight": weight[order]} if len(soft) else {}),
    }
    statements, partial = _statements(program), set(beyond_links(model).origins().tolist())
    firsts = (np.searchsorted(origin[order], np.arange(len(statements) + 1)) + 1).tolist()
    count_lines = {i for i, statement in enumerate(program.statements) if statement.kind == "clusters"}
    for i, statement in enumerate(statements):
        statement["pairs"] = [[firsts[i], firsts[i + 1] - 1]] if firsts[i] < firsts[i + 1] else []
        statement["complete"] = i not in partial and i not in count_lines
    if lines := [str(statements[i]["line"]) for i in sorted(partial - count_lines)]:
        shown = ", ".join(lines[:10]) + (" and more" if lines[10:] else "")
        click.echo(f"warning: pairs cannot say all that these lines do: {shown}", err=True)
    return own_table(path, table), {"format": "knowclust-pairs-map", "version": 1, "statements": statements}
