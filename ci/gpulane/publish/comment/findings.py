"""Renders a finding, or a group of them, for a pull request's author."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from msgspec.structs import replace

from gpulane.model import phrases
from gpulane.model.anchors import finding_anchor
from gpulane.model.differences import shown_difference
from gpulane.model.findings import ADVISORY, FLAKY, ORDER_DEPENDENT, RECOVERED, Evidence, Finding
from gpulane.model.history import NEW, ON_BASE, SUSPECT_MACHINE
from gpulane.model.publishing import CommentContext
from gpulane.model.quarantine import QUARANTINED
from gpulane.model.report import JobSummary, finding_kind
from gpulane.publish.comment.headline import ICONS, in_words, is_real
from gpulane.report.formats.annotations import source_line
from gpulane.report.grouping import Advice, FindingGroup
from gpulane.report.passes import ComparedFinding
from gpulane.report.repros import repro_commands
from gpulane.util.escape import code, code_block, command_lines, one_line, prose, words

_HEADING = 160
_MAX_EXCERPT = 5
_MAX_TESTS = 5
_MAX_JOBS = 6
_MAX_LINKS = 4
_MAX_REPRO = 2000
_LONG_PATH = re.compile(r"(://[^/\s]{1,80}/[^\s\"']{40})[^\s\"']{40,}")
_INSTALLED = re.compile(r"(?<=File \")/[^\"\s]{1,200}/(?=(?:site|dist)-packages/)")
_WEB_ADDRESS = re.compile(r"https?://[\w.:\[\]-]{1,200}/(?!.*(?:\.|%2e){2}/)[^\s\\]{0,600}", re.ASCII | re.I)
_OWNER = re.compile(r"(?:^|(?<=\. ))(?:Author or CI owner|Author|CI owner|Machine owner):")
_LABELS = {
    NEW: "**New.**",
    ON_BASE: "**Also fails on the base branch.**",
    SUSPECT_MACHINE: "The machine is suspect.",
    ORDER_DEPENDENT: "**Order-dependent.**",
    FLAKY: "Flaky.",
    RECOVERED: "A later try got past it.",
    QUARANTINED: "Quarantined.",
    ADVISORY: "Its suite is advisory.",
}
_CAUSES = {
    "registry-auth": "The image registry refused the credentials",
    "rate-limit": "A service's rate limit was reached",
    "image-missing": "A container image is missing",
    "network": "A network request failed",
    "credentials": "A service refused the credentials",
    "disk-full": "A disk is full",
    "container-runtime": "The container engine failed",
    "gpu-unavailable": "No usable GPU",
    "gpu-hardware": "A GPU is faulty",
    "agent-lost": "The machine was lost",
    "no-runner": "No runner took the job",
    "scheduler": "The cluster did not run the job",
    "workspace": "The workspace is unusable",
}


def link(text: str, url: str) -> str:
    return f"[{text}]({quote(url, safe=':/?#=&%+,;~', errors='replace')})"


def rerun_fates(jobs: Sequence[str], context: CommentContext, *, named: bool = False) -> str:
    """Says what became of the jobs' reruns. Names the jobs if they fared differently, or with `named`."""
    jobs_by_fate = defaultdict(list)
    for job in jobs:
        if job in context.reruns:
            jobs_by_fate[context.reruns[job]].append(job)
    return " ".join(
        f"**{fate}:** {_job_names(some)}." if named or len(some) < len(jobs) else f"**{fate}.**"
        for fate, some in jobs_by_fate.items()
    )


class FindingWriter:
    def __init__(self, jobs: Sequence[JobSummary], context: CommentContext) -> None:
        self._jobs = {job.id: job for job in jobs}
        self._context = context
        self._advice = Advice()

    def full(self, group: FindingGroup, most_members: int) -> str:
        finding, (action, own_actions) = group.first, group.split_actions()
        if len(group.findings) > 1:
            finding = _as_one(group)
            blocks, links = [*self._group(group, finding, own_actions[:most_members])], []
        else:
            blocks, links = [*self._finding(finding)], self._details(finding)
        advice = _advice(self._advice.unsaid(finding, action))
        blocks.append(f"{advice} {self._retries(finding)}".strip())
        if not (finding.verdict == "infra" and finding.tests):
            blocks += dict.fromkeys(map(_command, repro_commands(group.findings, most_members)))
        footer = [words(finding_kind(finding), 40), *links, *self._logs(finding)]
        return "\n\n".join(filter(None, [*blocks, f"<sub>{' · '.join(footer)}</sub>"]))

    def brief(self, finding: Finding) -> str:
        links = " · ".join([*self._details(finding), *self._logs(finding)[:1]])
        facts = " ".join(filter(None, [self._where(finding), *_labels(finding), links]))
        return "- " + "<br>".join(filter(None, [_summary(finding, 120), _difference(finding), facts]))

    def _finding(self, finding: Finding) -> Iterator[str]:
        infra = finding.verdict == "infra"
        cause = _CAUSES.get(finding.cause or "", "Infrastructure failed")
        yield f"#### {ICONS[finding.verdict]} {cause if infra else _summary(finding, _HEADING)}"
        yield _difference(finding)
        yield " ".join(filter(None, [self._where(finding), *_labels(finding), self._in_the_change(finding)]))
        if len(finding.tests) > 1 and is_real(finding):
            names = [code(test, 200) for test in finding.tests[:_MAX_TESTS]]
            yield "\n".join(f"- {name}" for name in (*names, phrases.rest(finding.tests, _MAX_TESTS)) if name)
        yield _quoted_cause(finding) if infra else _excerpt(finding)

    def _group(self, group: FindingGroup, whole: Finding, actions: Sequence[str]) -> Iterator[str]:
        """Renders what the findings share, then an item for each. `actions` says how many are shown."""
        yield f"#### {ICONS[whole.verdict]} {len(group.findings):,} failures in {code(group.file, _HEADING)}"
        # "Fails on a and b" would be untrue of a test that fails on only one of them.
        alike = len({frozenset(self._targets(one) or one.jobs) for one in group.findings}) == 1
        yield " ".join(filter(None, [self._where(whole) if alike else "", *_labels(whole)]))
        items = []
        for finding, action in zip(group.findings, actions, strict=False):
            names = [code(group.short_name(test), 120) for test in finding.tests[:_MAX_TESTS]]
            tests = f"{', '.join(names)} {phrases.rest(finding.tests, _MAX_TESTS)}".strip()
            line = self._changed_line(finding)
            head = [tests and f"**{tests}**", line and f"at {line}", *self._details(finding)]
            facts = ["" if alike else self._where(replace(finding, tests=())), _advice(action)]
            lines = [" · ".join(filter(None, head)), _summary(finding, _HEADING), _difference(finding)]
            items.append("- " + "<br>".join(filter(None, [*lines, " ".join(filter(None, facts))])))
        if more := phrases.rest(group.findings, len(items)):
            items.append(f"- {more}, in `report.json`")
        yield "\n".join(items)

    def _details(self, finding: Finding) -> list[str]:
        """Links to the finding in report.html, which lacks those that publishing itself has added."""
        if not (self._context.page_url and isinstance(finding, ComparedFinding)):
            return []
        return [link("details", f"{self._context.page_url}#{finding_anchor(finding)}")]

    def _targets(self, finding: Finding) -> list[str]:
        jobs = [self._jobs[job] for job in finding.jobs if job in self._jobs]
        return list(dict.fromkeys(job.target for job in jobs if job.target))

    def _where(self, finding: Finding) -> str:
        targets = _names(self._targets(finding))
        many = len(finding.jobs) > _MAX_JOBS
        names = phrases.plural(len(finding.jobs), "job") if many else _job_names(finding.jobs)
        if not is_real(finding):
            places = f"{names} on {targets}" if many and targets else names
            untested = ", where the change may be untested" if finding.verdict == "infra" else ""
            return f"In {places}{untested if finding.blocking else ''}." if names else ""
        place = f" on **{targets}**" if targets else f" in {names}" if names else ""
        elsewhere = _names(finding.passes_on) if isinstance(finding, ComparedFinding) else ""
        if not finding.tests:
            return f"Fails{place}{elsewhere and f'; passes on {elsewhere}'}." if place else ""
        one = len(finding.tests) == 1
        subject = code(finding.tests[0], 200) if one else phrases.test_count(finding.tests)
        fails, passes = ("fails", "passes") if one else ("fail", "pass")
        sentence = f"{subject} {'failed' if FLAKY in finding.labels else fails}{place}"
        return f"{sentence}; {passes} on {elsewhere}." if elsewhere else f"{sentence}."

    def _changed_line(self, finding: Finding) -> str:
        place = source_line(finding, self._context.changed_files) if is_real(finding) else None
        return code(f"{place[0]}:{place[1]}", 200) if place else ""

    def _in_the_change(self, finding: Finding) -> str:
        line = self._changed_line(finding)
        return line and f"It points to {line}, in a file that this pull request changes."

    def _retries(self, finding: Finding) -> str:
        fates = rerun_fates(finding.jobs, self._context) if finding.retryable else ""
        if fates or finding.verdict != "infra":
            return fates
        attempts = max((self._jobs[job].attempts for job in finding.jobs if job in self._jobs), default=0)
        tried = f"Tried {attempts:,} times." if attempts > 1 else ""
        return tried if finding.retryable else f"{tried} Until then, a rerun is unlikely to help.".strip()

    def _logs(self, finding: Finding) -> list[str]:
        context = self._context
        known = [(job, context.job_urls[job]) for job in finding.jobs if job in context.job_urls]
        if known:
            return [link(f"log of {words(job, 60)}", url) for job, url in known[:_MAX_LINKS]]
        first: dict[str, Evidence] = {}
        for evidence in finding.evidence:
            first.setdefault(evidence.source, evidence)
        # Folding keeps the jobs' order, so one log for each job tells whose it is.
        jobs = finding.jobs if len(finding.jobs) == len(first) > 1 else ("",) * len(first)
        linked = [
            (job, line) for job, line in zip(jobs, first.values(), strict=True) if self._may_link(line.source)
        ]
        if linked:
            return [link(self._link_text(job, line), line.source) for job, line in linked[:_MAX_LINKS]]
        files = [_file_name(evidence) for source, evidence in first.items() if _is_log(source)][:1]
        return [link("log", context.log_url), *files] if context.log_url else files

    def _may_link(self, source: str) -> bool:
        allowed = self._context.linkable
        return bool(_WEB_ADDRESS.fullmatch(source)) and (allowed is None or source.startswith(allowed))

    def _link_text(self, job: str, evidence: Evidence) -> str:
        text = f"log of {words(job, 60)}" if job else "log"
        if self._context.linkable is None:  # nothing vouches for the address, so the reader should see it
            text += f" on {words(evidence.source.split('/')[2], 80)}"
        return f"{text}, line {evidence.line:,}" if evidence.line > 0 else text


def _names(targets: Iterable[str]) -> str:
    return in_words([words(target, 40) for target in targets if target.strip()])


def _job_names(jobs: Sequence[str]) -> str:
    return in_words([code(job, 60) for job in jobs], _MAX_JOBS)


def _is_log(source: str) -> bool:
    return bool(source) and not source.endswith((".json", ".jsonl"))


def _file_name(evidence: Evidence) -> str:
    """Returns the evidence's file without its folder, which means nothing to the reader."""
    name = evidence.source.rpartition("/")[2] if evidence.source.startswith("/") else evidence.source
    return code(f"{name}:{evidence.line}" if evidence.line > 0 else name, 160)


def _as_one(group: FindingGroup) -> Finding:
    """Merges a group, for the sentences about all of it."""
    evidence = tuple(line for finding in group.findings for line in finding.evidence[:1])
    whole = replace(group.first, tests=group.tests, jobs=group.jobs, evidence=evidence)
    if not isinstance(whole, ComparedFinding):
        return whole
    others = [one.passes_on if isinstance(one, ComparedFinding) else () for one in group.findings]
    return replace(
        whole, passes_on=tuple(one for one in whole.passes_on if all(one in own for own in others))
    )


def _command(command: str) -> str:
    if len(command) > _MAX_REPRO:
        return "The command that reproduces it is too long to show. It is in `report.json`."
    return code_block(command_lines(command), "sh")


def _advice(action: str) -> str:
    return _OWNER.sub(r"**\g<0>**", prose(action, 800))


def _difference(finding: Finding) -> str:
    difference = shown_difference(finding)
    return difference and f"**Differs:** {code(difference)}"


def _labels(finding: Finding) -> list[str]:
    return [text for label, text in _LABELS.items() if label in finding.labels]


def _summary(finding: Finding, limit: int) -> str:
    """Renders a summary: gpulane's own sentences as prose, and the rest as a program's output."""
    own = finding.verdict in ("unknown", "cancelled") and finding.summary.strip()
    return words(finding.summary, limit) if own else code(_shortened(finding.summary), limit)


def _shortened(text: str) -> str:
    """Drops the middle of long paths, so that the end of a line shows without scrolling."""
    return _INSTALLED.sub(".../", _LONG_PATH.sub(r"\1...", text[:4000]))


def _quoted_cause(finding: Finding) -> str:
    """Quotes the cause in a span, which wraps: such lines are long, and end with the reason."""
    decisive = finding.evidence[0].text if finding.evidence else finding.summary
    # A summary is the decisive line, perhaps cut short, unless a check of gpulane's own worded it.
    texts = [decisive] if finding.summary.rstrip("…") in decisive else [finding.summary, decisive]
    return "> " + "<br>".join(code(_shortened(text), 400) for text in texts)


def _excerpt(finding: Finding) -> str:
    """Renders the decisive line and those that add to it, or nothing if the heading says it all."""
    summary = finding.summary.rstrip("…")
    texts = [evidence.text for evidence in phrases.distinct_evidence(finding)] or [finding.summary]
    test = finding.tests[0] if finding.tests and "::" in finding.tests[0] else None
    lines = [text for text in texts[1:] if summary not in text and not (test and test in text)]
    if lines or texts[0].removeprefix("E ").strip() != finding.summary or len(finding.summary) > _HEADING:
        lines.insert(0, texts[0])
    return code_block([one_line(_shortened(line)) for line in lines[:_MAX_EXCERPT]]) if lines else ""
