import math
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gpulane.model.plan import Item
from gpulane.run.replays import ProcessRun
from gpulane.run.resources import Resources
from gpulane.run.retries import RetryPolicy
from gpulane.run.scheduler import FailedProcess, FilePart, ProcessOutcome, Scheduler

ITEMS = st.lists(
    st.builds(
        Item,
        file=st.just(""),
        gpus=st.integers(0, 4),
        exclusive=st.booleans(),
        urgent=st.booleans(),
        seconds=st.integers(0, 3),
    ),
    max_size=10,
)
GPUS = st.none() | st.builds(range, st.integers(4, 8))


def check_limits(running, resources):
    assert len(running) <= resources.workers
    assert len(running) == 1 or not any(each.parts[0].item.exclusive for each in running)
    load = Counter(gpu for each in running for gpu in each.allocation.gpus)
    assert set(load) <= set(resources.gpus or ())
    for each in running if resources.gpus else ():
        wanted = each.parts[0].item.gpus
        assert len(set(each.allocation.gpus)) == wanted
        sharers = math.ceil(resources.workers / len(resources.gpus)) if wanted == 1 else 1
        assert all(load[gpu] <= sharers for gpu in each.allocation.gpus)


def drive(scheduler, resources, random, finish):
    """Ends running assignments in a random order, with the outcomes that `finish` gives."""
    started = []
    while True:
        while assignment := scheduler.next(resources):
            started.append(assignment)
            check_limits(scheduler.running, resources)
        if not scheduler.running:
            return started
        assert len(started) < 500, "it does not end"
        assignment = random.choice(scheduler.running)
        scheduler.finished(assignment, finish(assignment))


@given(ITEMS, st.integers(1, 12), GPUS, st.randoms())
def test_every_part_runs_to_its_end_exactly_once_within_the_resources(items, workers, gpus, random):
    parts = [FilePart(item) for item in items]
    needed = {id(part): random.randint(1, 3) for part in parts}  # processes, as after crashes
    had = Counter()

    def finish(assignment):
        for part in assignment.parts:
            had[id(part)] += 1
            part.finished = had[id(part)] >= needed[id(part)]
        return ProcessOutcome()

    scheduler = Scheduler(parts, RetryPolicy(per_test=1, budget=10))
    drive(scheduler, Resources(workers=workers, gpus=gpus), random, finish)
    assert (had, scheduler.queue) == (needed, [])


@given(ITEMS, st.integers(1, 4), st.integers(0, 3), st.integers(0, 12), st.randoms())
def test_tests_that_always_fail_get_all_the_retries_allowed_and_no_more(
    items, workers, per_test, budget, random
):
    def finish(assignment):
        (part,) = assignment.parts
        part.finished = True
        return ProcessOutcome(failed=[(part, str(id(part)))])

    policy = RetryPolicy(per_test=per_test, budget=budget)
    scheduler = Scheduler([FilePart(item) for item in items], policy)
    started = drive(scheduler, Resources(workers=workers, gpus=range(4)), random, finish)
    retries = Counter(each.repeat for each in started if each.repeat)
    assert retries.total() == min(budget, per_test * len(items))
    assert max(retries.values(), default=0) <= per_test
    assert policy.over_budget == (len(items) - len(retries) if per_test else 0)


@given(ITEMS, st.integers(0, 3), st.randoms())
def test_only_what_needs_more_gpus_than_there_are_stays_queued(items, gpus, random):
    def finish(assignment):
        assignment.parts[0].finished = True
        return ProcessOutcome()

    parts = [FilePart(item) for item in items]
    scheduler = Scheduler(parts, RetryPolicy(per_test=0, budget=0))
    drive(scheduler, Resources(workers=3, gpus=range(gpus)), random, finish)
    assert [part.finished for part in parts] == [item.gpus <= gpus for item in items]
    assert len(scheduler.queue) == sum(item.gpus > gpus for item in items)


def test_retries_of_earlier_attempts_count_against_the_limits():
    part = FilePart(Item(file="a.py"), finished=True)
    owed = FailedProcess([part], ProcessRun(), dict.fromkeys(("spent", "first", "second"), part))
    scheduler = Scheduler([part], RetryPolicy(per_test=2, budget=3, spent=Counter(spent=2)), [owed])
    assert [queued.repeat for queued in scheduler.queue] == [("first",)]
    assert scheduler.settled == ["spent", "second"]


def test_an_eager_scheduler_settles_a_failure_before_its_file_goes_on():
    part, two = FilePart(Item(file="a.py")), Resources(workers=2, gpus=None)
    scheduler = Scheduler([part], RetryPolicy(per_test=1, budget=2), eager=True)
    failure = ProcessOutcome(run=ProcessRun(tests=["a", "b"], not_passed={"b"}), failed=[(part, "b")])
    scheduler.finished(scheduler.next(two), failure)
    for repeat, outcome in ((("b",), ProcessOutcome(run=ProcessRun(tests=["b"]))), (("a", "b"), failure)):
        assignment = scheduler.next(two)
        assert (assignment.repeat, scheduler.next(two), scheduler.settled) == (repeat, None, [])
        scheduler.finished(assignment, outcome)
    assert (scheduler.settled, scheduler.next(two).purpose) == (["b"], None)


def test_a_failure_that_would_not_recur_alone_is_retried_only_after_a_gpu_fault():
    policy = RetryPolicy(per_test=5, budget=5)
    assert not policy.grant("test", repeatable=False)
    assert [policy.grant("test", repeatable=False, gpu_fault=True) for _ in range(2)] == [True, False]
    assert not policy.spent.total()
