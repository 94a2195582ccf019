from pathlib import Path

import click

from knowclust.cli.invocation import PATH, check_outputs, json_option, out_option, print_data, print_json
from knowclust.grammar.errors import printable


@click.command("predict")
@click.argument("model_file", metavar="MODEL", type=PATH)
@click.argument("rows", metavar="NEW.csv", type=PATH)
@out_option
@json_option
def command(model_file: Path, rows: Path, out: Path | None, as_json: bool) -> None:
    """Assign new rows, each by itself, with a model from `kc run --save`."""
    from knowclust.outputs.label_files import cluster_cells, id_heading, labels_file
    from knowclust.outputs.saved_model import load_model

    check_outputs([out], [model_file, rows])
    model = load_model(model_file)
    table = model.table_of(rows)
    ids, labels = table.row_names(), model.predict(table)
    name, clusters = id_heading(table), cluster_cells(labels, model.names)
    if out:
        labels_file(out, table).with_column("cluster", clusters).write()
    if as_json:
        names = {} if model.names is None else {"names": model.names}
        print_json({"clusters": model.clusters, **names, "ids": ids, "labels": labels.tolist()})
    elif out:
        click.echo(printable(f"wrote {out}"))
    else:
        cells = [printable(" ".join(cell.split())) for cell in (name, *ids)]
        width = min(40, max(map(len, cells)))
        lines = zip(cells, ["cluster", *(printable(str(cluster)) for cluster in clusters)], strict=True)
        print_data("".join(f"{cell:<{width}}  {cluster}\n" for cell, cluster in lines))
