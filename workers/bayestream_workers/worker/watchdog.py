"""Ends a worker whose loop has stopped coming round, so that its supervisor starts another.

The system's own alarm does it, since a library that hangs may hold the interpreter's lock.
"""

import signal

STUCK_SECONDS = 40


def feed() -> None:
    signal.alarm(STUCK_SECONDS)


def rest() -> None:
    signal.alarm(0)
