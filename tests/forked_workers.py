"""Workers that are forked from a process that has imported torch, which saves the tests two seconds for each.

This serves searches in the tests' own process. One from `tools.started` starts its workers as it does for users.
"""

import multiprocessing
import os
import subprocess
import sys
import threading
from multiprocessing import connection, forkserver
from types import SimpleNamespace
from unittest import mock

from nightbridge.workers import local
from nightbridge.workers.main import main

CONTEXT = multiprocessing.get_context("forkserver")
ONE_AT_A_TIME = threading.Lock()  # an exit status can be read only once, and starting a process reads the others'


def _work(channel, errors, environment):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for output in (1, 2):
        os.dup2(errors.fileno(), output)
    sys.argv[1:] = [str(channel.fileno())]
    main()


class ForkedWorker:
    """As much of `subprocess.Popen` as `LocalWorker` uses."""

    def __init__(self, command, *, pass_fds, stderr, env, **_):
        handed_over = [connection.Connection(os.dup(each)) for each in (*pass_fds, stderr.fileno())]
        self._process = CONTEXT.Process(target=_work, args=(*handed_over, env), daemon=True)
        with ONE_AT_A_TIME:
            self._process.start()
        for each in handed_over:
            each.close()

    def kill(self):
        if self.poll() is None:
            self._process.kill()

    def poll(self):
        with ONE_AT_A_TIME:
            return self._process.exitcode

    def wait(self, timeout=None):
        connection.wait([self._process.sentinel], timeout)
        return self.poll()


def forking_workers():
    CONTEXT.set_forkserver_preload(["nightbridge.workers.jobs"])
    with mock.patch.dict(os.environ, local.WORKER_ENVIRONMENT):  # libraries read these as they load
        forkserver.ensure_running()
    return mock.patch.object(local, "subprocess", SimpleNamespace(**vars(subprocess) | {"Popen": ForkedWorker}))
