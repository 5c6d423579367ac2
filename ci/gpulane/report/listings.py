"""Finds the files that pytest listed on one shard, and that their own shard did not run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulane.model.attempts import Failure, Listing
from gpulane.model.findings import Evidence, Finding
from gpulane.model.plan import Job
from gpulane.model.report import Case
from gpulane.model.root_causes import make_finding
from gpulane.report.builder import JobResults


@dataclass
class SuiteListings:
    """What pytest listed in the jobs of one target and suite."""

    _planned: dict[str, Job] = field(default_factory=dict)
    _listings: list[tuple[str, Listing]] = field(default_factory=list)

    def add(self, planned: Job, listings: Sequence[Listing]) -> None:
        self._planned[planned.id] = planned
        self._listings += [(planned.id, listing) for listing in listings]

    @property
    def has_unplanned(self) -> bool:
        return any(listing.unplanned or listing.digest for _, listing in self._listings)

    def account_for(self, results: JobResults) -> None:
        """Adds to a job's results, as not run, each file that only other shards expected of it."""
        job = results.job
        if len({listing.digest for _, listing in self._listings}) > 1:
            results.findings.append(_tests_differ(job.suite))
        own = {item.file for item in job.items}
        missed = {file: witness for file, witness in self._expected_of(job) if file not in own}
        if not missed:
            return
        has_listed = any(witness == job.id for witness, _ in self._listings)
        reason = None if has_listed else next((one for one in results.findings if one.blocking), None)
        if reason is None:
            results.findings.append(reason := _shards_disagree(job.id, missed))
        failure = Failure(kind="not-run", message=f"Did not run: {reason.summary}", details=reason.action)
        results.not_run += [
            Case(test=file, target=job.target, suite=job.suite, job=job.id, outcome="error", failure=failure)
            for file in missed
        ]
        results.findings[results.findings.index(reason)] = replace(reason, tests=(*reason.tests, *missed))

    def _expected_of(self, job: Job) -> Iterator[tuple[str, str]]:
        """Yields each file that a job expected of this one, with that job's id."""
        planned = [item.file for item in self._planned[job.id].items]
        for witness, listing in self._listings:
            ignored = set(listing.ignored)
            yield from ((file, witness) for file in planned if file not in ignored)
            yield from ((file, witness) for file, shard in listing.unplanned.items() if shard == job.shard)


def _tests_differ(suite: str) -> Finding:
    return make_finding(
        "unknown",
        None,
        f"The shards of suite {suite} list different tests, so some may have run on none",
        action="Give all shards the same build and variables, on machines of one kind.",
    )


def _shards_disagree(job: str, missed: dict[str, str]) -> Finding:
    return make_finding(
        "unknown",
        None,
        f"pytest collects files on other shards that it does not collect in {job}, which was to run them",
        action="Give all shards the same files, variables and plugins, on machines of one kind.",
        evidence=[Evidence(file, 0, f"collected in {witness}") for file, witness in [*missed.items()][:5]],
        key="shards list different files",
    )
