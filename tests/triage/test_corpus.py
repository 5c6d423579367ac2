"""Triage's answers for the corpus."""

from support.triage_corpus import GOLDEN, golden_output


def test_the_golden_output_holds():
    assert golden_output() == GOLDEN.read_text().splitlines()
