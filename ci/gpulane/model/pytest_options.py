"""The options that pytest found on its command line, in PYTEST_ADDOPTS and in addopts."""

from typing import Any

from gpulane.util.data import Data


class Given(Data, frozen=True, kw_only=True):
    """Those that gpulane acts on, under the names that pytest stores them by."""

    maxfail: int = 0
    lf: bool = False
    failedfirst: bool = False
    last_failed_no_failures: str = "all"
    cacheclear: bool = False
    durations: int | None = None
    durations_min: float | None = None
    reportchars: str = "fE"
    tbstyle: str = "auto"
    verbose: int = 0
    capture: str = "fd"
    no_cov_on_fail: bool = False

    collectonly: bool = False
    usepdb: bool = False
    trace: bool = False
    stepwise: bool = False
    stepwise_skip: bool = False
    stepwise_reset: bool = False
    setuponly: bool = False
    setupplan: bool = False
    showfixtures: bool = False
    show_fixtures_per_test: bool = False
    markers: bool = False
    looponfail: bool = False


CoverageOptions = dict[str, Any]  # only the worker looks inside
