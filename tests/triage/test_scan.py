"""The scan's short cuts change nothing: Hyperscan finds the lines that RE2 finds."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from gpulane.model.rules import Rule
from gpulane.triage.logs import analyse_log
from gpulane.triage.rules.library import built_in_rules, markers
from gpulane.triage.rules.patterns import contains
from gpulane.triage.scan import cleaning
from gpulane.triage.scan import scanner as scan
from gpulane.triage.scan.hyperscan_filter import HyperscanFilter, scan_filter_for
from gpulane.triage.scan.prefilter import fragments
from gpulane.triage.scan.rulebook import Rulebook, rulebook

PREFIXES = ["", "", "2030-01-02T03:04:05.1Z ", "[rank3]: ", "\x1b[31m", "#7 1.25 ", "E   ", "50%\r", "é "]
LINE_ENDS = ["\n", "\n", "\r\n", "  \n", "\x1b[0m\n", " ", " x" * 1100 + "\n"]


def mixed_log(seed, lines):
    """Every kind of line that a rule knows or must not take, whole and damaged."""
    chance = random.Random(seed)
    known = [
        line for rule in (*markers(), *built_in_rules()) for line in rule.examples + rule.counterexamples
    ]
    text = []
    for line in chance.choices(known, k=lines):
        cut = chance.randrange(len(line) + 1)
        damaged = [line.upper(), line[:cut], f"{line[:cut]}\n{line[cut:]}", f"{line[:cut]}é{line[cut + 1 :]}"]
        text += chance.choice(PREFIXES), chance.choice([line] * 4 + damaged), chance.choice(LINE_ENDS)
    return "".join(text).encode()


def lines_found(log, book):
    """Each with its meaning, unless that is only to be ignored."""
    return [
        (cursor.line, marker, rules)
        for cursor, (marker, rules) in scan.Scan(book).cursors([log])
        if marker or cursor.line.raised or any(rule.verdict != "ignore" for rule in rules)
    ]


@pytest.fixture
def filtered(monkeypatch):
    """The lines of each block that went through the Hyperscan filter."""
    results, lines = [], HyperscanFilter.lines

    def record(self, text):
        results.append(lines(self, text))
        return results[-1]

    monkeypatch.setattr(HyperscanFilter, "lines", record)
    return results


def test_both_scans_find_the_same_lines(monkeypatch, filtered):
    monkeypatch.setattr(cleaning, "CHUNK_SIZE", 20_000)
    log = mixed_log(0, 6000)
    small = lines_found(log, Rulebook(()))
    assert not filtered
    assert rulebook().scan_filter(), "Hyperscan refuses the built-in rules"
    monkeypatch.setattr(scan, "LARGE_LOG", 0)
    assert lines_found(log, rulebook()) == small
    assert len(filtered) > 10
    assert None not in filtered


@pytest.fixture(scope="module")
def unfiltered():
    """A rulebook that has met no large log."""
    return Rulebook(())


@pytest.mark.parametrize("seed", range(20))
def test_both_scans_give_the_same_findings(seed, monkeypatch, filtered, unfiltered):
    log = mixed_log(seed, 60)
    with monkeypatch.context() as patch:
        patch.setattr("gpulane.triage.logs.rulebook", lambda rules: unfiltered)
        small = analyse_log([log], source="log", failed=True)
    assert not filtered
    monkeypatch.setattr(scan, "LARGE_LOG", 0)
    assert analyse_log([log], source="log", failed=True) == small
    assert filtered[0]


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        ("card . melted", "card é melted"),
        (r"zq[^x]zq", "zq€zq"),
        ("(?i)überhitzt", "ÜBERHITZT"),
        ("(?i)sizzling kiln", "\u017fizzling \u212ailn"),
        ("過熱", "GPU 過熱"),
        ("é+ zq$", "éé zq  "),
        (r"\p{Greek}{3}", "αβγ"),  # nothing of it is for Hyperscan
        ("z", "z" * 1500),  # too many hits
    ],
)
def test_a_large_log_obeys_a_user_s_rule(pattern, line, monkeypatch):
    monkeypatch.setattr(scan, "LARGE_LOG", 0)
    rule = Rule(name="mine", pattern=pattern, verdict="infra", cause="gpu-hardware")
    (finding,) = analyse_log([f"go\n{line}\n".encode()], source="log", rules=[rule]).findings
    assert (finding.cause, finding.evidence[0].line) == ("gpu-hardware", 2)


def test_a_large_log_is_read_without_hyperscan(monkeypatch):
    log = mixed_log(1, 200)
    expected = analyse_log([log], source="log")
    monkeypatch.setitem(sys.modules, "hyperscan", None)
    monkeypatch.setattr(scan, "LARGE_LOG", 0)
    book = Rulebook(())
    monkeypatch.setattr("gpulane.triage.logs.rulebook", lambda rules: book)
    assert analyse_log([log], source="log") == expected
    assert book.scan_filter() is None


def test_no_example_is_lost_at_any_alignment():
    rules = [rule for rule in (*markers(), *built_in_rules()) if rule.verdict != "ignore"]
    scan_filter = scan_filter_for({number: rule.pattern for number, rule in enumerate(rules)})
    for number, rule in enumerate(rules):
        for example in map(str.encode, rule.examples):
            # An odd length puts each copy at another offset within the processor's vectors.
            line = example + b"\n" * (1 + len(example) % 2)
            text = (line + b"." * 255 + b"\n") * 64
            assert [number in owners for _, _, owners in scan_filter.lines(text)] == [True] * 64, example


def test_threads_share_a_filter():
    scan_filter, log = rulebook().scan_filter(), mixed_log(2, 3000)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scan_filter.lines, [log] * 8)) == [scan_filter.lines(log)] * 8


ATOMS = st.sampled_from(
    [
        "ab",
        "B",
        "é",
        "k",
        " ",
        ".",
        r"\.",
        r"\s",
        r"\S",
        r"\w",
        r"\d",
        r"\b",
        "[ab]",
        "[^a]",
        "[é1]",
        "$",
        "^",
    ]
)
PARTS = st.tuples(ATOMS, st.sampled_from(["", "", "", "*", "+", "?", "{2}"])).map("".join)
RUNS = st.lists(PARTS, min_size=1, max_size=3).map("".join)
PATTERNS = st.tuples(st.sampled_from(["", "(?i)"]), RUNS, RUNS, RUNS).map(
    lambda parts: "{}{}a(?:{}|{})".format(*parts)
)
WORDS = st.sampled_from(["a", "a", "ab", "B", "b", "é", "É", "k", "\u212a", " ", "\v", ".", "1"])


@given(PATTERNS, st.lists(st.lists(WORDS, max_size=6).map("".join), min_size=25, max_size=25))
def test_the_filter_keeps_the_lines_with_a_fragment(pattern, lines):
    scan_filter = scan_filter_for({7: pattern})
    assume(scan_filter)
    for line in map(str.encode, lines):
        if contains("|".join(fragments(pattern)), line):
            assert scan_filter.lines(line + b"\n") == [(0, len(line), {7})]


SPECIALS = [b"^[[", b"^", b"\x1b[", b"1m", b"\x1b]0;", b"\x07", b"\xef\xbb\xbf", b"\r", b"\n", b"a" * 3000]


@given(st.lists(st.sampled_from(SPECIALS), max_size=30).map(b"".join))
def test_cleaning_in_parts_is_cleaning_the_whole(text):
    whole = cleaning._ANSI_ESCAPE.sub(b"", text.replace(b"^[[", b"\x1b["))
    assert cleaning.plain_text(text) == whole.replace(b"\xef\xbb\xbf", b"").replace(b"\r\n", b"\n")


@given(st.lists(st.binary(max_size=4), max_size=6), st.integers(0, 12))
def test_reading_ahead_loses_nothing(chunks, size):
    longer, again = cleaning.is_longer(iter(chunks), size)
    assert (longer, list(again)) == (sum(map(len, chunks)) > size, chunks)


@given(st.lists(st.text("a \n", max_size=20).map(str.encode), max_size=8))
def test_chunks_are_cut_alike_however_they_arrive(chunks):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cleaning, "CHUNK_SIZE", 6)
        cut, whole = list(cleaning.rechunk(chunks)), list(cleaning.rechunk([b"".join(chunks)]))
    assert cut == whole
    assert b"".join(cut) == b"".join(chunks)
    assert all(len(chunk) <= 6 and (chunk.endswith(b"\n") or b"\n" not in chunk) for chunk in cut[:-1])
