"""Draws a project from a seed: one config, and several suites, each in a folder of its own.

The suites share one `gpulane run`, since starting it costs more than running a suite.
"""

import itertools
import random
import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

SUITES_A_PROJECT = 8
PARTS = tomllib.loads(Path(__file__).with_name("parts.toml").read_text(encoding="utf-8"))
HEADER = "import os, sys, unittest, warnings\nimport pytest\nimport acts\n"
CHOICE = re.compile(r"<<(.*?)>>", re.DOTALL)
CONFIG_FILES = {"pytest.ini": "[pytest]", "tox.ini": "[pytest]", "setup.cfg": "[tool:pytest]"}
# Each with the share of projects that have it.
SETTINGS = {
    "xfail_strict = true": 0.3,
    "filterwarnings = error": 0.3,
    "python_files = test_*.py check_*.py": 0.3,
    "python_functions = test_ check_": 0.2,
    "norecursedirs = data": 0.3,
}
OPTIONS = {
    "-m 'not slow'": 0.3,
    "--import-mode=importlib": 0.3,
    "--doctest-glob=*.rst": 0.2,
    "--doctest-modules": 0.08,
    "--strict-markers": 0.2,
    "--showlocals": 0.1,
    "--tb=line": 0.1,
    "-q": 0.2,
}


@dataclass(frozen=True)
class Mode:
    isolation: str = "fork"
    workers: int | None = None  # the default
    retries: int = 1

    def allows(self, part):
        """Several shared sessions take files as they come, so no one session can judge what order decides."""
        if self.isolation != "none":
            return True
        return not part.get("alone") and not (self.workers and part.get("ordered"))


# Seeds take these in turn.
MODES = (
    *(Mode(), Mode("none"), Mode(workers=2), Mode(retries=0), Mode("none", workers=2)),
    *(Mode(), Mode("none", retries=0), Mode(workers=1, retries=2), Mode(), Mode(workers=1)),
)


@dataclass
class Project:
    mode: Mode
    paths: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    suites: dict[str, list[str]] = field(default_factory=dict)  # the names of each folder's parts


def draw_project(seed):
    chance, numbers = random.Random(seed), itertools.count(100)
    project = Project(MODES[seed % len(MODES)])
    # A lone failure is the easiest to lose, and only a project with none can be wrongly red.
    harmed = chance.sample(range(SUITES_A_PROJECT), chance.choice([0, 1, 1, 4, 6, SUITES_A_PROJECT]))
    for index in range(SUITES_A_PROJECT):
        folder = f"tests/s{index}"
        project.suites[folder] = names = _draw_parts(chance, project.mode, is_harmed=index in harmed)
        files = _suite_files(chance, [PARTS[name] for name in names], numbers)
        project.files |= {f"{folder}/{name}": text for name, text in files.items()}
    project.paths = chance.choice([["tests"], ["tests"], ["."], list(project.suites)])
    project.files |= _draw_config(chance)
    project.files["acts.py"] = Path(__file__).with_name("acts.py").read_text()
    return project


def _draw_parts(chance, mode, *, is_harmed):
    def draw(harmful, count):
        fit = [
            name
            for name, part in PARTS.items()
            if part.get("harmful", False) == harmful and mode.allows(part)
        ]
        return chance.sample(fit, count)

    names = draw(False, chance.randint(1, 3)) + draw(True, chance.choice([1, 1, 2]) * is_harmed)
    return [name for name in names if PARTS[name].get("alone")][:1] or names


def _suite_files(chance, parts, numbers):
    modules = [f"test_{next(numbers)}.py" for _ in range(chance.choice([1, 1, 1, 2]))]
    files, pieces = {}, defaultdict(list)
    for part in parts:
        number = str(next(numbers))

        def filled(text, number=number):
            return CHOICE.sub(lambda found: chance.choice(found[1].split("|")), text).replace("NN", number)

        files |= {filled(name): filled(text) for name, text in part.get("files", {}).items()}
        if "conftest" in part:
            pieces["conftest.py"].append((0, filled(part["conftest"])))
        module, tests = chance.choice(modules), part.get("tests", [])
        for place, text in zip(sorted(chance.random() for _ in tests), tests, strict=True):
            pieces[chance.choice(modules) if part.get("spreads") else module].append((place, filled(text)))
    for name, own in pieces.items():
        files[name] = "\n".join([HEADER, *(text for _, text in sorted(own)), ""])
    return files


def _draw_config(chance):
    def some(shares):
        return [text for text, share in shares.items() if chance.random() < share]

    name, section = chance.choice(list(CONFIG_FILES.items()))
    lines = [section, "markers = slow", *some(SETTINGS), f"addopts = {' '.join(some(OPTIONS))}", ""]
    return {chance.choice([name, name, f"tests/{name}", "unused.txt"]): "\n".join(lines)}
