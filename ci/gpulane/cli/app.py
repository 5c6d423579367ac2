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
from typer.core import TyperGroup

from gpulane import __version__
from gpulane.util.console import print_error
from gpulane.util.errors import InputError

OWN_FAULT = 4

# In the order of --help. Each is a function or a group in the module of its name.
COMMANDS = (
    *("triage", "run", "init"),
    *("plan", "shard", "doctor", "image", "build", "report", "publish", "shell"),
    *("compare", "bisect", "pollution", "orphans", "history", "jenkins", "pipeline"),
)


class _RootGroup(TyperGroup):
    """Gives every command, at any depth, the root's --verbose."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        verbose = next(option for option in self.params if option.name == "verbose")
        commands = list(self.commands.values())
        for command in commands:
            command.params.append(verbose)
            commands += getattr(command, "commands", {}).values()


def make_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=_RootGroup,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in names:
        module = importlib.import_module(f"gpulane.cli.commands.{name}")
        command = getattr(module, name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, no_args_is_help=True)
        else:
            app.command(name, cls=getattr(module, "Command", None))(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpulane {__version__}")
        raise typer.Exit


def _show_diagnostics(wanted: bool) -> None:
    if wanted:
        from gpulane.cli.verbose import show_diagnostics

        show_diagnostics()


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    verbose: Annotated[
        bool,
        typer.Option(
            "--verbose",
            envvar="GPULANE_VERBOSE",
            callback=_show_diagnostics,
            expose_value=False,
            help="Log what gpulane does, on standard error.",
        ),
    ] = False,
) -> None:
    """Run a GPU project's CI, and say whose fault each failure is."""


def _restart_in_utf8() -> None:
    """Restarts Python in UTF-8 mode, so that a path is the same in the config, on disk and in pytest."""
    if sys.getfilesystemencoding() != "utf-8" and "utf8" not in sys._xoptions:
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, command, {**os.environ, "PYTHONUTF8": "1"})


def main() -> None:
    _restart_in_utf8()
    gc.set_threshold(200_000)  # little of what is made is garbage, least of all while modules load
    atexit.register(gc.freeze)  # collecting garbage on the way out would only cost time
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "w", errors="replace"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Only the command that is called is imported.
    called = [name for name in sys.argv[1:] if name != "--verbose"][:1]
    try:
        if called == ["triage"]:
            from gpulane.cli.commands.triage import start_early

            start_early(sys.argv[1:])
        make_app([name for name in called if name in COMMANDS] or COMMANDS)(prog_name="gpulane")
    except InputError as error:
        print_error(str(error))
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if os.environ.get("GPULANE_DEBUG"):
            import traceback

            traceback.print_exc()
        hint = "" if isinstance(error, OSError) else " (a fault in gpulane; GPULANE_DEBUG=1 shows where)"
        print_error(f"{type(error).__name__}: {error}{hint}")
        sys.exit(OWN_FAULT)
