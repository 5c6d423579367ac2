"""Chooses which suites run on which targets."""

from collections.abc import Sequence
from typing import NamedTuple

from gpulane.model.config import Project
from gpulane.model.planning import Change
from gpulane.model.project import Suite, Target, matching_targets
from gpulane.plan.triggers import decide
from gpulane.util.errors import InputError
from gpulane.util.spelling import suggestion


class SuiteSelection(NamedTuple):
    pairs: list[tuple[Target, Suite]]
    untriggered: dict[str, str]
    warnings: list[str]


def choose_targets(project: Project, wanted: Sequence[str]) -> list[Target]:
    """Returns the named targets, or all if none is named, in the config's order."""
    chosen: list[Target] = []
    for name in wanted:
        matches = matching_targets(name, project.targets.values())
        if not matches:
            names = [*project.targets, *(t.variant_of for t in project.targets.values() if t.variant_of)]
            raise InputError(f'--target: the config has no target "{name}"; {suggestion(name, names)}')
        chosen += matches
    return [target for target in project.targets.values() if target in chosen or not wanted]


def select(
    project: Project, targets: Sequence[str], suites: Sequence[str], change: Change, also: Sequence[str] = ()
) -> SuiteSelection:
    """Pairs targets with the triggered suites. A suite that is named runs whatever its triggers."""
    chosen = choose_targets(project, targets)
    if not project.suites:
        raise InputError('the config has no suite; add one, such as [suite.unit] with paths = ["tests"]')
    for name in (*suites, *also):
        if name not in project.suites:
            raise InputError(f'--suite: the config has no suite "{name}"; {suggestion(name, project.suites)}')
        if not any(_runs_on(project.suites[name], target) for target in chosen):
            its_own = ", ".join(project.suites[name].targets)
            raise InputError(f"suite {name} runs only on {its_own}; name one of those with --target")

    selection = SuiteSelection([], {}, [])
    for suite in project.suites.values():
        pairs = [(target, suite) for target in chosen if _runs_on(suite, target)]
        if not pairs or (suites and suite.name not in (*suites, *also)):
            continue
        runs, reason = (True, "") if suites or suite.name in also else decide(suite, change)
        if runs:
            selection.pairs.extend(pairs)
            selection.warnings.extend(filter(None, [reason, _shared_runner(suite, chosen)]))
        else:
            selection.untriggered[suite.name] = reason
    if not selection.pairs and not selection.untriggered:
        raise InputError(
            f"no suite runs on {', '.join(target.name for target in chosen)}; add it to a suite's targets"
        )
    selection.pairs.sort(key=lambda pair: chosen.index(pair[0]))
    return selection


def _shared_runner(suite: Suite, targets: Sequence[Target]) -> str:
    """Warns if a suite's own labels send jobs for different GPUs to the same runners."""
    own = (target for target in targets if _runs_on(suite, target) and target.name in (suite.runner or {}))
    places = {(suite.runner_on(t), t.arch.name) for t in own if t.arch and t.arch.vendor != "cpu"}
    if len(places) == len({labels for labels, _ in places}):
        return ""
    return f"suite.{suite.name}.runner is the same for different GPUs; make it a table by target"


def _runs_on(suite: Suite, target: Target) -> bool:
    return not suite.targets or target.name in suite.targets
