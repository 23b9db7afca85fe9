"""The command line. Each command lives in `pliant.commands` and imports heavy packages only when it runs."""

import sys
import warnings
from typing import Annotated, Any

import typer

import pliant
from pliant._errors import InputError, SimulationError
from pliant.commands import clashes, flexibility, learning, potential, run, scenes, view

app = typer.Typer(
    help="Differentiable soft bodies, sand and liquids coupled with robots; and molecular solvers.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (
    run.run,
    view.view,
    learning.train,
    learning.play,
    scenes.check,
    scenes.scenes,
    scenes.schema,
    scenes.info,
):
    app.command()(command)
app.command()(clashes.clashes)
app.command()(flexibility.flexibility)
app.add_typer(potential.app, name="potential")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pliant {pliant.__version__}")
        raise typer.Exit()


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _plain_warning(message: Warning | str, *_: Any, **__: Any) -> str:
    return f"warning: {message}\n"


def main() -> None:
    """Exits 0 on success, 2 on bad input and 1 on a failed run."""
    warnings.formatwarning = _plain_warning
    try:
        app(prog_name="pliant")
    except (InputError, SimulationError, OSError, MemoryError) as error:
        print(f"error: {str(error) or 'Out of memory. Try a smaller input.'}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
