"""Process-wide settings and error reporting for the command line.

Only commands use this module. The Python API does not change the settings of the calling process.
"""

import atexit
import gc
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress

from noisyprompt._internal.errors import UserError, describe_error
from noisyprompt._internal.malloc_tuning import retain_freed_memory

GC_THRESHOLD = 100_000
INTERRUPTED_MESSAGE = "Interrupted. Repeat the command to resume."
INTERRUPTED_STATUS = 130


def _skip_final_collection() -> None:
    """Skip the 0.5 s garbage collection at exit, unless Triton is loaded: Triton reports frozen objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _configure_process() -> None:
    # Importing torch creates 300,000 long-lived objects. Scanning them takes a third of a short command's time.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    retain_freed_memory()
    # Pillow warns above 89 megapixels, which phone cameras exceed. `decode_image` has its own limit.
    warnings.filterwarnings("ignore", message="Image size .* exceeds limit")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # File and class names may contain any character.


def run_with_error_reporting(action: Callable[[], int | None]) -> int:
    """Return the exit status of `action`. Input, OS and memory errors print a message instead of a traceback."""
    _configure_process()
    try:
        return action() or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Otherwise the flush at exit fails again.
        return 1
    except (UserError, OSError, MemoryError) as error:
        print(f"error: {describe_error(error)}", file=sys.stderr)
        return 1
    except RuntimeError as error:
        if "out of memory" not in str(error) and "can't allocate memory" not in str(error):
            raise
        print("error: Out of memory. Lower the batch sizes, or use fewer shots or a smaller backbone.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(INTERRUPTED_MESSAGE, file=sys.stderr)
        return INTERRUPTED_STATUS


def _exit_immediately(*signal_and_frame: object) -> None:
    with suppress(OSError, RuntimeError):  # The signal may have interrupted a write.
        sys.stdout.flush()
    with suppress(OSError):
        os.write(2, f"\n{INTERRUPTED_MESSAGE}\n".encode())
    os._exit(INTERRUPTED_STATUS)


def install_interrupt_handler() -> None:
    """Make SIGINT terminate the process, unless SIGINT is ignored or has a custom handler.

    A `KeyboardInterrupt` is lost if it is raised in a finalizer, and compiled libraries convert it to other errors.
    """
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        from tqdm import tqdm

        tqdm.set_lock(threading.RLock())  # tqdm's default lock is a semaphore, which `os._exit` leaks with a warning.
        signal.signal(signal.SIGINT, _exit_immediately)
