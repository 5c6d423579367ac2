"""`gpulane compare`: what got worse between two runs."""

from pathlib import Path

from gpulane.investigate.answers import Investigation, make_answer
from gpulane.investigate.compare.logs import compare_logs
from gpulane.util.errors import InputError


def compare_paths(old: Path, new: Path, config: Path | None) -> Investigation:
    for path in (old, new):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder; name a results folder or a TORCH_LOGS file")
    if _holds_results(old) != _holds_results(new):
        raise InputError(f"{old} and {new} differ in kind; name two results folders, or two TORCH_LOGS files")
    if not _holds_results(new):
        return make_answer(*compare_logs(old, new), outcomes=[], versions=[])
    from gpulane.investigate.compare.results import compare_results

    return compare_results(old, new, config)


def _holds_results(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".xml"
