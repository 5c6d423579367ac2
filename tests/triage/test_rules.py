"""Every built-in rule against its own examples, and the prefilter against the rules."""

import re
import tomllib
from importlib.resources import files

import pytest
import re2
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from gpulane.config.rules import RuleTable
from gpulane.model.advice import default_action
from gpulane.model.findings import CAUSES
from gpulane.triage.rules.library import built_in_rules, markers
from gpulane.triage.rules.patterns import contains, matches
from gpulane.triage.scan.prefilter import fragments
from gpulane.triage.scan.rulebook import rulebook

RULES = [*markers(), *built_in_rules()]
each_rule = pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)


@each_rule
def test_examples_and_counterexamples(rule):
    assert rule.examples
    assert rule.counterexamples
    assert [line for line in rule.examples if not matches(rule, line.encode())] == []
    assert [line for line in rule.counterexamples if matches(rule, line.encode())] == []


def rule_tables():
    for path in sorted(files("gpulane.triage.rules").glob("*.toml"), key=str):
        yield from tomllib.loads(path.read_text(encoding="utf-8")).items()


def test_each_pattern_of_a_list_has_an_example():
    lists = [(name, table) for name, table in rule_tables() if isinstance(table.get("pattern"), list)]
    assert lists
    unproven = [
        (name, pattern)
        for name, table in lists
        for pattern in table["pattern"]
        if not any(contains(pattern, line.encode()) for line in table["examples"])
    ]
    assert unproven == []


@each_rule
def test_no_earlier_rule_shadows_an_example(rule):
    book = rulebook()
    for line in rule.examples:
        marker, rules = book.look_up(line)
        assert (marker if rule in markers() else rules[0]) == rule, line
        if rule.verdict != "ignore":
            raw = f"[2030-01-02T03:04:05Z] [rank1]: {line} \nmore\n".encode()
            assert any(book.finder.lines(raw)), line


def test_rules_name_real_causes():
    assert len({rule.name for rule in RULES}) == len(RULES)
    for rule in built_in_rules():
        allowed = {"unknown": (None, "oom", "timeout"), **CAUSES}.get(rule.verdict, (None,))
        assert rule.cause in allowed, rule.name
        assert set(rule.explained_by) <= {"anything", *CAUSES["infra"]}, rule.name


def test_every_cause_has_a_rule_and_advice():
    ruled = {rule.cause for rule in built_in_rules()}
    for verdict, causes in CAUSES.items():
        for cause in causes:
            assert cause in ruled
            assert default_action(verdict, cause) != default_action("unknown", None)


ATOMS = st.sampled_from(
    ["a", "ab", "B", r"\.", ".", r"\S", r"\w", "[ab]", "[^a]", r"\b", "^", "$", " ", r"\Qa.\E"]
)
REPEATS = st.sampled_from(["", "", "", "*", "+", "?", "{2}", "{0,2}", "*?"])
PATTERNS = st.recursive(
    st.tuples(ATOMS, REPEATS).map("".join),
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=4).map("".join),
        st.tuples(
            st.sampled_from(["(", "(?:", "(?i:", "((?i)"]), st.lists(inner, min_size=1, max_size=3), REPEATS
        ).map(lambda group: f"{group[0]}{'|'.join(group[1])}){group[2]}"),
    ),
    max_leaves=8,
)


@given(PATTERNS, st.lists(st.text("abAB. ", max_size=7), min_size=30, max_size=30))
def test_a_line_that_matches_holds_a_fragment(pattern, lines):
    whole, cut = re2.compile(pattern), re2.compile("|".join(fragments(pattern)))
    assert [line for line in lines if whole.search(line) and not cut.search(line)] == []


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"pattern": "a(?=b)", "verdict": "ignore"}, "not an RE2 expression"),
        ({"pattern": "x|", "verdict": "ignore"}, "matches an empty line"),
        ({"pattern": "x", "verdict": "infra"}, "needs a cause"),
        ({"pattern": "x", "verdict": "test", "cause": "network"}, "needs a cause"),
        ({"pattern": "x", "verdict": "ignore", "cause": "network"}, "has no causes"),
        ({"pattern": "x", "verdict": "ignore", "examples": ["y"]}, "does not match its example"),
        ({"pattern": "x", "verdict": "ignore", "counterexamples": ["xy"]}, "matches its counterexample"),
    ],
)
def test_a_bad_rule_is_refused(table, complaint):
    with pytest.raises(ValidationError, match=complaint):
        RuleTable.model_validate(table)


def test_no_code_spells_a_rule_s_name():
    causes = {cause for causes in CAUSES.values() for cause in causes}
    names = {name for name, _ in rule_tables()} - causes - {"cancelled"}
    for path in files("gpulane.triage").rglob("*.py"):
        assert not names & set(re.findall(r'"([\w-]+)"', path.read_text(encoding="utf-8"))), path


def test_every_tag_is_asked_about():
    source = "".join(path.read_text(encoding="utf-8") for path in files("gpulane.triage").rglob("*.py"))
    tags = {tag for _, table in rule_tables() for tag in table.get("tags", ())}
    assert [tag for tag in tags if f'"{tag}"' not in source] == []
