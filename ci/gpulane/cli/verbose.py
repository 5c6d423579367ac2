"""Shows gpulane's own log on standard error, for --verbose."""

import logging
import shlex
import sys

from gpulane import __version__
from gpulane.util.escape import one_line
from gpulane.util.secrets import learn_secret_options, mask


class _SafeFormatter(logging.Formatter):
    """Makes each record one printable line without secrets, since it may quote a command or a service."""

    def format(self, record: logging.LogRecord) -> str:
        if isinstance(record.args, tuple):  # before the format cuts or escapes them
            record.args = tuple(mask(arg) if isinstance(arg, str) else arg for arg in record.args)
        return one_line(mask(super().format(record)), 4000)


def show_diagnostics() -> None:
    """Turns on gpulane's own loggers. Those of libraries stay quiet, since they log headers and bodies."""
    logger = logging.getLogger("gpulane")
    if not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_SafeFormatter("%(asctime)s %(name)s: %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
        logger.debug("version %s, on Python %s at %s", __version__, sys.version.split()[0], sys.executable)
        learn_secret_options(sys.argv[1:])
        logger.debug("command line: %s", shlex.join(["gpulane", *sys.argv[1:]]))
