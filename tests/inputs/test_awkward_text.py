"""One real run, in an ASCII locale, whose paths, test names and output all look like syntax."""

import json
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt

from gpulane.results.junit.reader import read_junit
from support.cli import gpulane, write_files

FILE = "-größe 试/test_ä b.py"
NAMES = [
    "'; touch MADE; ' $(touch MADE) `touch MADE` \"!! * \\",
    "##[error]x ##vso[task.complete] %0A::warning::x, ${{ github.token }}",
    "</code></script><img src=x> ]]> ``` | @team #12 [x](//a.example) 😀",
]
OUTPUT = "\n::error::forged\r::add-mask::e\n  ::stop-commands::x\n##[error]x\x1b]0;title\x07\x1b[2J\u202e"
GREETING = "grüß 'dich' $HOME"
PROJECT = {
    FILE: f"""
        import os, pytest

        NAMES = {NAMES!r}

        @pytest.mark.parametrize("name", NAMES)
        def test_größe(name):
            print("RAN", NAMES.index(name), os.environ["GREETING"])
            os.write(2, {OUTPUT!r}.encode() + b"\\xff\\x00")
            raise (ValueError, OSError, TypeError)[NAMES.index(name)](name + {OUTPUT!r})
    """,
    "pytest.ini": """
        [pytest]
        disable_test_id_escaping_and_forfeit_all_rights_to_community_support = true
    """,
    "gpulane.toml": f"""
        version = 1
        target.cpu = {{ env.GREETING = "{GREETING}", runner = "ä $(b) ##[error]x" }}
        suite.unit = {{ paths = "{FILE}", retries = 0, setup = "cat 'ausgabe ä'" }}
        suite.shell.command = '''echo "RAN shell $GREETING"; cat 'ausgabe ä'; exit 1'''
    """,
}
TESTS = [f"{FILE}::test_größe[{name}]" for name in NAMES]
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
OUT = "ergebnis ä"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = write_files(tmp_path_factory.mktemp("awkward") / "mein 'Prüf' $tand [1]", PROJECT)
    (root / "ausgabe ä").write_bytes(OUTPUT.encode())
    done = gpulane("run", "--out", OUT, cwd=root, env={**ASCII, "GITHUB_ACTIONS": "true"})
    assert done.code == 1, done.stderr
    document = json.loads((root / OUT / "report.json").read_bytes())
    step = {**ASCII, "GITHUB_STEP_SUMMARY": str(root / "step.md")}
    reported = gpulane("report", OUT, "--out", "again", "--json", cwd=root, env=step)
    comment = gpulane("publish", OUT, "--dry-run", cwd=root, env=ASCII).stdout
    (root / "comment.md").write_text(comment, encoding="utf-8")
    return SimpleNamespace(
        root=root, done=done, reported=reported, comment=comment, findings=document["findings"]
    )


def shell(command, root):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    env = {**os.environ, "PATH": path}
    done = subprocess.run(["sh", "-c", command], cwd=root, env=env, capture_output=True, check=False)
    assert not (root / "MADE").exists()
    return done.stdout.decode(errors="replace")


def words_of(commands, root):
    """Each command's arguments, as a shell splits them."""
    return {shell(f"printf '<%s>' {command}", root) for command in commands}


def orders(log):
    """The lines that Actions or Azure would obey."""
    return [line for line in log.splitlines() if re.search(r"^\s*::|##(vso)?\[", line)]


class Html(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.code = [], [], []
        self._in_code = False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        if tag == "code":
            self._in_code = True
            self.code.append("")

    def handle_endtag(self, tag):
        self._in_code = self._in_code and tag != "code"

    def handle_data(self, data):
        if self._in_code:
            self.code[-1] += data

    @property
    def commands(self):
        return [text.strip() for text in self.code if "GREETING=" in text]


def test_the_names_reach_json_and_junit_unchanged(run):
    assert set(TESTS) <= {test for finding in run.findings for test in finding["tests"]}
    assert [case.test for case in read_junit(run.root / OUT / "junit.xml") if case.suite == "unit"] == TESTS


def test_each_command_on_the_terminal_runs_its_own_test_in_a_shell(run):
    commands = re.findall(r"^   repro +(.*)", run.done.stdout, re.MULTILINE)
    ran = [re.findall(r"^RAN (\w+) (.*)", shell(command, run.root), re.MULTILINE) for command in commands]
    assert sorted(ran) == [[(which, GREETING)] for which in ("0", "1", "2", "shell")]


def test_the_log_holds_no_orders_but_gpulanes_own(run):
    folds = ["::group::cpu-shell", "::group::cpu-unit", "::endgroup::", "::endgroup::"]
    assert sorted(orders(run.done.stderr)) == sorted(folds)
    assert "| ::error::forged\n| ::add-mask::e\n" in run.done.stderr
    assert orders(run.done.stdout + run.reported.stdout + run.comment) == []
    assert not re.search(r"[\x00-\x09\x0b-\x1f\u202e]", run.done.stdout + run.done.stderr + run.comment)


def test_each_finding_is_one_annotation(run):
    *lines, last = run.reported.stderr.splitlines()
    assert last == "Report: again/report.html"
    assert [bool(re.match(r"::error [^:]*::", line)) for line in lines] == [True] * len(run.findings)
    assert "%250A::warning" in run.reported.stderr
    assert "##[" not in run.reported.stderr


def test_an_error_that_quotes_a_path_gives_no_orders(run):
    done = gpulane("report", OUTPUT, cwd=run.root)
    assert (done.code, orders(done.stderr), "\x1b" in done.stderr) == (2, [], False)
    assert "::error::forged" in done.stderr


def test_the_matrix_is_one_line_for_github_output(run):
    done = gpulane("plan", "--out", "planned", "--matrix", "matrix.json", cwd=run.root, env=ASCII)
    [line] = (run.root / "matrix.json").read_text(encoding="ascii").splitlines()
    assert json.loads(line)["lanes"][0]["jobs"][0]["runner"] == ["ä $(b) ##[error]x"]
    assert orders(done.stdout + done.stderr) == []


@pytest.mark.parametrize("where", ["comment.md", "step.md", f"{OUT}/summary.md", f"{OUT}/report.html"])
def test_markup_stays_text_and_commands_keep_their_meaning(run, where):
    text = (run.root / where).read_text(encoding="utf-8")
    page = Html(text if where.endswith(".html") else MarkdownIt("commonmark").enable("table").render(text))
    assert "img" not in page.tags
    assert [link for link in page.links if "example" in link] == []
    assert any("</code></script><img src=x>" in code for code in page.code)
    wanted = [finding["repro"] for finding in run.findings]
    assert words_of(page.commands, run.root) == words_of(wanted, run.root)
