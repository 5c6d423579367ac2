"""Streams a JUnit file into suites and their test cases, with no tree in memory.

This uses expat directly: junitparser and ElementTree hold the whole tree, and every text in full.
"""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from xml.parsers import expat

from gpulane.util import limits
from gpulane.util.errors import InputError
from gpulane.util.files import WIDE_MARKS, check_size

ROOTS = ("testsuites", "testsuite")
RESULT_TAGS = frozenset(
    ("failure", "error", "skipped", "rerun", "rerunFailure", "rerunError", "flakyFailure", "flakyError")
)
OUTPUT_TAGS = frozenset(("system-out", "system-err"))
_SPELLINGS = {tag.lower(): tag for tag in (*ROOTS, *RESULT_TAGS, *OUTPUT_TAGS, "testcase", "property")}
TEXT_LIMIT = 64_000  # characters kept of one element's text: its head and its tail
DEPTH_LIMIT = 200
# expat before 2.6 scans an unfinished token again with each chunk, so small chunks make a long one slow.
_CHUNK = 4 << 20
_CUT_SHORT = "it is cut short; whatever wrote or copied it was stopped"
_PROBLEMS = {
    expat.errors.XML_ERROR_INVALID_TOKEN: 'a control character, a bare "<" or "&", or text that is not UTF-8',
    expat.errors.XML_ERROR_JUNK_AFTER_DOC_ELEMENT: "junk after its end; keep each report in its own file",
    expat.errors.XML_ERROR_INCORRECT_ENCODING: "it is not in the encoding that it declares; correct that",
}


class NotJUnitError(InputError):
    """XML of some other kind."""


class Text:
    """The head and tail of a text of any length."""

    __slots__ = ("_dropped", "_head", "_tail")

    def __init__(self) -> None:
        self._head = self._tail = ""
        self._dropped = 0

    def add(self, data: str) -> None:
        half = TEXT_LIMIT // 2
        room = half - len(self._head)
        self._head += data[:room]
        tail = self._tail + data[room:]
        self._dropped += max(0, len(tail) - half)
        self._tail = tail[-half:]

    def __str__(self) -> str:
        gap = f"\n[... {self._dropped:,} characters left out ...]\n" if self._dropped else ""
        return (self._head + gap + self._tail).strip("\r\n").rstrip()


@dataclass(slots=True)
class Element:
    """A suite, a test case, or a result such as <failure>."""

    tag: str
    attributes: dict[str, str]
    results: list["Element"] = field(default_factory=list)
    text: Text | None = None
    output: Text | None = None
    properties: dict[str, str] | None = None


class Parser:
    """Calls back as each suite starts and ends, and as each test case ends."""

    def __init__(
        self,
        on_suite_start: Callable[[Element], None],
        on_case: Callable[[Element], None],
        on_suite_end: Callable[[Element], None],
    ) -> None:
        self._on_suite_start = on_suite_start
        self._on_case = on_case
        self._on_suite_end = on_suite_end
        # For each open tag: the nearest element that matters, whether it is that tag, and where text goes.
        self._open: list[tuple[Element, bool, Text | None]] = []
        self._path = Path()
        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.StartDoctypeDeclHandler = self._doctype
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._characters

    def parse(self, path: Path) -> None:
        self._path = path
        at_end = False
        try:
            check_size(path, path.stat().st_size, limits.JUNIT)
            self._feed(_chunks(path))
            at_end = True
            self._expat.Parse(b"", True)
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from None
        except expat.ExpatError as error:
            problem = expat.ErrorString(error.code)
            problem = _CUT_SHORT if at_end else _PROBLEMS.get(problem, problem)
            where = f"line {error.lineno}, column {error.offset + 1}"
            raise InputError(f"{path}: damaged XML at {where}: {problem}") from None
        except (LookupError, ValueError) as error:
            raise InputError(f"{path}: its encoding cannot be read ({error}); save it as UTF-8") from None

    def _feed(self, chunks: Iterator[bytes | str]) -> None:
        position = stalled = 0
        for chunk in chunks:
            self._expat.Parse(chunk)
            stalled = 0 if self._expat.CurrentByteIndex > position else stalled + len(chunk)
            position = max(position, self._expat.CurrentByteIndex)
            if stalled > limits.JUNIT_TAG:
                raise InputError(
                    f"{self._path}: the tag at line {self._expat.CurrentLineNumber} is larger than the limit "
                    f"of {limits.shown(limits.JUNIT_TAG)}; make that test's message shorter"
                )

    def _doctype(self, name: str, *_: object) -> None:
        self._check_root(name)
        raise InputError(f"{self._path}: has a DOCTYPE, which could define entities; remove that line")

    def _check_root(self, tag: str) -> None:
        if (name := _local(tag)) not in ROOTS:
            raise NotJUnitError(f"{self._path}: not JUnit: the root is <{tag[:80]}>, not <testsuites>")
        if not tag.endswith(name):  # perhaps another format, whose failures would not show
            raise InputError(f"{self._path}: the root is <{tag[:80]}>; if it is JUnit, write <{name}>")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open:
            self._check_root(tag)
        elif len(self._open) > DEPTH_LIMIT:
            raise InputError(f"{self._path}: elements are nested more than {DEPTH_LIMIT} deep")
        tag = _local(tag)
        if not "".join(attributes).islower():
            attributes = {name.lower(): value for name, value in attributes.items()}
        if tag == "testcase" or tag in ROOTS:
            element = Element(tag, attributes)
            self._open.append((element, True, None))
            if tag != "testcase":
                self._on_suite_start(element)
        else:
            self._start_child(tag, attributes)

    def _start_child(self, tag: str, attributes: dict[str, str]) -> None:
        owner, _, text = self._open[-1]
        if tag in RESULT_TAGS and owner.tag not in RESULT_TAGS:
            result = Element(tag, attributes, text=Text())
            owner.results.append(result)
            self._open.append((result, False, result.text))
            return
        if tag in OUTPUT_TAGS:
            if owner.output is None:
                owner.output = Text()
            else:
                owner.output.add("\n")
            text = owner.output
        elif tag == "property" and owner.tag == "testsuite":
            owner.properties = owner.properties or {}
            owner.properties[attributes.get("name", "")] = attributes.get("value", "")
        self._open.append((owner, False, text))

    def _characters(self, data: str) -> None:
        if text := self._open[-1][2]:
            text.add(data)

    def _end(self, _: str) -> None:
        element, closes, _text = self._open.pop()
        if closes and element.tag == "testcase":
            self._on_case(element)
        elif closes:
            self._on_suite_end(element)


@lru_cache(maxsize=256)
def _local(tag: str) -> str:
    """Without its namespace, and in the usual letter case, or a <Failure> would go unseen."""
    name = tag.rpartition(":")[2]
    return _SPELLINGS.get(name.lower(), name)


def _chunks(path: Path) -> Iterator[bytes | str]:
    """XML allows nothing before its declaration, but scripts and editors leave blank lines there."""
    with path.open("rb") as file:
        first = file.read(_CHUNK).removeprefix(codecs.BOM_UTF8).lstrip()
        if not first:
            raise InputError(f"{path}: the file is empty")
        chunks = chain([first], iter(partial(file.read, _CHUNK), b""))
        if first.startswith(WIDE_MARKS):
            # Decoded here, since the declaration still says UTF-8 once PowerShell has saved the file.
            texts = codecs.iterdecode(chunks, "utf-16")
            yield next(texts, "").lstrip()
            yield from texts
        else:
            yield from chunks
