"""The plain strings that stand for a fragment lose no line, and keep the scan of a large log quick."""

import random

import pytest

from gpulane.triage.rules.library import built_in_rules, markers
from gpulane.triage.rules.patterns import contains
from gpulane.triage.scan import literals
from gpulane.triage.scan.literals import required_words
from gpulane.triage.scan.prefilter import parsed_fragments
from gpulane.triage.scan.rulebook import rulebook

RULES = [rule for rule in (*markers(), *built_in_rules()) if rule.verdict != "ignore"]
# What most of a healthy job's log consists of.
BULK = """\
tests/ops/test_matmul.py::TestMatmul::test_shapes[float16-128] PASSED [ 12%]
test_add_cuda_float32 (__main__.TestOps.test_add_cuda_float32) ... ok
tests/ops/test_conv.py ........s..x.....                                 [ 40%]
[       OK ] Gemm.Transposed (12 ms)
[312/4100] Building HIP object src/CMakeFiles/ops.dir/gemm.hip.o
/usr/bin/c++ -DNDEBUG -I/opt/rocm/include -O3 -std=c++17 -o gemm.o -c src/gemm.cpp
-- Looking for pthread.h - found
Requirement already satisfied: numpy>=1.24 in /opt/venv/lib/python3.12/site-packages (2.1.0)
Downloading filelock-3.16.1-py3-none-any.whl (16 kB)
Unpacking libnuma1:amd64 (2.0.14-3ubuntu2) ...
remote: Counting objects:  45% (20/44)
4f4fb700ef54: Pull complete
copying torch/nn/functional.py -> build/lib/torch/nn
INFO 01-02 03:04:05 [loader.py:458] Loading weights took 1.25 seconds
step 1200 | loss 0.2512 | lr 3.0e-04 | 1520.3 tokens/s
"""


def strings_for(pattern):
    (parts,) = parsed_fragments(pattern).values()
    return required_words(parts)


@pytest.mark.parametrize(
    ("pattern", "strings", "caseless"),
    [
        (r"\d+ disks? \(all of them\) lost\b", [" (all of them) lost"], False),
        (r"(?i)the card has melted\d?", ["the card has melted"], True),
        (r"Fan (?:stuck|too slow)", ["Fan stuck", "Fan too slow"], False),
        (r"Melted$", ["Melted ", "Melted\t", "Melted\n"], False),
        (r"(?:the card has melted)?ow\d", [], False),
        (r"E\d{3} ", [], False),
    ],
)
def test_a_fragment_s_strings(pattern, strings, caseless):
    assert strings_for(pattern) == [(text, caseless) for text in strings]


def test_a_line_with_a_fragment_holds_one_of_its_strings(monkeypatch):
    monkeypatch.setattr(literals, "_HIGHEST_COST", 1)
    chance, checked = random.Random(0), 0
    atoms = ["a", "ab", "B", " ", r"\.", "[ab]", "[a.-]", r"\b", "$", "(?:a|Bb)", "(?:b+ |)", "(?i:b)", r"\w"]
    repeats = ["", "", "", "?", "+", "*", "{2}", "{0,2}", "??"]
    lines = ["".join(chance.choices("aabB .", k=chance.randrange(9))) for _ in range(200)]
    for _ in range(200):
        pattern = "".join(chance.choice(atoms) + chance.choice(repeats) for _ in range(4))
        for fragment, parts in parsed_fragments(pattern).items():
            strings = required_words(parts)
            for line in (line for line in lines if strings and contains(fragment, line.encode())):
                ended, checked = f"{line}\n", checked + 1
                assert any(
                    text.lower() in ended.lower() if caseless else text in ended for text, caseless in strings
                ), (fragment, line)
    assert checked > 1000


def test_no_rule_sends_the_bulk_of_a_healthy_log_to_python():
    """A rule that fails this needs a stretch of rarer text, with no `.*` in it."""
    lines = [f"2030-01-02T03:04:05.1234567Z {line}".encode() for line in BULK.splitlines()]
    slow = [
        (rule.name, fragment, line)
        for line in lines
        if rulebook().is_wanted(line)
        for rule in RULES
        for fragment in parsed_fragments(rule.pattern)
        if contains(fragment, line)
    ]
    assert slow == []


def test_few_fragments_are_left_to_re2():
    """With some hundreds, its pass over the whole log takes twice as long."""
    fragments = {text: parts for rule in RULES for text, parts in parsed_fragments(rule.pattern).items()}
    assert len([text for text, parts in fragments.items() if not required_words(parts)]) < 150
