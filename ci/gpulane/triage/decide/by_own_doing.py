"""The adjustments that go by what the job itself did before an apparent outage."""

import re

from gpulane.triage.decide.facts import Classification, Facts, as_clue, as_rule
from gpulane.triage.matches import MACHINE_FAULTS, Match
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
# A variable that was never expanded, or that held Python's or JavaScript's word for nothing.
_UNFILLED = (
    r"(?:url\W{1,3}https?://|access 'https?://"
    r"|(?:host|manifest for|denied for|reference|metadata for)\W{1,3})"
    r"[^\s'\"]*(?:\$[({][A-Za-z_]|\$%7B|\{\{)|: '/(?:None|null|undefined)[/']"
)
_COMMAND = re.compile(rf"{_TRACED}(.*)".encode())
_NO_NETWORK = r"--net(?:work)?[ =]none\b|--disable-socket\b|\bunshare -\w*n"
_STUBS = rf"{_TRACED}(?:export )?LD_LIBRARY_PATH=['\"]?[^\s:]*/stubs\b"
_GIVES_BACK = rf"Relinquishing job allocation|{_TRACED}scancel "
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


def _self_inflicted(match: Match) -> Classification:
    """Blames the test if it raised the error, and otherwise the script."""
    return as_rule(tagged("provoked")) if match.raised else Classification("build", "configure")


def unfilled_address(match: Match, facts: Facts) -> Classification | None:
    """What could not be reached has a placeholder in its name, so the script asked for it wrongly."""
    if not match.is_outage or match.cause in MACHINE_FAULTS or not says(_UNFILLED, match.line.body):
        return None
    return _self_inflicted(match)


def cut_off_by_the_job(match: Match, facts: Facts) -> Classification | None:
    """The running command took the network away from what it ran."""
    if not (facts.cursor and match.is_outage and match.cause == "network"):
        return None
    commands = _COMMAND.findall(facts.cursor.text_before(_REACH))
    if not ("SocketBlockedError" in match.line.body or (commands and contains(_NO_NETWORK, commands[-1]))):
        return None
    return _self_inflicted(match)


def stubs_on_the_path(match: Match, facts: Facts) -> Classification | None:
    """The script put the toolkit's stub of the driver before the real one."""
    if not (facts.cursor and match.is_outage and match.raised and match.cause == "gpu-unavailable"):
        return None
    return as_rule(tagged("provoked")) if contains(_STUBS, facts.cursor.text_before(_REACH)) else None


def allocation_given_back(match: Match, facts: Facts) -> Classification | None:
    """`salloc` also calls an allocation revoked when the job is done with it."""
    if not (facts.cursor and match.is_outage and "has been revoked" in match.line.body):
        return None
    return as_clue(match) if contains(_GIVES_BACK, facts.cursor.text_before(400)) else None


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
