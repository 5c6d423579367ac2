"""Checks a repository's workflows with actionlint, zizmor and GitHub's own parser."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from support.engines.machine import OFFLINE, SEARCH_PATH, program
from support.services import CACHE, unavailable


def parser_command(repository):
    node = shutil.which("node", path=f"{SEARCH_PATH}:{CACHE}/node/bin")
    if not (node and (CACHE / "workflow-parser.cjs").exists()):
        unavailable("GitHub's workflow parser is missing; run scripts/services.d/workflow-parser")
    script = Path(__file__).with_name("parse_workflows.cjs")
    return [node, script, CACHE / "workflow-parser.cjs", *repository.glob(".github/**/*.yml")]


def assert_accepted(repository):
    program("shellcheck")  # without it, actionlint passes over the scripts
    zizmor = [program("zizmor"), "--offline", "--strict-collection", "."]
    for linter in ([program("actionlint")], zizmor, parser_command(repository)):
        env = {**os.environ, **OFFLINE, "PATH": SEARCH_PATH}
        done = subprocess.run(linter, cwd=repository, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
    for path in repository.glob(".github/**/*.yml"):
        for _, script in re.findall(r"^( +)run: (.*\n(?:\1 .*\n)*)", path.read_text(), re.MULTILINE):
            assert "${{" not in script
