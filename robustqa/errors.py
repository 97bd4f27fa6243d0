"""How a script ends early, always with one line: after a mistake of the user's, or when it is stopped.

Ctrl-C, SIGTERM and the end of the pipeline or the sweep that launched it all stop it, also while it imports libraries.
"""

import os
import signal
import sys
import threading
import time
import traceback
from types import FrameType

LAUNCHER_VARIABLE = "ROBUSTQA_LAUNCHER"
# Taken out of the environment, because it does not hold for any process that this one starts.
LAUNCHER = int(os.environ.pop(LAUNCHER_VARIABLE, 0))
INTERRUPTED = "Interrupted. Run the same command to go on."
INTERRUPTED_STATUS = 130
_IMPORTING = "_find_and_load_unlocked"  # the function of importlib that runs while a module is first imported


class UserError(Exception):
    """Something that the user can put right. The message is one line: the place, the cause, the remedy."""


def first_line(error: BaseException) -> str:
    """A library's exception, cut down to fit in a message of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].strip() if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """Each of torch's back ends words it differently, mostly in a plain RuntimeError."""
    signs = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def interrupt(number: int, frame: FrameType | None) -> None:
    """Raise KeyboardInterrupt, on which a script saves its work. In an import, end the process at once instead.

    A library that is being imported may turn that exception into an ImportError, swallow it, or abort in its C++ code.
    Libraries are imported before the work that needs them, and every file is written atomically, so nothing is harmed.
    """
    if any(caller.f_code.co_name == _IMPORTING for caller, _ in traceback.walk_stack(frame)):
        try:
            print(INTERRUPTED, file=sys.stderr, flush=True)
            sys.stdout.flush()
        finally:
            os._exit(INTERRUPTED_STATUS)
    raise KeyboardInterrupt


def handle_ctrl_c() -> None:
    """Unless it is ignored, as in a shell's background job, or this is a notebook or prompt, which must live on."""
    is_script = hasattr(sys.modules["__main__"], "__file__") and threading.current_thread() is threading.main_thread()
    if is_script and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)


def end_with_launcher() -> None:
    """Without its launcher, even one killed outright, this process gets SIGTERM, and saves its work and ends."""

    def watch(main_thread: int) -> None:
        while os.getppid() == LAUNCHER:
            time.sleep(0.2)
        signal.pthread_kill(main_thread, signal.SIGTERM)

    if LAUNCHER and sys.platform != "win32":  # there a process never learns that its parent has gone
        threading.Thread(target=watch, args=[threading.get_ident()], daemon=True).start()
