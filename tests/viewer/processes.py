"""`lfnf-view` in its own process. A fork server imports it once, which is most of its start-up."""

import multiprocessing
import os
import sys
from contextlib import contextmanager

from lfnf.cli import view as command

_CONTEXT = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")


class _ConnectionWriter:
    def __init__(self, connection):
        self.write, self.flush = connection.send, lambda: None


def _run_command(arguments, connection):
    sys.stdout = _ConnectionWriter(connection)
    command.main(arguments)


@contextmanager
def run_viewer(*flags):
    """Yield the address that a running `lfnf-view` prints."""
    _CONTEXT.set_forkserver_preload([__name__, "lfnf.decoder.backends.jit.backend", "requests"])
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    arguments = [*map(str, flags), "--no-browser"]
    process = _CONTEXT.Process(target=_run_command, args=(arguments, sender), daemon=True)
    process.start()
    sender.close()
    try:
        yield receiver.recv()
    finally:
        process.terminate()
        process.join()
