import signal

# Asks a test process for its stack. Tests and torch use SIGUSR1, SIGUSR2 and SIGALRM themselves.
DUMP_STACK = getattr(signal, "SIGRTMAX", signal.SIGUSR2 + 3) - 3
PARENT_DIED = DUMP_STACK - 1  # tells a fork server that its worker is gone
