"""Streams a JUnit file as junitparser's elements, a test case at a time and within the size limits."""

import codecs
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Protocol
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

from defusedxml import DTDForbidden
from defusedxml.ElementTree import DefusedXMLParser, ParseError

from gpulane.results.junit.elements import TestCase, TestSuite
from gpulane.util import limits
from gpulane.util.errors import InputError
from gpulane.util.files import WIDE_MARKS, check_size

_SUITES = ("testsuites", "testsuite")
# junitparser's spelling of each tag, by its lower case: a <Failure> must not go unseen.
_TAGS = {tag.lower(): tag for tag in (*_SUITES, *TestCase.ITER_TYPES, "testcase", "properties", "property")}
_TAGS |= {"rerun": "flakyFailure", "system-err": "system-out"}  # <rerun> is PyTorch's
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
    """The file is XML of some other kind."""


class Listener(Protocol):
    def start_suite(self, suite: TestSuite) -> None: ...
    def add_case(self, case: TestCase) -> None: ...
    def end_suite(self) -> None: ...


class _ClippedText:
    """Keeps the head and tail of a text of any length."""

    _head = _tail = ""
    _dropped = 0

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


class _Builder:
    """Builds elements for the XML parser. Unlike ElementTree's builder, it keeps no case and no long text."""

    def __init__(self, path: Path, listener: Listener) -> None:
        self._path, self._listener = path, listener
        self._open: list[tuple[Element, _ClippedText | None]] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open:
            _check_root(self._path, tag)
        elif len(self._open) > DEPTH_LIMIT:
            raise InputError(f"{self._path}: elements are nested more than {DEPTH_LIMIT} deep")
        name = _TAGS.get(tag.rpartition("}")[2].lower())
        attributes = {key.lower(): value for key, value in attributes.items()}
        if name is None:  # what it holds belongs to its parent, as with <stackTrace>
            self._open.append(self._open[-1])
        elif name == "testcase" or name in _SUITES:
            self._open.append((Element(name, attributes), None))
        else:
            self._open.append((SubElement(self._open[-1][0], name, attributes), _ClippedText()))
        if name in _SUITES:
            self._listener.start_suite(TestSuite.fromelem(self._open[-1][0]))

    def data(self, data: str) -> None:
        if text := self._open[-1][1]:
            text.add(data)

    def end(self, _tag: str) -> None:
        element, text = self._open.pop()
        if self._open and self._open[-1][0] is element:
            return
        if text:
            element.text = str(text)
            if element.tag == "property":  # some tools write a long value as text
                element.attrib.setdefault("value", element.text)
        elif element.tag == "testcase":
            self._listener.add_case(TestCase.fromelem(element))
        else:
            self._listener.end_suite()


def stream_junit(path: Path, listener: Listener) -> None:
    """Tells the listener of each suite and test case. Raises InputError if the file cannot be read."""
    parser = DefusedXMLParser(target=_Builder(path, listener), forbid_dtd=True)
    at_end = False
    try:
        check_size(path, path.stat().st_size, limits.JUNIT)
        _feed(parser, path)
        at_end = True
        parser.close()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except DTDForbidden as error:
        _check_root(path, error.name)
        raise InputError(f"{path}: has a DOCTYPE, which could define entities; remove that line") from None
    except ParseError as error:
        problem = expat.ErrorString(error.code)
        problem = _CUT_SHORT if at_end else _PROBLEMS.get(problem, problem)
        line, offset = error.position
        raise InputError(f"{path}: damaged XML at line {line}, column {offset + 1}: {problem}") from None
    except (LookupError, ValueError) as error:
        raise InputError(f"{path}: its encoding cannot be read ({error}); save it as UTF-8") from None


def _feed(parser: DefusedXMLParser, path: Path) -> None:
    position = stalled = 0
    for chunk in _chunks(path):
        parser.feed(chunk)
        stalled = 0 if parser.parser.CurrentByteIndex > position else stalled + len(chunk)
        position = max(position, parser.parser.CurrentByteIndex)
        if stalled > limits.JUNIT_TAG:
            raise InputError(
                f"{path}: the tag at line {parser.parser.CurrentLineNumber} is larger than the limit "
                f"of {limits.shown(limits.JUNIT_TAG)}; make that test's message shorter"
            )


def _check_root(path: Path, tag: str) -> None:
    name = tag.rpartition("}")[2].rpartition(":")[2][:80]
    if name.lower() not in _SUITES:
        raise NotJUnitError(f"{path}: not JUnit: the root is <{name}>, not <testsuites>")
    if name not in _SUITES:  # perhaps another format, whose failures would not show
        raise InputError(f"{path}: the root is <{name}>; if it is JUnit, write <{name.lower()}>")


def _chunks(path: Path) -> Iterator[bytes | str]:
    """Reads the file without the blank lines that editors leave at its start, where XML allows none."""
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
