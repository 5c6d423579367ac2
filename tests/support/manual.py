"""Reads the code, headings and links in the manual's pages."""

import re
import shlex
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/*/README.md")),
]

# Where a command can start: a line, a prompt, a pipe or list, or a workflow's `run:`.
_CALL = re.compile(r"(?:^|[$|;&]\s|run: )\s*(gpulane\s.*)")


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def _tokens(page):
    return MarkdownIt("gfm-like", {"linkify": False}).parse(page.read_text("utf-8"))


def headings(page):
    inside = (text for opening, text in pairwise(_tokens(page)) if opening.type == "heading_open")
    return ["".join(span.content for span in text.children) for text in inside]


def links(page):
    """Images too."""
    inline = (span for token in _tokens(page) for span in token.children or ())
    return [span.attrs[name] for span in inline for name in ("href", "src") if name in span.attrs]


def blocks(page):
    """Each fenced block, as the words after its fence, and its text."""
    return [(token.info.split(), token.content) for token in _tokens(page) if token.type == "fence"]


def spans(page):
    return [
        span.content for token in _tokens(page) for span in token.children or () if span.type == "code_inline"
    ]


def session(text):
    """Each command after a `$`, with the lines that are shown below it."""
    parts = re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)[1:]
    return [(command, shown) for command, *shown in map(str.splitlines, parts)]


def calls(line):
    """The arguments of each `gpulane` in a line of shell."""
    while found := _CALL.search(line):
        words = shlex.shlex(found[1], posix=True, punctuation_chars="|;&>")
        words.whitespace_split = True
        arguments = []
        for word in words:
            if word and not word.strip("|;&>"):
                break
            arguments.append(word)
        yield arguments[1:]
        line = "_" + found[1]
