"""The whole command line, with workers that fail on certain records, as a fault in a library would make them.

A record that holds "poison:HOW" fails when it is read. One that holds "later:HOW" fails when it gets a late label.
"""

import ctypes
import os
import re
import signal
import sys
import time

COMMAND = (sys.executable, __file__, "run")
FAILURES = {
    "raise": lambda: 1 / 0,
    "crash": lambda: ctypes.string_at(0),
    "exit": lambda: os._exit(3),
    # As the kernel does when memory runs out.
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    # Without letting go of the interpreter's lock.
    "hang": lambda: ctypes.PyDLL(None).sleep(1000),
    "spin": lambda: re.match(r"(a+)+b", "a" * 99),
    "swell": lambda: (b"x" * (400 << 20), time.sleep(1000)),
    "dawdle": lambda: time.sleep(0.3),
}


def fail_on(marker, values):
    for how in re.findall(marker + rb":([a-z]+)", b" ".join(filter(None, values))):
        FAILURES[how.decode()]()


def before(owner, method, action):
    original = getattr(owner, method)
    setattr(owner, method, lambda *arguments: (action(*arguments), original(*arguments))[1])


def rig():
    from bayestream.formats.decoder import Decoder
    from bayestream.models.classifier.kind import Classifier
    from bayestream.service import late_labels
    from bayestream_workers.worker import trial, watchdog

    def fail_in_late_label(_kind, records, _mode, entries=None):
        fail_on(b"later", [] if entries is None else [repr(records.columns).encode()])

    watchdog.STUCK_SECONDS = int(os.environ.get("STUCK_SECONDS", watchdog.STUCK_SECONDS))
    trial.HANG_SECONDS, trial.GROWTH_BYTES = 1.5, 300 << 20
    before(Decoder, "__call__", lambda _, messages: fail_on(b"poison", messages.values))
    before(late_labels, "read_label", lambda _, value: fail_on(b"poison", [value]))
    before(Classifier, "score_and_learn", fail_in_late_label)


if __name__ == "__main__":
    from bayestream_workers.cli import main

    main()
elif __name__ == "__mp_main__":
    rig()
