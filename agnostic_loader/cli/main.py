"""The command's entry point, and how it reports errors."""

import warnings
from typing import Any

import click

from agnostic_loader.cli.bench import bench
from agnostic_loader.cli.cache import cache
from agnostic_loader.cli.demo import demo
from agnostic_loader.cli.duplicates import duplicates
from agnostic_loader.cli.export import export
from agnostic_loader.cli.inspect import index, inspect, validate
from agnostic_loader.cli.options import with_flags
from agnostic_loader.cli.plan import plan
from agnostic_loader.cli.show import show
from agnostic_loader.cli.stats import stats
from agnostic_loader.errors import LoaderError, printable


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        def for_terminal(message: Exception | str) -> str:
            return printable(with_flags(message, self.commands.get(ctx.invoked_subcommand or "")))

        def show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
            click.echo(f"Warning: {for_terminal(message)}", err=True)

        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            try:
                return super().invoke(ctx)
            except LoaderError as error:
                raise click.ClickException(for_terminal(error)) from None


@click.group(
    cls=_Commands,
    commands=[demo, inspect, validate, duplicates, plan, show, stats, export, index, bench, cache],
)
@click.version_option(package_name="agnostic-loader")
def main() -> None:
    """Speech data, as it lies on disk, to training batches."""
