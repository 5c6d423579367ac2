"""Checks a target's Python, torch and GPUs, in the executor that its tests would get."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from gpulane.doctor.checks import CheckResult, failed, merged, warning
from gpulane.doctor.gpu_state import judge_driver, judge_health, judge_memory
from gpulane.doctor.kernel import MAX_PROBES, Expectation, check_kernel
from gpulane.doctor.probing import Prober, probe_seconds
from gpulane.doctor.scope import Scope
from gpulane.engines.trust import withheld_variables
from gpulane.executors.base import Executor, ExecutorRequest
from gpulane.executors.opening import open_executor
from gpulane.executors.variables import env_for_checks
from gpulane.gpus.discovery import check_timeout
from gpulane.model.gpus import Gpu
from gpulane.model.images import Image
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


def runtime_seconds() -> float:
    return MAX_PROBES * probe_seconds() + 6 * check_timeout()


@dataclass(frozen=True)
class RuntimeCheck:
    scope: Scope
    target: Target
    held: ExitStack
    resolved_image: str | None = None

    def run(self, gpus: Sequence[Gpu], *, with_pytest: bool) -> CheckResult:
        """Checks with `gpus`, which are leased and freshly read. Without any, the kernel runs on the CPU."""
        image = image_of(self.scope.plan.images, self.target.name)
        outcome = CheckResult()
        if gpus:
            toolkit = image.spec.args.get("TOOLKIT_VERSION") if image else None
            driver = judge_driver(gpus[0], self.target.arch, toolkit)
            outcome = merged([driver, judge_health(gpus), judge_memory(gpus)])
        executor = self._open(image, gpus)
        where = f"image {image.name}" if image else ""
        if executor is None:
            outcome.notes.append(f"torch: no kernel was run, as {where} is not on this machine yet")
            return outcome
        where = where or executor.interpreter
        suites = self.scope.suites_on(self.target)
        only = suites if len(suites) == 1 else ()
        prober = Prober(executor, env_for_checks(executor, self.target, *only), gpus)
        replaced = bool(self.target.build) or any(suite.setup for suite in suites)
        if with_pytest:
            needed = not suites or any(suite.traits.needs_pytest for suite in suites)
            outcome.add(_check_python(prober, where, needs_pytest=needed, replaced=replaced))
        ours = not replaced and all(suite.traits.uses_target_python for suite in suites)
        binding = ours and bool(gpus) and self.target.arch is not None
        expect = Expectation(
            where=where, needs_torch=binding and bool(image), binding=binding, replaced=replaced
        )
        outcome.add(check_kernel(prober, expect))
        return outcome

    def _open(self, image: Image | None, gpus: Sequence[Gpu]) -> Executor | None:
        """Opens an executor like a job's own; None if its image is not on this machine."""
        pinned = None
        if image:
            # Imported late, since a run on the host should not pay for loading the docker package.
            from gpulane.doctor.container import present_image

            if not (pinned := present_image(self.scope, image, self.target, self.resolved_image)):
                return None
        request = ExecutorRequest(
            purpose="doctor",
            root=self.scope.root,
            image=pinned,
            python=self.target.python,
            gpus=gpus,
            withheld=withheld_variables(self.scope.plan),
        )
        return self.held.enter_context(open_executor(request))


def _check_python(prober: Prober, where: str, *, needs_pytest: bool, replaced: bool) -> CheckResult:
    done = prober.python(["-c", _VERSIONS], {}, 2 * check_timeout())
    status, output = done.status, done.output
    versions = dict(re.findall(r"^(python|pytest)=(\d+\.\d+\S*)", output, re.MULTILINE))
    last_line = output.strip().rpartition("\n")[2] or f"status {status}"
    if status is None:
        return failed(make_finding("unknown", None, f"Python in {where} gave no answer"))
    if "python" not in versions:
        problem = f"Python does not start in {where}: {last_line}"
    elif _release(versions["python"]) < OLDEST_PYTHON:
        problem = f"{where} has Python {versions['python']}, but 3.10 or newer is needed"
    elif needs_pytest and "pytest" not in versions:
        problem = f"pytest cannot be imported in {where}: {last_line}"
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
