"""junitparser's elements, with their numbers kept as text.

Tools write times such as "0,5" and counts such as "n/a", and Jenkins' schema wants three decimals.
"""

from junitparser import Attr, xunit2


class TestCase(xunit2.TestCase):
    time = Attr()
    file = Attr()
    status = Attr()
    stated_result = Attr()


# junitparser names an attribute after its field, and has another use for the field `result`.
vars(TestCase)["stated_result"].name = "result"


class TestSuite(xunit2.TestSuite):
    time = Attr()
    tests = Attr()
    failures = Attr()
    errors = Attr()


class TestSuites(xunit2.JUnitXml):
    time = Attr()
