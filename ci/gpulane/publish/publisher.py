"""Publishes one report: reruns first, so that the comment can say what became of them."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from gpulane.clients.github import checks, pulls, runs
from gpulane.clients.github.client import Client, Refused, ignoring
from gpulane.model.findings import Finding
from gpulane.model.github import MAIN_WORKFLOW, Pull, WorkflowJob, WorkflowRun
from gpulane.model.publishing import CommentContext
from gpulane.model.report import Report
from gpulane.publish import ordering, reruns
from gpulane.publish.comment.headline import answer, is_real
from gpulane.publish.comment.render import render_comment
from gpulane.publish.commenting import SUPERSEDED, Commenter
from gpulane.publish.destination import Destination
from gpulane.publish.jobs import job_urls, match_jobs
from gpulane.publish.missing_jobs import CompletedReport, complete, within_conclusion
from gpulane.publish.outcome import PublishResult, PublishStep
from gpulane.report.formats.annotations import PER_REQUEST, annotate
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError

T = TypeVar("T")

_NO_CHECKS = PublishStep("failed", "GitHub refused it; GITHUB_TOKEN needs write access to checks or statuses")


def comment_context(destination: Destination, commit: str | None) -> CommentContext:
    return CommentContext(
        commit=commit,
        run_url=destination.run_url,
        log_url=destination.log_url or destination.run_url,
        files_url=destination.files_url,
        page_url=destination.page_url,
        linkable=destination.linkable,
    )


class Publisher:
    def __init__(self, client: Client, destination: Destination, name: str) -> None:
        self._client, self._destination, self._name = client, destination, name

    def publish(self, report: Report, *, rerun: bool) -> PublishResult:
        destination, run = self._destination, self._destination.run
        if run and (reason := self._nothing_to_say(run)):
            skipped = PublishStep("skipped", reason)
            return PublishResult(report.verdict, destination.repo, None, run.head_sha, "", skipped, skipped)
        jobs: list[WorkflowJob] = []
        completed = CompletedReport(within_conclusion(report, run) if run else report)
        if run:
            jobs = _optional(lambda: runs.attempt_jobs(self._client, run), jobs)
            completed = _optional(lambda: complete(self._client, report, run, jobs), completed)
        report = completed.report
        # Only now, since reading logs takes time in which the pull request may move on.
        pull = self._find_pull()
        tested = ordering.place_commit(
            self._client, destination, report.commit, pull.head.sha if pull else None
        )
        started, fates = PublishStep("skipped"), dict[str, str]()
        if rerun and run:
            started, fates = self._rerun(run, pull, jobs, completed)
        context = replace(
            comment_context(destination, tested.commit),
            outdated=tested.standing == "older",
            unplaced=tested.standing == "unplaced",
            job_urls=job_urls(jobs, report),
            changed_files=self._changed_files(pull, report.findings),
            reruns=fates,
        )
        body = render_comment(report, context)
        comment = _trying("pull-requests", lambda: self._comment(pull, tested, report, body))
        if comment is SUPERSEDED and tested.standing == "head":
            check = SUPERSEDED
        else:
            check = _trying("checks or statuses", lambda: self._check(tested, report, context, body))
        if check is _NO_CHECKS and comment.result not in ("skipped", "failed"):
            check = PublishStep("skipped", check.detail)  # a token may be meant only for comments
        number = pull.number if pull else None
        return PublishResult(
            report.verdict, destination.repo, number, tested.commit, body, comment, check, started
        )

    def _nothing_to_say(self, run: WorkflowRun) -> str | None:
        if run.conclusion in (None, "skipped", "action_required"):
            return f"the run has no result ({run.conclusion or run.status or 'not completed'})"
        now = _optional(lambda: runs.get_run(self._client, run.id), run)
        return "the run has a newer attempt" if now.run_attempt > run.run_attempt else None

    def _find_pull(self) -> Pull | None:
        destination = self._destination
        if destination.pull is None:
            return pulls.pull_of_run(self._client, destination.run) if destination.run else None
        pull = pulls.get_pull(self._client, destination.pull)
        if pull is None:
            raise InputError(
                f"{destination.repo} has no pull request {destination.pull} that GITHUB_TOKEN can see"
            )
        return pull

    def _changed_files(self, pull: Pull | None, findings: Sequence[Finding]) -> tuple[str, ...]:
        if pull is None or not any(map(is_real, findings)):
            return ()
        return _optional(lambda: pulls.changed_files(self._client, pull.number), ())

    def _rerun(
        self, run: WorkflowRun, pull: Pull | None, jobs: Sequence[WorkflowJob], completed: CompletedReport
    ) -> tuple[PublishStep, dict[str, str]]:
        """Reruns failed jobs. Also returns what became of each job, by the name that findings use."""
        if run.conclusion in ("success", "cancelled"):
            return PublishStep("skipped", f"the run's conclusion is {run.conclusion}"), {}
        if not jobs:
            why = "the run's jobs could not be listed; the token needs actions: write"
            return PublishStep("failed", why), {}
        # In the same concurrency group, a rerun of an old commit would cancel the new one's run.
        moved_on = run.event.startswith("pull_request") and (pull is None or pull.head.sha != run.head_sha)
        try:
            if moved_on or runs.is_superseded(self._client, run):
                return PublishStep("skipped", "the branch has moved on"), {}
            past = runs.jobs_of_all_attempts(self._client, run) if run.run_attempt > 1 else jobs
            choice = reruns.choose(run, jobs, completed.causes, past)
            step = PublishStep("skipped", "no failed job is both retryable and within the limits")
            if choice.start:
                choice = self._start(run, choice, jobs)
                step = PublishStep("started", ", ".join(job.name for job in choice.start))
        except ServiceError as error:
            return _failed_step("actions", error), {}
        matched = match_jobs(jobs, completed.report)
        named = ((job.id, name) for job in jobs for name in matched.get(job.id, (job.name,)))
        return step, {name: choice.fates[job] for job, name in named if job in choice.fates}

    def _start(
        self, run: WorkflowRun, choice: reruns.RerunSelection, jobs: Sequence[WorkflowJob]
    ) -> reruns.RerunSelection:
        """Starts the chosen jobs, and returns what was started."""
        try:
            runs.rerun(self._client, run, None if choice.all_failed else choice.start[0])
        except Refused as refusal:
            # GitHub may refuse one job of a called workflow. In gpulane's own workflow all failed
            # jobs can go, since one that is resumed keeps its real failures.
            if refusal.status != 403 or choice.all_failed or run.workflow_file != MAIN_WORKFLOW:
                raise
            runs.rerun(self._client, run, None)
            return reruns.all_at_once(choice, jobs)
        return choice

    def _comment(self, pull: Pull | None, tested: ordering.Tested, report: Report, text: str) -> PublishStep:
        if pull is None:
            return PublishStep("skipped", "no open pull request has this commit as its head")
        if tested.standing == "older" and report.verdict == "cancelled":
            return PublishStep("skipped", "the run gave way to a newer commit's")
        stamp = replace(self._destination.stamp, commit=tested.commit or "")
        return Commenter(self._client, pull, self._name).keep(text, stamp, tested.standing)

    def _check(
        self, tested: ordering.Tested, report: Report, context: CommentContext, body: str
    ) -> PublishStep:
        if tested.commit is None or tested.standing == "unplaced":
            return PublishStep(
                "skipped", "GitHub does not know the commit that was tested; name one with --commit"
            )
        if tested.standing == "older" and not (
            self._destination.commit or tested.commit == self._destination.head
        ):
            # Only the report names this commit, and it could as well name another pull request's.
            return PublishStep("skipped", "the report is not about the pull request's latest commit")
        placed = (one for one in annotate(report.findings, context.changed_files) if one.path)
        check = checks.Check(
            name=self._name,
            commit=tested.commit,
            verdict=report.verdict,
            title=answer(report).line,
            summary=body,
            url=context.run_url,
            annotations=tuple(islice(placed, PER_REQUEST)),
        )
        with ignoring(403, 404):
            same = checks.find_check_run(self._client, check)
            posted = same or checks.post_check_run(self._client, check)
            return PublishStep("unchanged" if same else "created", posted.html_url or "a check run")
        with ignoring(403, 404):
            checks.post_status(self._client, check)
            return PublishStep("created", "a commit status, since the token cannot create check runs")
        return _NO_CHECKS


def _optional(fetch: Callable[[], T], otherwise: T) -> T:
    """Returns `otherwise` if the request fails, since the comment is worth posting without it."""
    try:
        return fetch()
    except ServiceError:
        return otherwise


def _trying(permission: str, step: Callable[[], PublishStep]) -> PublishStep:
    """Runs a step and returns its failure as a result, so that the other steps are still tried."""
    try:
        return step()
    except ServiceError as error:
        return _failed_step(permission, error)


def _failed_step(permission: str, error: ServiceError) -> PublishStep:
    denied = isinstance(error, Refused) and error.status in (403, 404)
    hint = f"; GITHUB_TOKEN needs write access to {permission}, which a fork's own run lacks"
    return PublishStep("failed", error.summary + (hint if denied else ""))
