"""Checks that two processes saw the same tests in a file. If not, its pieces may lose or repeat tests."""

from gpulane.model.attempts import Collection


def collections_agree(a: Collection, b: Collection) -> bool:
    return a.digest == b.digest and not reordered_functions(a, b)


def reordered_functions(a: Collection, b: Collection) -> list[str]:
    """Lists the functions whose parameters came in another order, so that one id meant two tests.

    Values that differ outright (addresses, random numbers) say nothing about order, and are let be.
    """
    reordered = []
    for function in a.parameters.keys() & b.parameters.keys():
        (ordered_a, sorted_a), (ordered_b, sorted_b) = a.parameters[function], b.parameters[function]
        if sorted_a == sorted_b and ordered_a != ordered_b:
            reordered.append(function)
    return sorted(reordered)
