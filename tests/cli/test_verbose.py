"""--verbose: where it is accepted, and what its lines hold."""

import logging
import re
import shlex

import pytest
import typer.main

from gpulane import __version__
from gpulane.cli.app import make_app
from gpulane.cli.verbose import show_diagnostics
from gpulane.util.retry import ServiceError, retrying
from support.cli import gpulane, write_files

LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} gpulane[\w.]*: .*")


@pytest.fixture
def logger(monkeypatch):
    """gpulane's logger, which is put back as it was."""
    logger = logging.getLogger("gpulane")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    yield logger
    logger.setLevel(logging.NOTSET)


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        (["--verbose", "triage", "a.log"], {}),
        (["triage", "a.log", "--verbose"], {}),
        (["triage", "a.log"], {"GPULANE_VERBOSE": "1"}),
    ],
)
def test_it_says_once_what_was_read(tmp_path, arguments, env):
    write_files(tmp_path, {"a.log": "Finished: SUCCESS", "gpulane.toml": "version = 1"})
    done = gpulane(*arguments, "--json", cwd=tmp_path, env=env)
    assert done.json["verdict"] == "passed"
    assert all(map(LINE.fullmatch, done.stderr.splitlines()))
    facts = f"version {__version__}", " ".join(arguments), "gpulane.toml", "a.log as a log in utf-8"
    assert [done.stderr.count(fact) for fact in facts] == [1, 1, 1, 1]


@pytest.mark.parametrize("value", ["", "0"])
def test_without_it_nothing_more_is_printed(tmp_path, value):
    done = gpulane("triage", cwd=tmp_path, stdin=b"Finished: SUCCESS", env={"GPULANE_VERBOSE": value})
    assert (done.code, done.stderr) == (0, "")


def test_every_command_takes_the_long_form_only():
    commands = [typer.main.get_command(make_app())]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        options = [name for parameter in command.params for name in parameter.opts]
        assert (options.count("--verbose"), options.count("-v")) == (1, 0), command.name
    assert "prune" in [command.name for command in commands]


def test_after_two_dashes_it_is_pytest_s(logger):
    run = typer.main.get_command(make_app(["run"])).commands["run"]
    assert list(run.make_context("run", ["tests", "--", "--verbose"]).params["arguments"]) == [
        "tests",
        "--verbose",
    ]
    assert not logger.handlers


@pytest.mark.parametrize("spell", [str, repr, shlex.quote])
def test_secrets_are_masked(logger, monkeypatch, capsys, spell):
    secret = 'hunter\'s "two"\nlines'
    monkeypatch.setenv("GPULANE_SECRETS", "LICENCE")
    monkeypatch.setenv("LICENCE", secret)
    show_diagnostics()
    capsys.readouterr()
    logger.getChild("a").debug("sent %s to https://me:hunter2@git.example/", spell(secret))
    assert re.search(r"sent '?\*\*\*'? to https://\*\*\*@git.example/\n$", capsys.readouterr().err)


@pytest.mark.parametrize("form", ["%.10r", "%r"])
def test_a_secret_is_masked_before_it_is_cut_or_escaped(logger, monkeypatch, capsys, form):
    monkeypatch.setenv("HUB_TOKEN", "hunter's two")
    show_diagnostics()
    logger.getChild("a").debug(form, shlex.join(["a", "hunter's two"]))
    assert capsys.readouterr().err.endswith("gpulane.a: \"a '***'\"\n")


def test_quoted_text_stays_inert_and_libraries_stay_quiet(logger, capsys):
    show_diagnostics()
    capsys.readouterr()
    logging.getLogger("urllib3").debug("a header")
    logger.getChild("a").debug("%s", "x\n::error::y \x1b[31m##[group]z")
    (line,) = capsys.readouterr().err.splitlines()
    assert LINE.fullmatch(line)
    assert line.endswith("gpulane.a: x ::error::y ## [group]z")


def test_a_failed_try_is_logged_with_the_service_s_words(logger, capsys):
    def fail():
        raise ServiceError("network", "no answer", detail="connection reset")

    show_diagnostics()
    with pytest.raises(ServiceError):
        retrying(fail, patience=0)
    assert "gpulane.util.retry: try 1 failed: no answer: connection reset" in capsys.readouterr().err
