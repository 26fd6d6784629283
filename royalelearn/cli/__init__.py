"""The command line: arguments in, text out. Commands import what they need, so help is quick."""

import os
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from royalelearn import __version__, advice
from royalelearn.cli import experiments, inspecting, playing, training, watching
from royalelearn.errors import Refusal, printable

__all__ = ["app", "main"]

app = typer.Typer(
    help="Train Clash Royale bots by self-play.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (training.app, playing.app, watching.app, experiments.app, inspecting.app):
    app.add_typer(commands)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        typer.echo(f"royalelearn {__version__}")
        raise typer.Exit


def main() -> None:
    """Run the command line. A refusal is printed without a traceback."""
    if isinstance(sys.stdout, TextIOWrapper):  # a pipe on Windows cannot carry every letter
        sys.stdout.reconfigure(errors="backslashreplace")
    # threadpoolctl cannot hold Apple's Accelerate to one thread, as it does other libraries.
    os.environ["VECLIB_MAXIMUM_THREADS"] = "1"
    try:
        with advice.speaking_to("command"):
            app(prog_name="royalelearn")
    except Refusal as refusal:
        typer.echo(printable(str(refusal)), err=True)
        sys.exit(2)
