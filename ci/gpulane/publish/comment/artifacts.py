"""Links the files that jobs kept, for the comment."""

from gpulane.model import phrases
from gpulane.model.publishing import CommentContext
from gpulane.model.report import Report
from gpulane.publish.comment.findings import link
from gpulane.results.kept_files import is_plain_path
from gpulane.util.escape import code

_MOST_FILES = 4
_LONGEST_PATH = 250


def artifact_lines(report: Report, context: CommentContext, most_jobs: int) -> list[str]:
    """Makes a line for each job, the failed first. Links lead to the engine, whatever the report says."""
    lines = []
    for job in sorted(report.jobs, key=lambda job: job.verdict == "passed"):
        if paths := [path for path in job.artifacts or () if is_plain_path(path)]:
            names = [_named(path, context) for path in paths]
            lines.append(f"- {code(job.id, 80)}: {phrases.listing(names, _MOST_FILES)}")
    if not lines:
        return []
    more = phrases.rest(lines, most_jobs)
    lines = [*lines[:most_jobs], *([f"- {more}, in `report.html`"] if more else [])]
    if context.run_url and not context.files_url:  # Actions serves only whole archives
        lines += [
            "",
            f"They are in the run's {link('artifacts', f'{context.run_url}#artifacts')}, beside the report.",
        ]
    return lines


def _named(path: str, context: CommentContext) -> str:
    name = code(phrases.artifact_name(path), 80)
    return link(name, context.files_url + path) if context.files_url and len(path) <= _LONGEST_PATH else name
