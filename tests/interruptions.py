"""Running a command in a process that is killed. A fork server spares each one the imports."""

import multiprocessing
import os
import resource
import signal
import sys
import time

from vc_rcnn_d2 import cli

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["vc_rcnn_d2.cli.train", "vc_rcnn_d2.cli.extract", "torch.utils.tensorboard"]
)


def _main(arguments, file_size_limit, open_files):
    os.setsid()
    multiprocessing.set_start_method("fork", force=True)
    if file_size_limit:  # Writing past it fails as on a full disk.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))
    if open_files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    try:
        cli.main(arguments)
    except SystemExit as stop:
        sys.exit(3 if isinstance(stop.code, str) else stop.code)


REFUSED = 3  # The exit code here for a plain error message, as against a traceback's 1.


def start(*arguments, file_size_limit=None, open_files=None):
    process = _CONTEXT.Process(
        target=_main, args=(list(map(str, arguments)), file_size_limit, open_files)
    )
    process.start()
    return process


def interrupt(process, ready, delay, signal_number=signal.SIGKILL):
    """Signal the process and its workers `delay` seconds after `ready()`; give its exit code."""
    while process.is_alive() and not ready():
        time.sleep(0.001)
    process.join(delay)
    if process.is_alive():
        os.killpg(process.pid, signal_number)
    process.join()
    return process.exitcode
