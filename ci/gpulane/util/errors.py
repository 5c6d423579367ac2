"""Errors that reach the user as a message and an exit code, never as a traceback."""


class InputError(Exception):
    """Wrong usage, config or input. The message names the cause and says what to do."""

    exit_code = 2
