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
        | (?P<quoted>\\Q.*?(?:\\E|\Z))
        | \\[pPx]\{[^}]*\} | \\x.. | \\[pP]. | \\[0-7]{1,3} | \\.
        | \[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]
        | .
      )(?P<repeat>(?:[*+?]|\{\d+(?:,\d*)?\})\??)?
    """
)
_SELECTIVE, _RARE = 7, 9
_CHARACTER = r"(?:[ !\"#%&',\-/0-9:;<=>@A-Z_`a-z~]|\\[ -/:-@\[-`{-~])"
_PLAIN = re.compile(rf"(?:{_CHARACTER}++|\(\?i:{_CHARACTER}++\))++")
_SYNTAX = re.compile(r"\\(.)|\(\?i:|\)")
_LINE_END = r"(?:[ \t]*(?m:$))"  # a raw line still has its trailing blanks

# Words that fill the lines of healthy logs, and so make poor fragments.
_COMMON_WORDS = re.compile(
    r"test|docker|python|https?(?:://)?|download|upload|fetch|pull|clone|agent|runner|workspace|jenkins"
    r"|nvidia"
    r"|amdgpu|containerd|buildkitd|instance|clang|cc1plus|command|process|remove|delete|error|expected"
    r"|results?"
    r"|localhost|127.*1|cmakefiles|available|benchmark|status|limit|passed|should"
)


class Words(NamedTuple):
    text: str  # in ASCII
    caseless: bool


class _Part(NamedTuple):
    text: str
    weight: float  # roughly, how many characters it pins down
    repeat: str = ""
    branches: "list[list[_Part]] | None" = None
    gap: bool = False  # it can span much of a line, or means something else in a raw line

    @property
    def optional(self) -> bool:
        return self.repeat.startswith(("*", "?", "{0"))


@cache
def fragments(pattern: str) -> list[str]:
    """The fragments of a valid RE2 pattern. An empty fragment is in every line."""
    branches, _ = _parse(_TOKEN.finditer(pattern), caseless=False)
    return [fragment for branch in branches for fragment in _best(branch)[1]]


def is_plain(fragment: str) -> bool:
    return _PLAIN.fullmatch(fragment) is not None


def plain_words(fragment: str) -> Words | None:
    """The longest plain text that every match of a fragment holds, unless it is in many other lines too."""
    if is_plain(fragment):
        return _as_words(fragment)
    (parts,), _ = _parse(_TOKEN.finditer(fragment), caseless=False)
    runs = groupby(parts, key=lambda part: not part.repeat and is_plain(part.text))
    best = max((list(run) for plain, run in runs if plain), key=_weight, default=[])
    return _as_words(_text(best)) if _weight(best) >= _RARE else None


def _as_words(plain: str) -> Words:
    return Words(_SYNTAX.sub(lambda found: found[1] or "", plain), "(?i:" in plain)


def _parse(tokens: Iterator[re.Match[str]], *, caseless: bool) -> tuple[list[list[_Part]], str]:
    """Parses the branches up to the end of the current group, and the group's own repeat."""
    branches: list[list[_Part]] = [[]]
    for token in tokens:
        if token["close"]:
            return branches, token["repeat"] or ""
        if token["bar"]:
            branches.append([])
        elif token["switch"]:
            caseless = _is_caseless(token["switch"], caseless)
        elif token["open"]:
            inner, repeat = _parse(tokens, caseless=_is_caseless(token["flags"] or "", caseless))
            branches[-1] += inner[0] if len(inner) == 1 and not repeat else [_group(inner, repeat)]
        else:
            branches[-1].append(_atom(token, caseless))
    return branches, ""


def _is_caseless(flags: str, before: bool) -> bool:
    on, _, off = flags.partition("-")
    return "i" not in off and (before or "i" in on)


def _atom(token: re.Match[str], caseless: bool) -> _Part:
    repeat = token["repeat"] or ""
    text = token[0].removesuffix(repeat)
    if text in ("$", r"\z"):
        return _Part(_LINE_END, 1.5, repeat)
    wide = text in (".", r"\S", r"\W", r"\D", r"\C") or text.startswith("[^")
    if text in ("^", r"\A") or token["quoted"] or (wide and repeat not in ("", "?")):
        return _Part("", 0, gap=True)
    if token["words"]:
        rare = _COMMON_WORDS.sub("..", text.lower()).replace("\\", "")
        weight = len(rare) + (0 if caseless else 0.7 * sum(map(str.isupper, text)))
    else:
        weight = 0 if text in (r"\b", r"\B") else 0.5
    return _Part(f"(?i:{text})" if caseless else text, weight, repeat)


def _group(branches: list[list[_Part]], repeat: str) -> _Part:
    gap = any(part.gap for branch in branches for part in branch)
    return _Part(f"(?:{'|'.join(map(_text, branches))})", min(map(_weight, branches)), repeat, branches, gap)


def _text(parts: list[_Part]) -> str:
    return "".join([part.text + part.repeat for part in parts])


def _weight(parts: list[_Part]) -> float:
    return sum([part.weight for part in parts if not (part.repeat and part.optional)])


def _best(parts: list[_Part]) -> tuple[float, list[str]]:
    """The weight and fragments of the most selective run of parts between gaps."""
    if len(parts) == 1 and not (parts[0].gap or parts[0].branches or parts[0].repeat) and parts[0].weight:
        return parts[0].weight, [parts[0].text]  # most branches are plain words
    runs: list[list[_Part]] = [[]]
    inner: list[tuple[float, list[str]]] = []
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


def _without_words(run: list[_Part]) -> list[_Part]:
    """Cuts a run at repeats such as `\\w+` if enough is left, since many such small gaps add up."""
    stretches = [list(parts) for wordy, parts in groupby(run, key=_is_wordy) if not wordy]
    best = max(stretches, key=_weight, default=run)
    return best if _weight(best) >= _SELECTIVE else run


def _is_wordy(part: _Part) -> bool:
    return r"\w" in part.text and bool(part.repeat or part.branches)


def _expanded(run: list[_Part], depth: int) -> list[str]:
    """Expands leading groups so that fragments start with plain text, whose prefixes RE2 can merge."""
    while run and (run[0].optional or not run[0].weight) and not (run[0].branches and not run[0].repeat):
        run = run[1:]
    while run and run[-1].optional:
        run = run[:-1]
    if not run:
        return [""]
    first = run[0]
    if first.branches and depth:
        return [one for branch in first.branches for one in _expanded([*branch, *run[1:]], depth - 1)]
    return [first.text + _text(run[1:])]
