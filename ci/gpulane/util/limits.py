"""The most bytes that gpulane reads of each kind of input. docs/limits.md lists them."""

MEBIBYTE = 1 << 20
GIBIBYTE = 1 << 30

CONFIG = 4 * MEBIBYTE  # gpulane.toml, and pytest's settings
QUARANTINE = 16 * MEBIBYTE
DOCKERFILE = MEBIBYTE
DATA_FILE = 256 * MEBIBYTE  # timings, metrics, plans and lists of files
JUNIT = 4 * GIBIBYTE
JUNIT_TAG = 64 * MEBIBYTE  # the parser holds a tag whole, with its attributes
REPORT = 128 * MEBIBYTE
REPORT_ARTIFACT = 512 * MEBIBYTE
CARRIED_LOGS = 128 * MEBIBYTE  # that one report copies from other folders
LOG_PAGES = 64 * MEBIBYTE  # all the pages of logs beside one report
HISTORY_RECORD = 256 * MEBIBYTE  # also each of its files, unpacked
HISTORY_UNPACKED = 2 * GIBIBYTE
HISTORY_ARTIFACT = 64 * MEBIBYTE
KEPT_BYTES = 256 * MEBIBYTE  # of a suite's `artifacts`, in one attempt; and copied beside one report
KEPT_FILES = 1000


def shown(limit: int) -> str:
    for unit, name in ((GIBIBYTE, "GiB"), (MEBIBYTE, "MiB")):
        if limit % unit == 0:
            return f"{limit // unit} {name}"
    return f"{limit:,} bytes"
