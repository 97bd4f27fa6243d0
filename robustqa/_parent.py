"""A script that a pipeline or a sweep has launched ends when that launcher does, even if it was killed outright."""

import os
import signal
import sys
import threading
import time

VARIABLE = "ROBUSTQA_LAUNCHER"
# Taken out of the environment, because it does not hold for any process that this one starts.
LAUNCHER = int(os.environ.pop(VARIABLE, 0))


def end_with_launcher() -> None:
    """Without its launcher, this process gets SIGTERM, on which every script saves its work and ends."""

    def watch(main_thread: int) -> None:
        while os.getppid() == LAUNCHER:
            time.sleep(0.2)
        signal.pthread_kill(main_thread, signal.SIGTERM)

    if LAUNCHER and sys.platform != "win32":  # there a process never learns that its parent has gone
        threading.Thread(target=watch, args=[threading.get_ident()], daemon=True).start()
