from hypothesis import given
from hypothesis import strategies as st

from gpulane.model.plan import Item
from gpulane.run.resources import Resources, allocate
from gpulane.run.scheduler import priority


def allocate_all(items, workers, gpus):
    held = []
    for item in sorted(items, key=priority):
        if allocation := allocate(item, held, Resources(workers=workers, gpus=gpus)):
            held.append(allocation)
    return held


def test_a_wide_file_runs_beside_narrow_ones():
    items = [*(Item(file=f"{n}", seconds=100) for n in range(6)), Item(file="wide", gpus=4, seconds=1)]
    assert [allocation.gpus for allocation in allocate_all(items, 8, range(8))] == [
        (0, 1, 2, 3),
        (4,),
        (5,),
        (6,),
        (7,),
    ]


def test_more_workers_than_gpus_share_them_evenly():
    assert [allocation.gpus for allocation in allocate_all([Item(file="")] * 5, 4, [0, 2])] == [
        (0,),
        (2,),
        (0,),
        (2,),
    ]


def test_nothing_starts_once_every_gpu_is_set_aside():
    assert allocate_all([Item(file="")], 1, []) == []


@given(
    st.lists(st.builds(Item, file=st.just(""), gpus=st.integers(0, 4), exclusive=st.booleans()), min_size=1),
    st.integers(1, 12),
    st.integers(4, 8),
)
def test_something_starts_and_nothing_wide_or_exclusive_shares(items, workers, gpus):
    allocations = allocate_all(items, workers, range(gpus))
    in_use = [gpu for allocation in allocations for gpu in allocation.gpus]
    assert 1 <= len(allocations) <= workers
    assert len(allocations) == 1 or not any(allocation.exclusive for allocation in allocations)
    for allocation in allocations:
        if len(allocation.gpus) > 1 or workers <= gpus:
            assert all(in_use.count(gpu) == 1 for gpu in allocation.gpus)
