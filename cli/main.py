"""The `sentinode` program: its commands, and how errors become exit codes."""

import os
import sys
from typing import Annotated

import typer

from sentinode import NOTICE, __version__
from sentinode.cli import adapting, data, demo, engines, importing, review, scoring, service, slides, training, upkeep
from sentinode.cli.engine_flags import with_engine_flags
from sentinode.cli.terminal import TERMINAL
from sentinode.errors import SentinodeError, UsageError
from sentinode.settings import Setting

app = typer.Typer(
    help="Find breast-cancer metastases in lymph-node tissue.",
    epilog=NOTICE,
    no_args_is_help=True,
    add_completion=False,
    # Plain help starts faster, and a traceback with locals could show patients' file names.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    # Typer would load pydantic to check a group's `--help` that was not given, which slows each command's own help.
    context_settings={"default_map": {"help": False, "data": {"help": False}}},
)
app.command()(with_engine_flags(demo.demo))
app.add_typer(data.app, name="data")
for command in (
    training.train,
    training.sweep,
    training.distill,
    engines.export,
    adapting.adapt,
    scoring.predict,
    scoring.submit,
    slides.slide,
    review.review,
    upkeep.backup,
    upkeep.erase,
    service.serve,
    engines.bench,
    engines.doctor,
):
    app.command()(with_engine_flags(command))
app.command("import")(importing.import_model)
app.command("compile")(with_engine_flags(engines.compile_engines))
app.command("eval")(with_engine_flags(scoring.evaluate))


@app.callback(invoke_without_command=True)
def _program(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    if version:
        TERMINAL.say(__version__)
        raise typer.Exit


def main() -> None:
    """Run a command. A user's mistake ends in one message, with no traceback."""
    # NumPy only does small sums here, and starting a BLAS thread for each core slows every command.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    Setting.spelled_as_flags = True
    try:
        app()
    except SentinodeError as error:
        TERMINAL.note(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        TERMINAL.note(f"Error: {error.filename or 'A file could not be read or written'}: {error.strerror or error}.")
        sys.exit(1)
    finally:
        TERMINAL.clear()
