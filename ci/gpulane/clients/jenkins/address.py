"""Parses which controller, job and build a URL names, in any of the forms that Jenkins shows."""

import re
from dataclasses import dataclass, replace
from urllib.parse import SplitResult, quote, unquote, urlsplit

from gpulane.util.errors import InputError

_BUILD = re.compile(r"[0-9]+|last(?:Completed|Failed|Stable|Successful|Unstable|Unsuccessful)?Build")
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Address:
    root: str  # ends with a slash
    job: tuple[str, ...]  # folders first, as Jenkins names them: branch "a/b" is "a%2Fb"
    build: str | None = None  # a number, or a name such as "lastBuild"
    axes: str = ""  # one configuration of a matrix project, such as "label=mi300"

    @property
    def job_url(self) -> str:
        axes = f"{quote(self.axes, safe='=,')}/" if self.axes else ""
        return self.root + "".join(f"job/{quote(name, safe='')}/" for name in self.job) + axes

    @property
    def url(self) -> str:
        return f"{self.job_url}{self.build}/" if self.build else self.job_url

    @property
    def name(self) -> str:
        job = "/".join(unquote(name) for name in (*self.job, self.axes) if name)
        return f"{job} #{self.build}" if self.build else job

    def at(self, build: int | str) -> "Address":
        return replace(self, build=str(build))

    def sibling(self, branch: str) -> "Address":
        """Returns the address of another branch of the same multibranch project."""
        return Address(self.root, (*self.job[:-1], branch_job(branch)))


def branch_job(branch: str) -> str:
    return re.sub(r"[#%/?\[\]\\]", lambda match: f"%{ord(match[0]):02X}", branch)


def split_url(url: str, what: str = "the URL") -> SplitResult:
    """Splits and checks a URL. Its errors never repeat the URL, which may hold a password."""
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in _DEFAULT_PORTS and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(f"{what} is not valid; it should look like https://ci.example.org/")
    if "@" in parts.netloc:
        raise InputError(f"{what} holds credentials; put them in JENKINS_USER and JENKINS_API_TOKEN instead")
    return parts


def is_under(url: str, root: str) -> bool:
    inner, outer = split_url(url), split_url(root)
    return _origin(inner) == _origin(outer) and f"{inner.path}/".startswith(f"{outer.path.rstrip('/')}/")


def _origin(parts: SplitResult) -> tuple[str, str | None, int]:
    return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]


def parse_address(url: str) -> Address:
    """Parses a job's or build's URL. What follows the build, such as `console`, is ignored."""
    parts = split_url(url)
    written = [segment for segment in parts.path.split("/") if segment]
    segments = [unquote(segment) for segment in written]
    start = next((index for index in range(len(segments)) if _leaves_root(segments[index:])), len(segments))
    root = "/".join([f"{parts.scheme}://{parts.netloc}", *written[:start], ""])
    rest = segments[start:]
    address = _blue_ocean(root, rest[1:]) if rest[:1] == ["blue"] else _classic(root, rest)
    if not address.job or {".", "..", ""} & {*segments, *address.job}:
        shown = f"{parts.scheme}://{parts.netloc}{parts.path}"
        raise InputError(f"{shown}: names no Jenkins job; a build's URL looks like https://HOST/job/NAME/12/")
    return address


def controller_root(configured: str) -> str:
    parts = split_url(configured, "JENKINS_URL")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}/"


def named_job(root: str, name: str) -> Address:
    """Returns a job's address from its full name, as in JOB_NAME."""
    job = tuple(name.strip("/").split("/"))
    if {".", "..", ""} & set(job):
        raise InputError(f"{name!r} is not a job's name; give one like FOLDER/JOB, or the job's URL")
    return Address(controller_root(root), job)


def _leaves_root(rest: list[str]) -> bool:
    if rest[0] == "blue":
        return "organizations" in rest[1:3]
    personal_view = rest[:2] == ["me", "my-views"] or (rest[0] == "user" and rest[2:3] == ["my-views"])
    return personal_view or rest[0] in ("job", "view")


def _classic(root: str, rest: list[str]) -> Address:
    if "my-views" in rest[1:3] and rest[0] in ("me", "user"):
        rest = rest[rest.index("my-views", 1) + 1 :]
    job = []
    while len(rest) > 1 and rest[0] in ("job", "view"):
        if rest[0] == "job":
            # No job's name holds a slash. It is a branch's, from a URL that was decoded once on its way here.
            job.append(rest[1].replace("/", "%2F"))
        rest = rest[2:]
    axes = rest.pop(0) if rest and "=" in rest[0] else ""
    return Address(root, tuple(job), _build(rest), axes)


def _blue_ocean(root: str, rest: list[str]) -> Address:
    if rest[0] == "rest":
        return _blue_ocean_api(root, rest[3:])
    if len(rest) < 3:
        return Address(root, ())
    job = tuple(rest[2].split("/"))
    if rest[3:4] != ["detail"] or len(rest) < 5:
        return Address(root, job)
    # A job without branches stands in for its own branch.
    branch = () if rest[4] == job[-1] else (branch_job(rest[4]),)
    return Address(root, (*job, *branch), _build(rest[5:]))


def _blue_ocean_api(root: str, rest: list[str]) -> Address:
    job = []
    while len(rest) > 1 and rest[0] in ("pipelines", "branches"):
        job.append(rest[1].replace("/", "%2F"))
        rest = rest[2:]
    return Address(root, tuple(job), _build(rest[1:]) if rest[:1] == ["runs"] else None)


def _build(rest: list[str]) -> str | None:
    return rest[0] if rest and _BUILD.fullmatch(rest[0]) else None
