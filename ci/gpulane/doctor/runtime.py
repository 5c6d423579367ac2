"""Checks the place where a target's tests run, this host or a container, with the GPUs that they get."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from gpulane.doctor.checks import CheckResult, failed, warning
from gpulane.doctor.gpu_state import judge_driver, judge_health, judge_memory
from gpulane.doctor.kernel import MAX_PROBES, Expectation, check_kernel
from gpulane.doctor.probing import Prober, Python, host_python, probe_seconds
from gpulane.doctor.scope import Scope
from gpulane.engines.trust import withheld_variables
from gpulane.executors.python import find_python
from gpulane.gpus.discovery import check_timeout
from gpulane.model.gpus import Gpu
from gpulane.model.project import Target
from gpulane.model.root_causes import make_finding
from gpulane.plan.images import image_of

OLDEST_PYTHON, OLDEST_PYTEST = (3, 10), (7, 0)
_VERSIONS = """\
import sys
print("python=%d.%d.%d" % sys.version_info[:3], flush=True)
import pytest
print("pytest=" + pytest.__version__)
"""


def place_seconds() -> float:
    return MAX_PROBES * probe_seconds() + 6 * check_timeout()


@dataclass(frozen=True)
class RuntimeCheck:
    scope: Scope
    target: Target
    held: ExitStack
    resolved_image: str | None = None

    def run(self, gpus: Sequence[Gpu], *, with_pytest: bool) -> CheckResult:
        """`gpus` are leased, and their facts are fresh. Without any, the kernel runs on the CPU."""
        outcome = self._judge_state(gpus) if gpus else CheckResult()
        image = image_of(self.scope.plan.images, self.target.name)
        python, where = self._open(gpus)
        if python is None:
            outcome.notes.append(f"torch: no kernel was run, as {where} is not on this machine yet")
            return outcome
        suites = self.scope.suites_on(self.target)
        replaced = bool(self.target.build) or any(suite.setup for suite in suites)
        if with_pytest:
            needed = not suites or any(suite.kind == "pytest" for suite in suites)
            outcome.add(_check_python(python, where, needs_pytest=needed, replaced=replaced))
        # A command may run any Python that it likes.
        ours = not replaced and not any(suite.kind == "command" for suite in suites)
        binding = ours and bool(gpus) and self.target.arch is not None
        expect = Expectation(
            where=where, needs_torch=binding and bool(image), binding=binding, replaced=replaced
        )
        outcome.add(check_kernel(Prober(python, in_container=bool(image), leased=gpus), expect))
        return outcome

    def _judge_state(self, gpus: Sequence[Gpu]) -> CheckResult:
        image = image_of(self.scope.plan.images, self.target.name)
        outcome = judge_driver(
            gpus[0], self.target.arch, image.spec.args.get("TOOLKIT_VERSION") if image else None
        )
        outcome.add(judge_health(gpus))
        outcome.add(judge_memory(gpus))
        return outcome

    def _open(self, gpus: Sequence[Gpu]) -> tuple[Python | None, str]:
        suites = self.scope.suites_on(self.target)
        env = {**self.target.env, **(suites[0].env if len(suites) == 1 else {})}
        image = image_of(self.scope.plan.images, self.target.name)
        if image is None:
            python = find_python(self._configured_python())
            withheld = dict.fromkeys(withheld_variables(self.scope.plan.images.values()))
            return host_python(python, self.scope.root, {**withheld, **env}), python
        # Imported late, since a run on the host should not pay for loading the docker package.
        from gpulane.doctor.container import open_if_present, sandbox_python

        sandbox = open_if_present(
            self.scope, self.target, image, resolved=self.resolved_image, gpus=gpus, held=self.held
        )
        return sandbox_python(sandbox, env) if sandbox else None, f"image {image.name}"

    def _configured_python(self) -> str | None:
        """A relative path starts at the project's root."""
        python = self.target.python
        return (
            os.path.join(self.scope.root, os.path.expanduser(python)) if python and "/" in python else python
        )


def _check_python(python: Python, where: str, *, needs_pytest: bool, replaced: bool) -> CheckResult:
    status, output = python(["-c", _VERSIONS], {}, 2 * check_timeout())
    versions = dict(re.findall(r"^(python|pytest)=(\d+\.\d+\S*)", output, re.MULTILINE))
    last_words = output.strip().rpartition("\n")[2] or f"status {status}"
    if status is None:
        return failed(make_finding("unknown", None, f"Python in {where} gave no answer"))
    if "python" not in versions:
        problem = f"Python does not start in {where}: {last_words}"
    elif _release(versions["python"]) < OLDEST_PYTHON:
        problem = f"{where} has Python {versions['python']}, but 3.10 or newer is needed"
    elif needs_pytest and "pytest" not in versions:
        problem = f"pytest cannot be imported in {where}: {last_words}"
    elif needs_pytest and _release(versions["pytest"]) < OLDEST_PYTEST:
        problem = f"{where} has pytest {versions['pytest']}, but 7 or newer is needed"
    else:
        pytest = f", with pytest {versions['pytest']}" if "pytest" in versions else ""
        return CheckResult(notes=[f"Python: {versions['python']} in {where}{pytest}"])
    action = "Author: install Python 3.10+ and pytest 7+ there, or name another in the target's `python`."
    key = None if "python" in versions else f"no Python in {where}"
    finding = make_finding("test", "import", problem, action=action, key=key)
    return failed(warning(finding) if replaced else finding)


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
