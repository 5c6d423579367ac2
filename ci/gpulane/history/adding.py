"""`gpulane history add`: records a run's results."""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpulane.config.project import load_rules
from gpulane.engines.detect import detect_engine, is_untrusted
from gpulane.history.action_notes import ActionNotes
from gpulane.history.analysis.losses import container
from gpulane.history.context import find_origin, load_checkout, tested_other_code
from gpulane.history.observing import Observer
from gpulane.history.quarantine import QuarantineReview
from gpulane.history.recording import HistoryRecorder
from gpulane.history.sources import writable_store, writing_to
from gpulane.history.store.records import add_record, find_run
from gpulane.model.history import HistoryPolicy, RunRecord, RunSummary
from gpulane.model.phrases import listing, plural
from gpulane.report.command import read_paths
from gpulane.report.formats.history import place, short
from gpulane.results.index import find_results
from gpulane.util import git
from gpulane.util.data import SCHEMA_VERSION
from gpulane.util.documents import json_text
from gpulane.util.errors import InputError
from gpulane.util.escape import one_line


class AddRequest(msgspec.Struct, frozen=True, kw_only=True):
    paths: Sequence[Path]
    history: str
    config: Path | None = None
    commit: str | None = None
    branch: str | None = None
    target: str | None = None


def add(request: AddRequest, *, as_json: bool) -> str:
    store = writable_store(request.history)
    if is_untrusted():
        said = "Nothing was recorded: this may be a fork's pull request, which writes no history."
        return _output(said, as_json, added=False, record=None, baseline=False)
    policy = load_checkout(request.config).policy
    record = make_record(request)
    with writing_to(request.history):
        # Adding a run again from a checkout that has moved on tells less about it, and nothing new.
        is_vague = record.summary.origin.modified or not record.summary.origin.branch
        earlier = find_run(store, record.summary) if is_vague else None
        file, added = (earlier.path.name, False) if earlier else add_record(store, record)
    summary = (earlier or record).summary
    tests = plural(sum(sheet.tests for sheet in summary.sheets), "test")
    origin = summary.origin
    where = f" on {origin.branch}" if origin.branch else ""
    done = "Recorded" if added else "Already on record:"
    said = f"{done} {tests} of {short(origin.commit)}{where} as {file}."
    caveat, is_baseline = _standing(summary, policy)
    return _output(f"{said} {caveat}".rstrip(), as_json, added=added, record=file, baseline=is_baseline)


def make_record(request: AddRequest) -> RunRecord:
    rules, root = load_rules(request.config), load_checkout(request.config).root
    observer = Observer(rules, request.target)
    recorder = HistoryRecorder(observer)
    quarantine = QuarantineReview(request.config, observer, ActionNotes())
    report = read_paths(request.paths, None, rules, (observer, quarantine, recorder))
    if not observer.groups:
        why = report.findings[0].summary if report.findings else "no job was planned"
        raise InputError(
            f"{listing([str(path) for path in request.paths], 3)}: nothing to record ({one_line(why)})"
        )
    origin = find_origin(root, _commit(request.commit, observer.commits, root), request.branch)
    if not origin.commit:
        raise InputError("the results name no commit, and this is no git checkout; pass --commit")
    if origin.branch and request.branch is None and detect_engine().context().origin is None:
        found = find_results(request.paths)
        tests = {case.file or container(case.id) for one in observer.groups.values() for case in one.cases}
        if tested_other_code(root, found.attempts or found.junit, tests):
            origin = replace(origin, modified=True)
    return recorder.record(origin)


def _commit(given: str | None, recorded: Sequence[str], root: Path) -> str | None:
    if len(recorded) > 1:
        raise InputError(
            f"the results are of several commits ({', '.join(map(short, recorded))}); add each alone"
        )
    commit = next(iter(recorded), None) if given is None else git.resolve_commit(root, given) or given.lower()
    if commit is not None and not re.fullmatch(r"[0-9a-f]{4,64}", commit):
        raise InputError(
            f"{one_line(commit, 80)!r} is not a commit; give --commit a hash, or a name that git knows here"
        )
    if recorded and commit and not recorded[0].startswith(commit):
        raise InputError(f"--commit {given}: the results are of commit {short(recorded[0])}; leave it out")
    return recorded[0] if recorded else commit


def _standing(summary: RunSummary, policy: HistoryPolicy) -> tuple[str, bool]:
    """Says why the run is no baseline, or only partly, and whether any of it is."""
    origin, sheets = summary.origin, summary.sheets
    partial = [place(sheet.group) for sheet in sheets if not sheet.complete]
    if origin.pull_request:
        why = "it is a pull request's"
    elif origin.modified:
        why = "the checkout has uncommitted work, or has changed since the run"
    elif not origin.branch:
        why = "its branch is not known; pass --branch"
    elif not policy.trusts(origin.branch):
        why = f"{origin.branch} is not one of `branches` under [history]"
    elif len(partial) == len(sheets):
        why = "not every test has a result"
    else:
        caveat = f"It is no baseline{listing(partial, 3)}, where results are missing." if partial else ""
        return caveat, True
    return f"It is no baseline: {why}.", False


def _output(said: str, as_json: bool, **fields: object) -> str:
    return json_text({"schema_version": SCHEMA_VERSION, **fields}) if as_json else one_line(said, 2000) + "\n"
