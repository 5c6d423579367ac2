"""Takes nodes offline for the faults that a run's results show."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpulane.clients.jenkins.address import controller_root
from gpulane.clients.jenkins.client import Controller
from gpulane.clients.jenkins.nodes import list_nodes, take_offline
from gpulane.config.project import load_rules
from gpulane.engines.detect import detect_engine, is_untrusted
from gpulane.model.attempts import Attempt, Result
from gpulane.model.report import Case
from gpulane.remote.jenkins.policy import NodeAttempt, NodeFault, doubt_about_fault, need_for_node, suspects
from gpulane.remote.urls import service_errors
from gpulane.report.faults import attempt_findings
from gpulane.results.index import find_results, index_attempts
from gpulane.triage.explain import Explainer
from gpulane.util.console import print_text
from gpulane.util.data import SCHEMA_VERSION, Data
from gpulane.util.documents import json_text
from gpulane.util.errors import InputError
from gpulane.util.escape import one_line
from gpulane.util.secrets import mask


class OfflineDecision(Data, frozen=True, kw_only=True):
    node: str
    cause: str | None
    offline: bool  # it was taken offline, or on a dry run would have been
    reason: str


def take_nodes_offline(paths: Sequence[Path], *, dry_run: bool, as_json: bool) -> None:
    root = os.environ.get("JENKINS_URL")
    if not root:
        raise InputError("JENKINS_URL is not set; set it, with JENKINS_USER and JENKINS_API_TOKEN")
    controller = Controller(controller_root(root), os.environ)
    decisions = []
    with service_errors():
        for decision in _act(controller, _read_visits(paths), dry_run):
            decisions.append(decision)
            print(_sentence(decision, dry_run), file=sys.stderr if as_json else sys.stdout, flush=True)
    if as_json:
        print_text(json_text({"schema_version": SCHEMA_VERSION, "nodes": decisions}))
    elif not decisions:
        print("No node shows a fault.")


def _act(controller: Controller, visits: Sequence[NodeAttempt], dry_run: bool) -> Iterator[OfflineDecision]:
    taken: set[str] = set()
    for suspect in suspects(visits):
        name = suspect.visit.node
        if name in taken:
            continue
        objection = doubt_about_fault(suspect, visits, time.time())
        if not objection and is_untrusted():
            objection = "the results may be of a fork's pull request, whose code could have made them up"
        if not objection:
            # Read anew each time: another build may be doing the same.
            nodes = [replace(n, takes_jobs=False) if n.name in taken else n for n in list_nodes(controller)]
            objection = need_for_node(name, nodes)
        reason = one_line(objection or _reason(suspect), 600)
        if not objection:
            if not dry_run:
                take_offline(controller, name, reason)
            taken.add(name)
        yield OfflineDecision(
            node=one_line(name), cause=suspect.finding.cause, offline=not objection, reason=reason
        )


def _reason(suspect: NodeFault) -> str:
    build = detect_engine().context().url
    where = f"{suspect.visit.job} of {build}" if build else suspect.visit.job
    return mask(f"gpulane found {suspect.finding.cause} in {where}: {suspect.finding.summary}")


def _sentence(decision: OfflineDecision, dry_run: bool) -> str:
    done = "Would take offline" if dry_run else "Took offline"
    return f"{done if decision.offline else 'Left alone'} {decision.node}: {decision.reason}"


def _read_visits(paths: Sequence[Path]) -> list[NodeAttempt]:
    found = find_results(paths)
    index = index_attempts(found.attempts)
    attempts = [stored.read() for stored in index.attempts]
    damage = [f"{attempt.source}: {attempt.damage}" for attempt in attempts if attempt.damage]
    if problems := [*found.problems, *index.problems, *damage]:
        # The unread attempt may be the one that shows the fault on another node.
        raise InputError(f"{problems[0]}; no node is taken offline on part of the results")
    if not attempts:
        raise InputError(f"{paths[0]}: holds no attempts; name the results folders of the run's jobs")
    explainer = Explainer(load_rules(None))
    return [_visit(attempt, explainer) for attempt in attempts]


def _visit(attempt: Attempt, explainer: Explainer) -> NodeAttempt:
    findings, _ = attempt_findings(attempt, explainer.rules)
    last_tries = {record.test: record for record in attempt.records if isinstance(record, Result)}
    for result in last_tries.values():
        case = Case(test=result.test, source=attempt.source, outcome=result.outcome, failure=result.failure)
        if finding := explainer.explain_case(case):
            findings.append(finding)
    manifest = attempt.manifest
    return NodeAttempt(
        node=manifest.node,
        stage=manifest.stage,
        job=manifest.job,
        started=manifest.started,
        finished=attempt.end is not None and attempt.end.status == "finished",
        findings=tuple({finding.fingerprint: finding for finding in findings if finding.blocking}.values()),
    )
