from hypothesis import given
from hypothesis import strategies as st

from gpulane.model.plan import Item
from gpulane.run.packing import find_seat, priority


def seat_all(items, workers, gpus):
    taken = []
    for item in sorted(items, key=priority):
        if seat := find_seat(item, taken, workers=workers, gpus=gpus):
            taken.append(seat)
    return taken


def test_a_wide_file_runs_beside_narrow_ones():
    items = [*(Item(file=f"{n}", seconds=100) for n in range(6)), Item(file="wide", gpus=4, seconds=1)]
    assert [seat.gpus for seat in seat_all(items, 8, range(8))] == [(0, 1, 2, 3), (4,), (5,), (6,), (7,)]


def test_more_workers_than_gpus_share_them_evenly():
    assert [seat.gpus for seat in seat_all([Item(file="")] * 5, 4, [0, 2])] == [(0,), (2,), (0,), (2,)]


def test_nothing_starts_once_every_gpu_is_set_aside():
    assert seat_all([Item(file="")], 1, []) == []


@given(
    st.lists(st.builds(Item, file=st.just(""), gpus=st.integers(0, 4), exclusive=st.booleans()), min_size=1),
    st.integers(1, 12),
    st.integers(4, 8),
)
def test_something_starts_and_nothing_wide_or_exclusive_shares(items, workers, gpus):
    seats = seat_all(items, workers, range(gpus))
    held = [gpu for seat in seats for gpu in seat.gpus]
    assert 1 <= len(seats) <= workers
    assert len(seats) == 1 or not any(seat.exclusive for seat in seats)
    for seat in seats:
        if len(seat.gpus) > 1 or workers <= gpus:
            assert all(held.count(gpu) == 1 for gpu in seat.gpus)
