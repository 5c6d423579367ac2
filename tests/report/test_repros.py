import re
import shlex

import pytest

from gpulane.model.publishing import CommentContext
from gpulane.publish.comment.render import render_comment
from gpulane.report.formats.markdown import render_markdown
from gpulane.report.formats.text import render_text
from gpulane.report.repros import JOINED_LENGTH, repro_commands
from support.publishing import finding, report

TESTS = ["t.py::test_a", 't.py::test_b[it\'s (a) "b" $c \\]', "t.py::T::test_c"]


def failure(command, kind="test/assertion", test=TESTS[0], **fields):
    return finding(kind, f"Error: {test}", tests=(test,), repro=command, **fields)


def on_host(tests):
    return "A='b c' " + shlex.join(["python", "-m", "pytest", *tests, "-m", "not slow"])


def in_folder(tests):
    return f"(cd 'a b' && {shlex.join(['/venv/bin/pytest', *tests])})"


def in_image(tests):
    return shlex.join(["gpulane", "shell", "--image", "a:1", "--command", on_host(tests)])


@pytest.mark.parametrize("spell", [on_host, in_folder, in_image])
def test_commands_that_differ_only_in_the_test_become_one(spell):
    found = [failure(spell([test])) for test in [*TESTS, TESTS[0]]]
    assert repro_commands(found, 1) == [spell(TESTS)]


@pytest.mark.parametrize(
    ("pattern", "fields"),
    [
        ("pytest t.py::{0}", {"kind": "test/crash"}),
        ("pytest t.py::{0}", {"kind": "test/timeout"}),
        ("pytest t.py::{0}", {"labels": ("order-dependent",)}),
        ("pytest t.py::{0} -vx", {}),
        ("pytest t.py::{0} --maxfail=1", {}),
        ("pytest t.py::first t.py::{0}", {}),
        ("GPU={0} pytest t.py::{0}", {}),
        ("python -m torch.distributed.run -m pytest t.py::{0}", {}),
        ("cargo test ops::{0}", {}),
        ("pytest 't.py::{0}", {}),
    ],
)
def test_other_commands_are_each_given(pattern, fields):
    commands = [pattern.format(name) for name in "ab"]
    found = [failure(command, **fields) for command in [None, *commands, commands[0]]]
    assert repro_commands(found, 10) == commands


def test_long_lists_are_split_and_cover_every_failure_that_is_shown():
    tests = [f"t.py::test_{n}_{'x' * 300}" for n in range(20)]
    commands = repro_commands([failure(f"pytest {test}") for test in tests], 10)
    assert max(map(len, commands)) <= JOINED_LENGTH
    assert [test for command in commands for test in command.split()[1:]] == tests[:12]


@pytest.mark.parametrize(
    "render", [render_text, render_markdown, lambda made: render_comment(made, CommentContext())]
)
def test_each_form_reproduces_every_failure_of_a_group(render):
    commands = {"a": "A=1 pytest t.py::a", "b": "A=2 pytest t.py::b", "c": "A=1 pytest t.py::c"}
    text = render(report(*(failure(command, test=f"t.py::{name}") for name, command in commands.items())))
    assert re.findall(r"A=\d.*", text) == ["A=1 pytest t.py::a t.py::c", "A=2 pytest t.py::b"]
