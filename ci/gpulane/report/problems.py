"""Makes the findings about missing or inconsistent results, which come from no failure's text."""

from collections.abc import Sequence

from gpulane.model.attempts import Attempt, Manifest
from gpulane.model.findings import Evidence, Finding
from gpulane.model.root_causes import make_finding
from gpulane.results.folder import is_disk_full

_RESUME = "`gpulane run --resume DIR` runs only what has no result."


def _unknown(summary: str, action: str, *evidence: Evidence, key: str | None = None) -> Finding:
    return make_finding("unknown", None, summary, evidence=evidence, action=action, key=key)


def _about(attempt: Attempt, text: str) -> Evidence:
    return Evidence(attempt.source, 0, f"{attempt.manifest.job} on {attempt.manifest.node}: {text}")


def _noun(attempt: Attempt) -> str:
    return "job" if attempt.manifest.stage == "run" else f"{attempt.manifest.stage} stage"


def unreadable(message: str) -> Finding:
    """Reports a file that could not be read. `message` starts with the file's name."""
    source, _, problem = message.partition(": ")
    name = source.rpartition("/")[2]
    return _unknown(
        f"{name} could not be read: {problem}" if problem else message,
        "Its results are missing. See why the step that wrote or copied it stopped, and run that again.",
        Evidence(source, 0, problem),
        key=f"unreadable {source}",
    )


def no_attempt(job: str) -> Finding:
    return _unknown(
        "A planned job left no results",
        "See in the CI whether the job ran and its results folder was uploaded, then run it again.",
        Evidence("plan.json", 0, f"{job} is planned, but no attempt at it was found"),
    )


def other_plan(plan: str, manifest: Manifest) -> Finding:
    return _unknown(
        "Hosts made different plans, so their shards may lose or repeat tests",
        "Make the plan once with `gpulane plan`, and give it to every job with `--plan`.",
        Evidence(
            "plan.json", 0, f"{manifest.job} ran on {manifest.node} under plan {manifest.plan}, not {plan}"
        ),
    )


def no_plan(sources: Sequence[str]) -> Finding:
    return _unknown(
        "There are results whose plan is missing, so nothing shows that they are complete",
        "Give `gpulane report` the plan.json that these jobs ran under.",
        *(Evidence(source, 0, "no plan that was found has this attempt's job") for source in sources),
    )


def unfinished(attempt: Attempt) -> Finding | None:
    """Explains why an attempt did not reach its end. None if it did."""
    noun = _noun(attempt)
    if attempt.end is None:
        return _unknown(
            f"A {noun} stopped with no record of why",
            f"It was killed, or lost its machine or disk: read its CI log. {_RESUME}",
            _about(attempt, "the attempt has no end record"),
        )
    if attempt.end.status == "cancelled":
        evidence = [_about(attempt, "cancelled")]
        return make_finding("cancelled", None, "The run was cancelled", evidence=evidence, action=_RESUME)
    if attempt.end.status == "timeout":
        seconds = attempt.end.ended - attempt.manifest.started
        return make_finding(
            "test" if attempt.manifest.stage == "run" else "build",
            "timeout",
            f"A {noun} reached its time limit",
            evidence=[_about(attempt, f"stopped after {seconds:.0f} s")],
            action=f"Look for what became slow, or give it more shards or time. {_RESUME}",
        )
    return None


def unaccounted(attempt: Attempt) -> Finding:
    return _unknown(
        "A job ended with no result for some of its tests",
        f"Check that the results of its earlier attempts are all here. {_RESUME}",
        _about(attempt, "finished, with planned tests left over"),
    )


def unexplained_fault(attempt: Attempt, step: str) -> Finding:
    return _unknown(f"The {step} step failed", "Read the job's log.", _about(attempt, f"{step} failed"))


def collections_differ(file: str, difference: str) -> Finding:
    return _unknown(
        f"{file} collects different tests in different processes",
        "Sort its parameters (`sorted(...)` around sets, dicts and globs), and keep addresses, times and "
        "random values out of test ids. Until then its pieces and retries may lose or repeat tests.",
        Evidence(file, 0, difference),
        key=f"collections {file}",
    )


def pieces_do_not_add_up(file: str, difference: str) -> Finding:
    return _unknown(
        f"The pieces of {file} do not hold each of its tests once",
        "Run all its shards with one plan, image and version of gpulane, on machines of one kind.",
        Evidence(file, 0, difference),
        key=f"pieces {file}",
    )


def mixed_commits(commits: dict[str, str]) -> Finding:
    """Reports results of different commits. `commits` maps each commit to where it was seen."""
    return _unknown(
        "The results come from different commits",
        "Report on one commit at a time: clear the older results, or run their jobs again.",
        *(Evidence(source, 0, f"commit {commit}") for commit, source in commits.items()),
    )


def no_tests(where: str, evidence: Sequence[Evidence] = ()) -> Finding:
    return _unknown(
        f"No test ran{where}",
        "Check the paths, filters and pytest arguments, and that the tests ran and wrote their results.",
        *evidence,
        key=f"no tests{where}",
    )


def unwritten(folder: str, error: OSError) -> Finding:
    return make_finding(
        "infra",
        "disk-full" if is_disk_full(error) else "workspace",
        f"The reports could not be written to {folder}: {error.strerror}",
        evidence=[Evidence(folder, 0, str(error))],
        action="Make room or fix the folder's permissions, or run `gpulane report` with another --out.",
    )
