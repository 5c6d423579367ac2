"""The `gpulane` command: joins the commands, and turns errors into messages and exit codes."""

import atexit
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from gpulane import __version__
from gpulane.util.errors import InputError

OWN_FAULT = 4

# In the order of --help. Each is a function or a group in the module of its name.
COMMANDS = (
    *("triage", "run", "init"),
    *("plan", "shard", "doctor", "image", "build", "report", "publish", "shell"),
    *("compare", "bisect", "pollution", "orphans", "history", "jenkins"),
)


def make_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in names:
        command = getattr(importlib.import_module(f"gpulane.cli.commands.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, no_args_is_help=True)
        else:
            app.command(name)(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpulane {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run a GPU project's CI, and say whose fault each failure is."""


def _restart_in_utf8() -> None:
    """So that a path is the same in a config, on the disk and in pytest, whatever the locale."""
    if sys.getfilesystemencoding() != "utf-8" and "utf8" not in sys._xoptions:
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, command, {**os.environ, "PYTHONUTF8": "1"})


def _complain(message: str) -> None:
    from gpulane.util.console import print_error

    print_error(message)


def _triage_at_once(arguments: Sequence[str]) -> bool:
    """Paths and switches need no conversion, for which Typer loads pydantic, which is slow."""
    from gpulane.cli.commands.triage import SWITCHES, triage

    options = {argument for argument in arguments if argument.startswith("-") and argument != "-"}
    if not options <= SWITCHES.keys():
        return False
    switches: dict[str, Any] = {SWITCHES[option]: True for option in options}
    triage([argument for argument in arguments if argument not in options], **switches)
    return True


def main() -> None:
    _restart_in_utf8()
    gc.set_threshold(200_000)  # little of what is made is garbage, least of all while modules load
    atexit.register(gc.freeze)  # collecting garbage on the way out would only cost time
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "w", errors="replace"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    called = [name for name in sys.argv[1:2] if name in COMMANDS]
    try:
        if not (called == ["triage"] and _triage_at_once(sys.argv[2:])):
            make_app(called or COMMANDS)(prog_name="gpulane")
    except typer.Exit as ending:
        sys.exit(ending.exit_code)
    except InputError as error:
        _complain(str(error))
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if os.environ.get("GPULANE_DEBUG"):
            import traceback

            traceback.print_exc()
        hint = "" if isinstance(error, OSError) else " (a fault in gpulane; GPULANE_DEBUG=1 shows where)"
        _complain(f"{type(error).__name__}: {error}{hint}")
        sys.exit(OWN_FAULT)
