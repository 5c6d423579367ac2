from types import SimpleNamespace

import numpy

from gpulane.worker.parameters import parameter_digests


def digests(*values):
    items = (SimpleNamespace(callspec=SimpleNamespace(params={"x": value})) for value in values)
    return parameter_digests({f"a.py::test[x{at}]": item for at, item in enumerate(items)})


def changed_places(first, second):
    return any(first[name][0] != second[name][0] and first[name][1] == second[name][1] for name in first)


def test_arrays_of_one_shape_are_told_apart():
    zeros, ones = numpy.zeros((9, 9)), numpy.ones((9, 9))
    assert changed_places(digests(zeros, ones), digests(ones, zeros))
    assert not changed_places(digests(zeros, ones), digests(zeros, ones))


def test_random_elements_hide_no_change_of_places_and_feign_none():
    draw = numpy.random.default_rng(0).random
    assert changed_places(digests(draw(2), draw(3)), digests(draw(3), draw(2)))
    assert not changed_places(digests(draw(2), draw(3)), digests(draw(2), draw(3)))
