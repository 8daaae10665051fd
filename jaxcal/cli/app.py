"""The ``jaxcal`` command. Each subcommand is the function of its own name in the module of that name."""

import io
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Annotated

import typer

from jaxcal import __version__
from jaxcal.errors import JaxcalError

COMMANDS = (
    "demo",
    "init",
    "check",
    "fit",
    "calibrate",
    "validate",
    "predict",
    "next-test",
    "export",
    "status",
    "ask",
    "tell",
    "sensitivity",
    "emulate",
    "losses",
    "score",
)
_ALIASES = {"suggest": "next-test", "compare": "losses"}
_INTERRUPTED = 130

# Plain help, because typer's rich help alone takes longer to import than the rest of the start-up.
app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for name in (*COMMANDS, *_ALIASES):
    function = _ALIASES.get(name, name).replace("-", "_")
    app.command(name, hidden=name in _ALIASES)(getattr(import_module(f"jaxcal.cli.commands.{function}"), function))


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"jaxcal {__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Calibrate slow simulators against measured time series."""
    from jaxcal.runs.workers.processes import share_gpu

    share_gpu()  # a prior or an emulator must leave room for the workers
    _keep_compiled_code()


def _keep_compiled_code() -> None:
    """Have JAX cache what it compiles. It runs what it finds there, so nobody else may write to that folder."""
    from platformdirs import user_cache_path

    if "JAX_COMPILATION_CACHE_DIR" in os.environ or "jax" in sys.modules:
        return
    with suppress(OSError):  # a read-only home costs only speed
        folder = user_cache_path("jaxcal") / "compiled"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name == "posix" and folder.stat().st_uid != os.getuid():
            return
        folder.chmod(0o700)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(256 * 2**20))


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. Bad input ends in a short message and exit code 1, and bad usage in exit code 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a redirected console may lack a letter of some name
    try:
        app(arguments, prog_name="jaxcal")
    except (JaxcalError, OSError) as error:
        from jaxcal.cli.terminal import say

        say(f"Error: {error}", style="red", stderr=True)
        sys.exit(1)
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            typer.echo("Stopped. Finished runs are kept, and the same command carries on from them.", err=True)
        raise
