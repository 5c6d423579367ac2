"""Parses the names of images, as Docker does."""

import re

from gpulane.util.data import Data

DOCKER_HUB = "docker.io"

_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = r"(?:[A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?"
_REFERENCE = re.compile(
    r"(?P<name>[^@]+?)(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?", re.ASCII
)


class Reference(Data, frozen=True, kw_only=True):
    repository: str  # as written, with its registry if it names one
    registry: str
    path: str  # the repository's name within the registry
    tag: str | None = None
    digest: str | None = None

    @property
    def version(self) -> str:
        """The digest or tag to ask the registry for."""
        return self.digest or self.tag or "latest"

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        return f"{self.repository}{tag}@{self.digest}" if self.digest else f"{self.repository}{tag}"


def parse_reference(text: str) -> Reference:
    """Parses an image's name. Raises ValueError, with a message for the user that repeats no password."""
    match = _REFERENCE.fullmatch(text)
    name = match["name"] if match else ""
    first, slash, rest = name.partition("/")
    has_host = bool(slash) and (first == "localhost" or "." in first or ":" in first)
    registry, path = (first, rest) if has_host else (DOCKER_HUB, name)
    valid = re.fullmatch(rf"{_COMPONENT}(?:/{_COMPONENT})*", path) and re.fullmatch(_HOST, registry)
    if not match or not valid or len(name) > 255:
        raise ValueError(
            'is not the name of an image, such as "registry.example.org/team/ci:tag"; '
            "the path is in lower case, and there is no https:// or password"
        )
    if registry == "index.docker.io":
        registry = DOCKER_HUB
    if registry == DOCKER_HUB and "/" not in path:
        path = f"library/{path}"
    return Reference(repository=name, registry=registry, path=path, tag=match["tag"], digest=match["digest"])
