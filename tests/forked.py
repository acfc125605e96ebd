"""Commands in processes that are forked with the libraries loaded, so that each starts its work at once."""

import itertools
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from sentinode.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "sentinode.export",
        "sentinode.eval.slide_report",
        "sentinode.eval.sweep_report",
        "sentinode.train",
        "albumentations",
        "onnxscript.function_libs.torch_lib.ops",
        "torch._dynamo",
    ]
)


def _run(arguments, log, folder, environment, fatal_rename, renames):
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    os.chdir(folder)
    os.environ.update(environment)
    numbers = itertools.count(1)

    def watch(event, _):
        if event == "os.rename":
            renames.value = next(numbers)
            if renames.value == fatal_rename:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    sys.argv = ["sentinode", *arguments]
    main()


class Forked:
    """A command under way. It counts the files that it puts in place, and dies just before number `fatal_rename`."""

    def __init__(self, *arguments, fatal_rename=None, **environment):
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115 - `end` closes it
        self.renames = _CONTEXT.RawValue("i")
        environment = dict(os.environ) | {name: str(value) for name, value in environment.items()}
        request = list(map(str, arguments)), self._log.name, os.path.realpath("."), environment, fatal_rename
        self.process = _CONTEXT.Process(target=_run, args=(*request, self.renames))
        self.process.start()

    def stop_once_it_says(self, text):
        """For a command that never ends."""
        deadline = time.monotonic() + 120
        while self.process.is_alive() and time.monotonic() < deadline and text not in Path(self._log.name).read_text():
            time.sleep(0.02)
        self.process.terminate()
        assert text in self.end(0, -signal.SIGTERM)

    def end(self, *codes):
        """Wait, check the exit code (0 by default) and that there is no traceback, and return what it printed."""
        self.process.join()
        with self._log:
            said = self._log.read()
        assert "Traceback" not in said and self.process.exitcode in (codes or (0,)), said
        return said
