"""Reads the reasons for which tests were skipped."""

import re

_GPU = r"(?:gpus?|(?:cuda|hip|rocm|accelerator) devices?|devices?|accelerators?|cards?)(?![a-z])"
_NUMBERS = {"two": 2, "three": 3, "four": 4, "eight": 8}
_NUMBER = rf"(?<![\w.])(?<!sm )(?<!gfx )(\d\d?|{'|'.join(_NUMBERS)})(?![\d.]| ?gi?b)"
_COUNT = r"(?:device_count(?:\(\))?|world[_ ]size|num_?gpus?|n_?gpus?|gpu[_ ]count|number of gpus)"
_STATED = re.compile(
    rf"{_NUMBER} required|{_COUNT}\s*(?:<|>=|of|must be at least|is less than)\s*{_NUMBER}"
    rf"|{_NUMBER}(?:\+|x| or more)?[ -]?(?:[a-z]\w* ){{0,2}}?{_GPU}"
)
_TOO_FEW = re.compile(
    rf"multi(?:ple)?[ _-]?(?:\w+ )?{_GPU}"
    rf"|(?:not enough|insufficient|too few|more|fewer|several) (?:\w+ ){{0,2}}?{_GPU}"
    rf"|(?:more than|only|>) ?(?:1|one|a single) (?:\w+ )?{_GPU}|{_COUNT}\s*(?:<|>|==? 1)"
)
_ABOUT_MORE = re.compile(rf"{_GPU}|{_COUNT}")
_OTHER_WANT = re.compile(r"memory|\b\d+ ?gi?b\b|at most|no more than|single[ -]gpu only")


def was_run(reason: str) -> bool:
    """Whether a skipped test ran all the same: an expected failure is recorded as a skip."""
    return reason.startswith("xfail") and "[NOTRUN]" not in reason


def gpus_marked(reason: str) -> int | None:
    """Returns the GPUs that a test's marker asks for, if the worker held it back for want of them."""
    found = re.fullmatch(r"gpulane: it is marked for (\d+) GPUs", reason)
    return int(found[1]) if found else None


def gpus_wanted(reason: str) -> int | None:
    """Returns the fewest GPUs that a test asks for, if it was skipped for want of several."""
    text = " ".join(reason.lower().split())
    if text.startswith("xfail") or not _ABOUT_MORE.search(text):
        return None
    words = ("".join(groups) for groups in _STATED.findall(text))
    stated = max((_NUMBERS.get(word) or int(word) for word in words), default=0)
    if stated > 1:
        return stated
    return 2 if _TOO_FEW.search(text) and not _OTHER_WANT.search(text) else None
