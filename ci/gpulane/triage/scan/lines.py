"""Parses a line of a log, and removes the prefixes of CI engines, launchers and loggers."""

import re
from typing import NamedTuple

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_DATE_TIME = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_OTHER_DATE_TIME = (
    rf"(?:[A-Z][a-z]{{2}},? ){{1,2}}[ \d]?\d,? (?:\d{{4}} )?{_CLOCK}(?: [A-Z]{{2,4}})?(?: \d{{4}}(?=\]))?"
)
_LEVEL = r"(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL)"

# GitLab's runner and Kubernetes' container runtimes name the stream after the time.
_STREAM = r"(?:(?<=Z )[0-9a-f]{2}[OE](?:[ +]|$)|std(?:out|err) [FP](?: |$))?"
_STAMP = re.compile(
    rf"(?:\[pod/[^\] ]+\] )?(?:\[?(?:{_DATE_TIME}|{_OTHER_DATE_TIME}|{_CLOCK})\]?(?: |$){_STREAM})+", re.ASCII
)
# `gh run view --log` puts the job and the step before the time.
_COLUMNS = re.compile(r"[^\t]{1,200}+\t[^\t]{1,200}+\t(?=\d{4}-)")

_SENDERS = (
    r"\[(?:rank|default)\s?\d+\]:",  # torch.distributed, torchrun
    r"\[\d+,\d+\]<std(?:out|err)>:",  # mpirun
    r"\([\w .:-]{1,60} pid=\d+[^)]{0,40}\)",  # Ray, vLLM
)
_DECORATIONS = (
    r"##\[(?:error|warning)\]",
    r"::(?:error|warning)(?: [^:]{0,200})?::",  # a workflow command that no runner has read
    r"#\d+ \d+\.\d+(?= |$)",  # BuildKit
    r"\d+\.\d{1,3}(?= \S)",  # BuildKit's recap of the failed step
    r"[\w.-]{1,60}+ kernel:",  # syslog
    r"\[ *\d+\.\d{6}\]",  # dmesg
    r"\[pod/[^\] ]+\]",  # kubectl logs --prefix
    r"section_(?:start|end):\d+:[\w.-]+",  # GitLab
    r"\d+:(?= |$)",  # ctest -V, srun
    rf"{_LEVEL} \d\d-\d\d {_CLOCK} (?:\[[\w./]+:\d+\]|[\w.]+:\d+\])",  # vLLM
    rf"\[?[IWE]\d{{3,4}} {_CLOCK} +(?:\d+ +)?[\w./<>-]+:\d+\](?: \[[\d/_]+\])?",  # glog, torch
    rf"\[?{_DATE_TIME}(?: [A-Z]{{2}}\d+)*\]?(?:[ :|-]+\[?{_LEVEL}\]?[ :|-]+)?",
    r"\[(?!Pipeline\]|ERROR\]|FAIL|Errno|doctest)\w[^\]]{0,60}\]:?(?= |\[)",  # a branch, a host, a log level
    r"\((?!(?:pass|skip|todo)\))[a-z][\w-]{0,30}\)(?= )",  # Ray, a conda environment; not Bun's results
    r"[\w.-]{1,60}+>(?= )",  # Nix, Bazel
    r"(?=[\w.-]++ ++\|)[\w.-]{1,60}[-_]\d+ +\|",  # docker compose
    r"std(?:err|out):",  # Jenkins' git plug-in, accelerate
    r"\|(?= )",  # exception groups
)
_PREFIX = re.compile(
    rf"(?:\s*(?:(?P<process>{'|'.join(_SENDERS)})|(?P<raised>E(?=  |$))|{'|'.join(_DECORATIONS)})){{0,8}}\s*"
)
# Each choice starts with a plain character, which makes the search several times quicker than `\b` would.
_WARNING = re.compile(r"W(?<!\wW)(?:\d{3,4} \d|ARN)|\[W |\[warning\]|D(?<!\wD)EBUG\b")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Line(NamedTuple):
    number: int
    text: str  # for evidence: only the timestamp is gone
    body: str  # for rules
    process: str = ""  # the rank or process that printed it
    raised: bool = False  # pytest marked it with "E"
    warning: bool = False  # logged below the level of an error

    @property
    def annotated(self) -> bool:
        """Whether Actions marked it as an error."""
        return "##[error]" in self.text[: len(self.text) - len(self.body)]


def without_timestamp(raw: str) -> str:
    columns = _COLUMNS.match(raw) if "\t" in raw else None
    start = columns.end() if columns else 0
    stamp = _STAMP.match(raw, start)
    return raw[stamp.end() if stamp else start :]


def parse_line(number: int, raw: str) -> Line:
    text = without_timestamp(raw).strip()
    if not text.isprintable():
        text = _CONTROLS.sub("", text)
    prefix = _PREFIX.match(text)
    if prefix is None or not prefix.end():
        return Line(number, text, text)
    warning = bool(_WARNING.search(prefix[0]))
    return Line(number, text, text[prefix.end() :], prefix["process"] or "", bool(prefix["raised"]), warning)
