"""Reads from a Dockerfile what it starts from and what it copies."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::?-([^{}]*))?\}|(\w+))")
_FROM_FLAG = re.compile(r"\bfrom=([^\s,]+)")
_FLAGS = re.compile(r"(?:--\S+\s+)*")


@dataclass(frozen=True)
class Dockerfile:
    bases: tuple[str, ...]  # every image that a stage starts from, unless for another platform
    images: tuple[str, ...]  # every image that goes into it, copied from or mounted too
    final_base: str | None  # the one under the image that comes out
    sources: tuple[str, ...]  # patterns within the context; "." where they cannot be told
    arguments: frozenset[str]


def read_dockerfile(text: str, args: Mapping[str, str]) -> Dockerfile:
    variables: dict[str, str] = {}
    roots: dict[str, str] = {}  # a stage's name -> the image at the bottom of it
    bases: list[str] = []
    used: list[str] = []
    sources, arguments = [], set()
    for keyword, flags, rest in _instructions(text):
        used += [_expand(name, variables) for name in _FROM_FLAG.findall(flags)]
        if keyword == "ARG":
            for name, _, default in (word.partition("=") for word in _words(rest)):
                arguments.add(name)
                if not bases:
                    variables[name] = args.get(name, _expand(default, variables))
        elif keyword == "FROM" and rest:
            words = rest.split()
            base = _expand(words[0], variables)
            used.append(base)
            bases.append("scratch" if "--platform" in flags else roots.get(base.lower(), base))
            if len(words) > 2:
                roots[words[2].lower()] = bases[-1]
        elif keyword in ("COPY", "ADD") and "--from=" not in flags:
            sources += [word for word in _words(rest)[:-1] if "://" not in word] if rest else []
        elif keyword == "RUN":
            sources += _bind_sources(flags)
    outside = [name for name in used if name.lower() not in roots or name in bases]
    images = [base if base != "scratch" else None for base in bases]
    # With another escape character, lines may have been joined wrongly.
    unsure = re.search(r"^#\s*escape\s*=", text, re.MULTILINE | re.IGNORECASE)
    return Dockerfile(
        bases=tuple(dict.fromkeys(filter(None, images))),
        images=tuple(name for name in dict.fromkeys(outside) if name != "scratch" and not name.isdigit()),
        final_base=images[-1] if images else None,
        sources=(".",) if unsure else tuple("." if "$" in source else source for source in sources),
        arguments=frozenset(arguments),
    )


def _instructions(text: str) -> Iterator[tuple[str, str, str]]:
    kept = (line for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#"))
    heredocs: list[str] = []
    for line in re.sub(r"\\[ \t]*\n", "", "\n".join(kept)).split("\n"):
        if heredocs:
            heredocs = heredocs[1:] if line.strip() == heredocs[0] else heredocs
            continue
        keyword, rest = [*line.split(None, 1), "", ""][:2]
        opened = re.findall(r"(?<!\S)\d?<<-?[\"']?(\w+)", rest)
        # What only looks like one, as a shift in arithmetic does, is never closed.
        heredocs = [name for name in opened if re.search(rf"^\s*{name}\s*$", text, re.MULTILINE)]
        flags = match[0] if (match := _FLAGS.match(rest)) else ""
        yield keyword.upper(), flags, rest[len(flags) :].strip()


def _words(text: str) -> list[str]:
    try:
        return [str(word) for word in json.loads(text)] if text.startswith('["') else shlex.split(text)
    except ValueError:
        return [".", "."]


def _expand(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda match: variables.get(match[1] or match[3]) or match[2] or "", text)


def _bind_sources(flags: str) -> Iterator[str]:
    for mount in re.findall(r"--mount=(\S+)", flags):
        options = dict(option.partition("=")[::2] for option in re.sub("[\"']", "", mount).split(","))
        if options.get("type", "bind") == "bind" and "from" not in options:
            yield options.get("source") or options.get("src") or "."
