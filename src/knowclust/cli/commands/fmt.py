import sys
from pathlib import Path

import click

from knowclust.cli.invocation import PATH, print_data


@click.command("fmt")
@click.argument("files", type=PATH, nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if a file would change.")
def command(files: tuple[Path, ...], check: bool) -> None:
    """Lay programs out in the standard way. With -, read standard input and print."""
    from knowclust.compiler.settings.outline import read_source
    from knowclust.compiler.tables.text import decoded
    from knowclust.grammar.formatter import format_program
    from knowclust.grammar.source import Source
    from knowclust.outputs.atomic import write_text

    sources = [
        Source("<stdin>", decoded(sys.stdin.buffer.read(), "the input"))
        if str(path) == "-"
        else read_source(path)
        for path in files
    ]
    # A mistake in any file leaves them all as they were.
    formatted = [format_program(source) for source in sources]
    for path, source, text in zip(files, sources, formatted, strict=True):
        if str(path) == "-" and not check:
            print_data(text)
        elif text != source.text:
            if not check:
                write_text(path, text)
            click.echo(f"{'would format' if check else 'formatted'} {path}")
    sys.exit(check and formatted != [source.text for source in sources])
