"""The adjustments that go by what the job itself did before an apparent outage."""

import re

from gpulane.triage.decide.facts import Classification, Facts, as_rule
from gpulane.triage.matches import Match
from gpulane.triage.rules.library import tagged
from gpulane.triage.rules.patterns import contains, says

_REACH = 20_000  # bytes
_TRACED = r"(?m)(?:^|Z |\] |:\d\d )(?:\++ |\$ |##\[group\]Run )"
_MASK = re.compile(rf"{_TRACED}(?:export |env )?(?:\w+=\S* )*CUDA_VISIBLE_DEVICES=['\"]?(\d*)".encode())
_LISTED_GPU = re.compile(
    rb"\bGPU (\d+): [^\n]*\(UUID: GPU-|\| +(\d+) +(?:NVIDIA|Tesla) [^\n|]*(?:On|Off) +\|"
)
# With any other number, the machine may have lost a GPU.
_WHOLE_MACHINES = (1, 2, 4, 8, 16)
_REWRITES_SOURCES = (
    rf"{_TRACED}(?:(?:python\S* |bash |sh )?\S*(?:hipify|build_amd)|sed (?:-\w+ )*-i|patch -|git apply "
    r"|clang-format (?:\S+ )*-i\b|pre-commit run)"
)
_DIRTY_TREE = r"local changes|overwritten by|unstaged changes|or stash them"
_CLUSTER_MEMBER = (
    r"^\W*(?:error\W+)?(?:the )?(?:node|executor) |lost (?:connection|contact) \w+ (?:the )?node"
)
_OWN_CLUSTER = (
    r"\braylet\b|\bray\.exceptions|org\.apache\.spark|TaskSetManager|distributed\.(?:nanny|scheduler)"
)


def mask_out_of_range(match: Match, facts: Facts) -> Classification | None:
    """The script chose a GPU beyond those that `nvidia-smi` lists, which hides them all."""
    if not (facts.cursor and match.is_outage and "no-device" in match.rule.tags):
        return None
    before = facts.cursor.text_before(_REACH)
    masks = _MASK.findall(before)
    if not (masks and masks[-1]) or says("busy|/dev/", match.line.body):
        return None
    count = len({short or table for short, table in _LISTED_GPU.findall(before)})
    beyond = count in _WHOLE_MACHINES and int(masks[-1][:9]) >= count
    return as_rule(tagged("provoked"), "cause") if beyond else None


def dirtied_by_the_job(match: Match, facts: Facts) -> Classification | None:
    """Git refuses to touch changed files, after a command of this job that rewrites sources."""
    if not (facts.cursor and match.is_outage and match.cause == "workspace"):
        return None
    ours = says(_DIRTY_TREE, match.line.body) and contains(
        _REWRITES_SOURCES, facts.cursor.text_before(_REACH)
    )
    return Classification("build", "configure") if ours else None


def node_of_own_cluster(match: Match, facts: Facts) -> Classification | None:
    """Ray, Spark and Dask lose a node to the program's own crash as well as to a broken machine."""
    if not (facts.cursor and match.is_outage and match.cause == "agent-lost"):
        return None
    text = match.line.body
    # Spark numbers its executors. Those of a CI engine have names, or a "#".
    ours = says(r"\bexecutor \d+ ", text) or (
        says(_CLUSTER_MEMBER, text) and contains(_OWN_CLUSTER, facts.cursor.text_before(2000))
    )
    return as_rule(tagged("own-cluster"), "symptom") if ours else None
