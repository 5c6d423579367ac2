import shlex

import pytest

from gpulane.cli.pytest_arguments import sort_arguments
from gpulane.util.errors import InputError
from gpulane.util.pytest_words import options_in

OWN = {"--workers": True, "--out": True, "--suite": True, "--retries": True, "--json": False, "-h": False}


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("tests -k x", "-- tests -k x"),
        ("-k x tests --json", "--json -- tests -k x"),
        ("-xvk 'a or b' tests", "-- tests -xvk 'a or b'"),
        ("-khello -q tests", "-- tests -khello -q"),
        ("--lf tests --out=o more", "--out=o -- tests more --lf"),
        ("--suite unit --durations 5 --cov m --reruns 2", "--suite unit -- --durations 5 --cov m --reruns 2"),
        ("tests --cov --workers 2", "--workers 2 -- tests --cov"),
        ("tests --device cuda", "-- tests --device cuda"),
        ("tests -x -- --workers 3", "-- tests -x --workers 3"),
        ("tests --out", "--out"),
    ],
)
def test_words_are_sorted(typed, expected):
    assert sort_arguments(shlex.split(typed), OWN) == shlex.split(expected)


@pytest.mark.parametrize("typed", ["--wokers", "--worker=2", "--work", "-workers", "--Workers"])
def test_a_misspelt_option_is_not_taken_for_pytests(typed):
    with pytest.raises(InputError, match="Did you mean --workers"):
        sort_arguments(["tests", typed], OWN)


def test_a_path_is_never_silently_taken_for_a_value(tmp_path):
    with pytest.raises(InputError, match="may be a PATH"):
        sort_arguments(["--runslow", str(tmp_path)], OWN)


def test_groups_and_values_are_read():
    found = options_in(["-xsn4", "-k", "--pdb", "--maxfail=2", "--junitxml", "j.xml"])
    assert [option[:2] for option in found] == [
        *[("-x", ""), ("-s", ""), ("-n", "4"), ("-k", "--pdb")],
        *[("--maxfail", "2"), ("--junitxml", "j.xml")],
    ]
