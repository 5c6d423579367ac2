"""Triages what a URL names: a Jenkins build, or a run, job or pull request on GitHub."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from gpulane.engines.detect import detect_engine
from gpulane.model.findings import EXIT_CODES, overall_verdict
from gpulane.model.remote import RemoteBuild
from gpulane.model.report import Report, count_outcomes
from gpulane.model.root_causes import fold
from gpulane.model.rules import Rule
from gpulane.remote.build_report import triage_build
from gpulane.triage.baseline import Baseline
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError
from gpulane.util.secrets import mask

# Anchored at the host, since a Jenkins folder may well be called "pull".
_GITHUB = re.compile(
    r"(?i)https?://[^/]+/(?!job/|view/)[^/]+/[^/]+/(?:actions/runs|runs|pull)/[0-9]+(?:[/?#]|$)"
)
_JENKINS = re.compile(r"/(?:job|blue)/")


class NoAnswerError(InputError):
    """A service failed. That is not `infra`, which would say that nothing is wrong with the build."""

    exit_code = EXIT_CODES["unknown"]


@contextmanager
def service_errors() -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        raise NoAnswerError(mask(". ".join(filter(None, (error.summary, error.action))))) from None


def triage_urls(
    urls: Sequence[str],
    rules: Sequence[Rule] = (),
    *,
    explain: bool = False,
    baseline: Baseline | None = None,
) -> Report:
    with service_errors():
        builds = {build.url: build for url in dict.fromkeys(urls) for build in _fetch(url, os.environ)}
        return triage_builds(list(builds.values()), rules, explain=explain, baseline=baseline)


def triage_builds(
    builds: Sequence[RemoteBuild],
    rules: Sequence[Rule] = (),
    *,
    explain: bool = False,
    baseline: Baseline | None = None,
) -> Report:
    if len(builds) > 1:
        builds = [_with_qualified_jobs(build) for build in builds]
    return combine([triage_build(build, rules, explain=explain, baseline=baseline) for build in builds])


def combine(reports: Sequence[Report]) -> Report:
    findings = fold(finding for report in reports for finding in report.findings)
    cases = tuple(case for report in reports for case in report.cases)
    commits = {report.commit for report in reports if report.commit}
    return Report(
        verdict=overall_verdict(findings),
        findings=findings,
        notes=tuple(note for report in reports for note in report.notes),
        counts=count_outcomes(cases) if cases else None,
        jobs=tuple(job for report in reports for job in report.jobs),
        commit=commits.pop() if len(commits) == 1 else None,
        cases=cases,
    )


def _fetch(url: str, env: Mapping[str, str]) -> list[RemoteBuild]:
    controller = env.get("JENKINS_URL", "").rstrip("/")
    # Each engine's library takes a while to import.
    if _GITHUB.match(url) and not url.startswith(f"{controller}/job/"):
        from gpulane.clients.github.builds import fetch_builds

        return list(fetch_builds(url, env))
    if not _JENKINS.search(url):
        raise InputError(
            f"{mask(url.partition('?')[0])}: is not a Jenkins build, nor a run, job or pull request "
            "on GitHub; download the log and give its path"
        )
    from gpulane.clients.jenkins.address import parse_address
    from gpulane.clients.jenkins.builds import fetch_build
    from gpulane.clients.jenkins.client import Controller

    address = parse_address(url)
    return [fetch_build(Controller(address.root, env), address, detect_engine(env).context().url)]


def _with_qualified_jobs(build: RemoteBuild) -> RemoteBuild:
    return replace(
        build,
        jobs=tuple(replace(job, name=f"{build.name} / {job.name}") for job in build.jobs),
        cases=tuple(
            replace(case, job=f"{build.name} / {case.job}") if case.job else case for case in build.cases
        ),
    )
