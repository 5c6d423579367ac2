"""Renders a report as Markdown, for summary.md and GitHub's step summary."""

from collections.abc import Iterator, Sequence

from gpulane.model import phrases
from gpulane.model.differences import shown_difference
from gpulane.model.findings import Finding
from gpulane.model.report import JobSummary, Report
from gpulane.report.grouping import Advice, FindingGroup, grouped
from gpulane.report.repros import repro_commands
from gpulane.util.escape import code, code_block, command_lines, one_line, prose, words

# GitHub drops a step summary of more than 1 MiB whole. This leaves room for the step's other output.
SIZE_LIMIT = 900_000
MAX_GROUPS = 200
MAX_MEMBERS = 50
MAX_EVIDENCE = 10
MAX_TESTS = 10
MAX_JOBS = 256
MAX_NOTES = 50


def render_markdown(report: Report, *, limit: int = SIZE_LIMIT) -> str:
    """Renders at most `limit` bytes. Findings get the room first, and only whole blocks are left out."""
    blocks = [_headline(report)]
    room = limit - _size(blocks[0]) - 200  # for the line that says what was left out
    shown = 0
    advice = Advice()
    for group in grouped(report.findings)[:MAX_GROUPS]:
        block = "\n\n".join(_group(len(blocks), group, advice))
        if _size(block) > room:
            break
        blocks.append(block)
        room -= _size(block)
        shown += len(group.findings)
    if more := phrases.rest(report.findings, shown):
        blocks.append(f"... {more}; the JSON report lists every finding.")
    for block in (_notes(report.notes), _jobs(report.jobs), _artifacts(report.jobs), phrases.usage(report)):
        if block and _size(block) <= room:
            blocks.append(block)
            room -= _size(block)
    return "\n\n".join(blocks) + "\n"


def _size(block: str) -> int:
    return len(block.encode()) + 2


def _headline(report: Report) -> str:
    word, reason = phrases.HEADLINES[report.verdict]
    facts = [phrases.totals(report), f"commit {code(report.commit[:12])}" if report.commit else ""]
    lines = [f"## {word}: {reason}" if reason else f"## {word}", ", at ".join(filter(None, facts))]
    return "\n\n".join(filter(None, lines))


def _group(number: int, group: FindingGroup, advice: Advice) -> Iterator[str]:
    yield f"### {number}. {words(phrases.title(group.first))}"
    action, own_actions = group.split_actions()
    yield from _members(group, own_actions) if len(group.findings) > 1 else _finding(group.first)
    if action := advice.unsaid(group.first, action):
        yield f"**What to do:** {prose(action)}"
    for command in repro_commands(group.findings, MAX_MEMBERS):
        yield code_block(command_lines(command), "sh")


def _members(group: FindingGroup, actions: Sequence[str]) -> Iterator[str]:
    jobs = f", in {_names(group.jobs)}" if group.jobs else ""
    yield f"**{len(group.findings):,} failures in {code(group.file)}**{jobs}"
    lines = []
    for finding, action in zip(group.findings[:MAX_MEMBERS], actions, strict=False):
        difference = shown_difference(finding)
        source = phrases.location(finding.evidence[0]) if finding.evidence else ""
        facts = [
            f"Differs: {code(difference)}" if difference else "",
            f"Fails {_names([group.short_name(test) for test in finding.tests])}" if finding.tests else "",
            f"In {_names(finding.jobs)}" if set(finding.jobs) != set(group.jobs) else "",
            f"From {code(source)}" if source else "",
            prose(action),
        ]
        lines += [f"- {code(finding.summary)}", *(f"  - {fact}" for fact in facts if fact)]
    if more := phrases.rest(group.findings, MAX_MEMBERS):
        lines.append(f"- {more}")
    yield "\n".join(lines)


def _names(names: Sequence[str]) -> str:
    return f"{', '.join(map(code, names[:MAX_TESTS]))} {phrases.rest(names, MAX_TESTS)}".rstrip()


def _finding(finding: Finding) -> Iterator[str]:
    yield f"**{code(finding.summary)}**"
    if difference := shown_difference(finding):
        yield f"Differs: {code(difference)}"
    if evidence := phrases.distinct_evidence(finding)[:MAX_EVIDENCE]:
        yield code_block([one_line(line.text, 500) for line in evidence])
    facts = []
    if evidence and evidence[0].source:
        facts.append(f"- From {code(phrases.location(evidence[0]))}")
    if finding.jobs:
        facts.append(f"- In {_names(finding.jobs)}")
    if finding.tests:
        facts.append(f"- {phrases.test_count(finding.tests)}:")
        facts += [f"  - {code(test)}" for test in finding.tests[:MAX_TESTS]]
    if more := phrases.rest(finding.tests, MAX_TESTS):
        facts.append(f"  - {more}")
    if facts:
        yield "\n".join(facts)


def _notes(notes: Sequence[str]) -> str:
    lines = [f"- {prose(note)}" for note in notes[:MAX_NOTES]]
    if more := phrases.rest(notes, MAX_NOTES):
        lines.append(f"- {more}")
    return "\n".join(["### Notes", "", *lines]) if lines else ""


def _artifacts(jobs: Sequence[JobSummary]) -> str:
    """Names the files. A step summary has no folder that a link could start from."""
    kept = [(job.id, job.artifacts) for job in jobs if job.artifacts][:MAX_JOBS]
    lines = [f"- {code(job)}: {phrases.listing(list(map(code, paths)), MAX_TESTS)}" for job, paths in kept]
    return "\n".join(["### Artifacts", "", "`report.html` links to them.", "", *lines]) if lines else ""


def _jobs(jobs: Sequence[JobSummary]) -> str:
    if len(jobs) < 2:
        return ""
    planned = any(job.target for job in jobs)  # the jobs of another pipeline have only names
    header = "| Target | Suite | Shard |" if planned else "| Job |"
    rule = "|---|---|---|" if planned else "|---|"
    lines = ["### Jobs", "", f"{header} Verdict | Tests | Time |", f"{rule}---|---|--:|"]
    for job in sorted(jobs, key=lambda job: job.verdict == "passed")[:MAX_JOBS]:
        place = (words(job.target, 80), words(job.suite, 80), f"{job.shard}/{job.shards}")
        cells = (
            *(place if planned else (words(job.id, 120),)),
            job.verdict if job.verdict == "passed" else f"**{job.verdict}**",
            phrases.tally(job.counts, job.not_run),
            phrases.duration(job.seconds) if job.attempts else "no attempt",
        )
        lines.append(f"| {' | '.join(cells)} |")
    if more := phrases.rest(jobs, MAX_JOBS):
        lines += ["", f"... {more}."]
    return "\n".join(lines)
