"""Cuts a pattern down to fragments, one of which is in every line that the pattern matches.

Hundreds of patterns with `.*` in them, joined, make an automaton that is too large to be quick. Their
fragments have no such gaps, so joined they stay about as small as a tree of their words.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?sx)
      (?P<open>\((?:\?(?:P?<\w+>|(?P<flags>[a-zA-Z-]*):))?(?!\?))
    | \(\?(?P<switch>[a-zA-Z-]+)\)
    | (?P<bar>\|)
    | (?:
        (?P<words>(?:[^\\\[()|.^$*+?{]|\\[^\w\s])+(?![*+?{]))
        | (?P<close>\))
        | \\Q.*?(?:\\E|\Z)
        | \\[pPx]\{[^}]*\} | \\x.. | \\[pP]. | \\[0-7]{1,3} | \\.
        | \[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]
        | .
      )(?P<repeat>(?:[*+?]|\{\d+(?:,\d*)?\})\??)?
    """
)
_SELECTIVE = 7
_ESCAPED = re.compile(r"\\(.)")
LINE_END = r"(?:[ \t]*(?m:$))"  # a raw line still has its trailing blanks

# Words that fill the lines of healthy logs, and so make poor fragments.
COMMON_WORDS = re.compile(
    r"test|docker|python|https?(?:://)?|download|upload|fetch|pull|clone|agent|runner|workspace|jenkins"
    r"|nvidia"
    r"|amdgpu|containerd|buildkitd|instance|clang|cc1plus|command|process|remove|delete|error|expected"
    r"|results?"
    r"|localhost|127.*1|cmakefiles|available|benchmark|status|limit|passed|should"
)


class Part(NamedTuple):
    text: str
    weight: float  # roughly, how many characters it pins down
    repeat: str = ""
    branches: "list[list[Part]] | None" = None
    gap: bool = False  # it can span much of a line, or means something else in a raw line
    plain: str = ""  # the characters themselves, if it is no more than that
    caseless: bool = False

    @property
    def optional(self) -> bool:
        return self.repeat.startswith(("*", "?", "{0"))


@cache
def fragments(pattern: str) -> list[str]:
    """The fragments of a valid RE2 pattern. An empty fragment is in every line."""
    return list(parsed_fragments(pattern))


@cache
def parsed_fragments(pattern: str) -> dict[str, list[Part]]:
    branches, _ = _parse(_TOKEN.finditer(pattern), caseless=False)
    return {_text(run): run for branch in branches for run in _best(branch)[1]}


def _parse(tokens: Iterator[re.Match[str]], *, caseless: bool) -> tuple[list[list[Part]], str]:
    """Parses the branches up to the end of the current group, and the group's own repeat."""
    branches: list[list[Part]] = [[]]
    for token in tokens:
        opening, flags, switch, bar, words, close, repeat = token.groups("")
        if close:
            return branches, repeat
        if bar:
            branches.append([])
        elif switch:
            caseless = _is_caseless(switch, caseless)
        elif opening:
            inner, repeat = _parse(tokens, caseless=_is_caseless(flags, caseless))
            branches[-1] += inner[0] if len(inner) == 1 and not repeat else [_group(inner, repeat)]
        else:
            branches[-1].append(_atom(token[0], repeat, bool(words), caseless))
    return branches, ""


def _is_caseless(flags: str, before: bool) -> bool:
    on, _, off = flags.partition("-")
    return "i" not in off and (before or "i" in on)


@cache
def _atom(token: str, repeat: str, words: bool, caseless: bool) -> Part:
    text = token.removesuffix(repeat)
    if text in ("$", r"\z"):
        return Part(LINE_END, 1.5, repeat)
    wide = text in (".", r"\S", r"\W", r"\D", r"\C") or text.startswith("[^")
    if text in ("^", r"\A") or text.startswith(r"\Q") or (wide and repeat not in ("", "?")):
        return Part("", 0, gap=True)
    plain = ""
    if words:
        rare = COMMON_WORDS.sub("..", text.lower()).replace("\\", "")
        weight = len(rare) + (0 if caseless else 0.7 * sum(map(str.isupper, text)))
        plain = _ESCAPED.sub(r"\1", text) if "\\" in text else text
    else:
        weight = 0 if text in (r"\b", r"\B") else 0.5
    return Part(f"(?i:{text})" if caseless else text, weight, repeat, None, False, plain, caseless)


def _group(branches: list[list[Part]], repeat: str) -> Part:
    gap = any(part.gap for branch in branches for part in branch)
    return Part(f"(?:{'|'.join(map(_text, branches))})", min(map(_weight, branches)), repeat, branches, gap)


def _text(parts: list[Part]) -> str:
    return "".join([part.text + part.repeat for part in parts])


def _weight(parts: list[Part]) -> float:
    return sum([part.weight for part in parts if not (part.repeat and part.optional)])


def _best(parts: list[Part]) -> tuple[float, list[list[Part]]]:
    """The weight and fragments of the most selective run of parts between gaps."""
    if len(parts) == 1 and not (parts[0].gap or parts[0].branches or parts[0].repeat) and parts[0].weight:
        return parts[0].weight, [parts]  # most branches are plain words
    runs: list[list[Part]] = [[]]
    inner: list[tuple[float, list[list[Part]]]] = []
    for part in parts:
        if not part.gap:
            runs[-1].append(part)
            continue
        runs.append([])
        if part.branches and not part.optional:
            choices = [_best(branch) for branch in part.branches]
            inner.append((min(weight for weight, _ in choices), [one for _, some in choices for one in some]))
    run = _without_words(max(runs, key=_weight))
    return max([(_weight(run), _expanded(run, depth=2)), *inner], key=lambda choice: choice[0])


def _without_words(run: list[Part]) -> list[Part]:
    """Cuts a run at repeats such as `\\w+` if enough is left, since many such small gaps add up."""
    stretches = [list(parts) for wordy, parts in groupby(run, key=_is_wordy) if not wordy]
    best = max(stretches, key=_weight, default=run)
    return best if _weight(best) >= _SELECTIVE else run


def _is_wordy(part: Part) -> bool:
    return r"\w" in part.text and bool(part.repeat or part.branches)


def _expanded(run: list[Part], depth: int) -> list[list[Part]]:
    """Expands leading groups so that fragments start with plain text, whose prefixes RE2 can merge."""
    while run and (run[0].optional or not run[0].weight) and not (run[0].branches and not run[0].repeat):
        run = run[1:]
    while run and run[-1].optional:
        run = run[:-1]
    if not run:
        return [[]]
    first = run[0]
    if first.branches and depth:
        return [one for branch in first.branches for one in _expanded([*branch, *run[1:]], depth - 1)]
    return [[first._replace(repeat=""), *run[1:]] if first.repeat else run]
