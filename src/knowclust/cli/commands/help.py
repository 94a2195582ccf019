import click


@click.command("help")
@click.argument("rule", required=False)
def command(rule: str | None) -> None:
    """Describe a rule of the standard library, or list them all."""
    from knowclust import stdlib

    click.echo(stdlib.manual(rule))
