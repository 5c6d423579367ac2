"""Runs a suite of ctest or GoogleTest tests: lists them once set-up is done, and runs this shard's."""

import hashlib
import os
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from gpulane.model.attempts import Collection, Fault, Listing
from gpulane.model.findings import FindingError
from gpulane.model.planning import FoundFile
from gpulane.model.root_causes import make_finding
from gpulane.plan.items import SuiteFiles
from gpulane.run.context import JobContext, JobTimeoutError
from gpulane.run.exit_status import failure_of
from gpulane.run.pool import Pool
from gpulane.run.protocol import Described, Ended, Event, Found, FoundTest, Listed, Task
from gpulane.run.refusals import check_accepted
from gpulane.run.resuming import RemainingWork
from gpulane.run.scheduler import FilePart
from gpulane.run.suites.compiled_process import CtestProcess, GtestProcess, gtest_env
from gpulane.run.suites.ctest_arguments import without_choosing
from gpulane.run.suites.dealing import Piece, Times, cut_by_dependencies, cut_in_order, deal
from gpulane.run.suites.scheduled import run_parts
from gpulane.util.patterns import matching

Tests = Mapping[str, Sequence[FoundTest]]  # by binary or build folder


def run_gtest(context: JobContext, work: RemainingWork) -> None:
    suite = context.suite
    with context.open_pool({**gtest_env(context), **context.env}) as pool:
        binaries = list(dict.fromkeys(_binaries(context, pool)))
        excluded = matching(suite.exclude, binaries)
        found = _list(context, pool, [binary for binary in binaries if binary not in excluded])
        if found is not None:
            may_cut = {file for file, allowed in _files(context, found).may_split.items() if allowed}
            pieces = cut_in_order(found, _times(context), may_cut, context.job.shards * (suite.workers or 1))
            _take_share(context, work, found, pieces)
            run_parts(context, pool, work, GtestProcess)


def run_ctest(context: JobContext, work: RemainingWork) -> None:
    with context.open_pool(context.env) as pool:
        found = _list(context, pool, list(dict.fromkeys(map(os.path.normpath, context.suite.paths))))
        if found is not None:
            _take_share(context, work, found, cut_by_dependencies(found, _times(context)))
            known = {one.test: one for tests in found.values() for one in tests}
            run_parts(context, pool, work, partial(CtestProcess, known=known))


def _binaries(context: JobContext, pool: Pool) -> Iterator[str]:
    """Asks the worker, since a container may see other files than this process does."""
    patterns = context.suite.paths
    events = _ask(context, pool, Task(kind="gtest", log=context.new_log("binaries"), roots=patterns))[0]
    answers = iter(event.files for event in events if isinstance(event, Listed))
    for pattern in patterns:
        if not (binaries := next(answers, ())):
            raise _no_tests(context, f"No program matches {pattern}")
        yield from binaries


def _list(context: JobContext, pool: Pool, files: Sequence[str]) -> Tests | None:
    """Returns the tests of each file, or None if one cannot say them, which is recorded as a fault."""
    suite, found = context.suite, {}
    for file in files:
        task = Task(kind=suite.kind, log=context.new_log(file), file=file, args=suite.args)
        if suite.kind == "ctest":
            task = replace(task, args=tuple(without_choosing(suite.args)), select=suite.args)
        events, ended, task = _ask(context, pool, task)
        tests = next((event.found for event in events if isinstance(event, Found)), None)
        if ended.status != 0 or ended.limit:
            failure = context.with_log(failure_of(ended, task, file, "while its tests were listed"), task.log)
            here = os.path.join(".", context.from_workdir(file))
            command = (
                [here, "--gtest_list_tests"] if suite.kind == "gtest" else ["ctest", "--test-dir", here, "-N"]
            )
            repro = context.repro(shlex.join([*command, *suite.args]), test=file)
            context.record(Fault(step="collection", failure=failure, repro=repro))
            return None
        if tests is None:
            raise _no_tests(context, f"{file} is no GoogleTest binary, or is older than version 1.8.1")
        if not tests and suite.kind == "ctest":
            raise _no_tests(context, f"ctest finds no test in {file}")
        found[file] = tests
    if not any(found.values()):
        raise _no_tests(context, f"Suite {suite.name} has no test")
    return found


def _ask(context: JobContext, pool: Pool, task: Task) -> tuple[list[Event], Ended, Task]:
    events: list[Event] = []
    task = context.limited(
        replace(task, listing=True, env=context.devices.env(), timeout=context.suite.timeout)
    )
    pool.start(task, events.append)
    while not (events and isinstance(ended := events[-1], Ended)):
        context.poll(pool)
    for event in events:
        if isinstance(event, Described):
            context.describe(event)
    check_accepted(ended)
    if ended.limit == "job":
        raise JobTimeoutError
    return events, ended, task


def _no_tests(context: JobContext, summary: str) -> FindingError:
    suite = context.suite
    action = f"Correct `{suite.kind}` or `args` in [suite.{suite.name}], or build the tests before they run."
    return FindingError(make_finding("unknown", None, summary, action=action))


def _files(context: JobContext, found: Tests) -> SuiteFiles:
    return SuiteFiles(replace(context.suite, exclude=()), [FoundFile(path=file) for file in found])


def _times(context: JobContext) -> Times:
    own = context.job
    siblings = (job for job in context.plan.jobs if (job.target, job.suite) == (own.target, own.suite))
    return Times(next((job.test_seconds for job in siblings if job.test_seconds), {}))


def _digest(tests: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(tests).encode()).hexdigest()[:16]


def _take_share(context: JobContext, work: RemainingWork, found: Tests, pieces: Sequence[Piece]) -> None:
    """Records this shard's tests before any runs, and puts those that remain into `work`."""
    job, whole = context.job, _files(context, found).items
    own = {(piece.file, piece.number): piece for piece in deal(pieces, job.shards)[job.shard - 1]}
    counts = Counter(piece.file for piece in pieces)
    alone = {one.test for tests in found.values() for one in tests if one.alone}
    items = tuple(
        replace(
            whole[file],
            piece=number,
            pieces=counts[file],
            seconds=round(piece.seconds, 3),
            exclusive=whole[file].exclusive or not alone.isdisjoint(piece.tests),
        )
        for (file, number), piece in own.items()
    )
    listing = Listing(dealt=items, digest=_digest([test for piece in pieces for test in (*piece.tests, "")]))
    earlier = {one.digest for one in context.listings}
    if earlier - {listing.digest}:
        summary = f"Suite {job.suite} now has other tests than in the run that is resumed"
        raise FindingError(make_finding("unknown", None, summary, action="Run it again without --resume."))
    if not earlier:
        context.record(listing)
        work.parts = list(map(FilePart, items))
    digests = {file: _digest([one.test for one in tests]) for file, tests in found.items()}
    for part in work.parts:
        file, number = part.item.file, part.item.piece
        part.collection = Collection(
            file=file,
            piece=number,
            tests=own[file, number].tests,
            total=len(found[file]),
            digest=digests[file],
            isolation="fresh",
        )
        context.record(part.collection)
