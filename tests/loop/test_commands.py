"""Notifications, a container's limits and the manual's Slurm script, through the command line."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.loop.test_machine import fake_cgroup
from tests.simulation import Simulated
from tests.tools import nightbridge, sql, wait_for, write_study

SECRET = "T0KEN-of-the-hook"


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_one_core_and_3_gb_start_one_worker_which_completes_and_notifies(store, run, tmp_path, monkeypatch, hook):
    fake_cgroup(monkeypatch, tmp_path / "cgroup", "0::/job/step")
    study = write_study(tmp_path / "study.yaml", store, space={"family": "ridge"}, notify=hook.url)
    output = nightbridge("run", study, "--dir", run, "--trials", 4)
    assert sql(run, "select devices, stop_reason from launches") == [('["cpu"]', "trials")]
    assert "Trials run on cpu." in output.stderr
    [post] = hook.posts
    assert (post["reason"], post["trials"], post["run"]) == ("trials", 4, str(run))
    assert not any(SECRET.encode() in path.read_bytes() for path in run.rglob("*") if path.is_file())
    assert SECRET not in output.stdout + output.stderr


def test_a_failure_is_notified_and_a_refused_notification_keeps_its_url_secret(store, run, tmp_path, monkeypatch, hook):
    monkeypatch.setattr("nightbridge.api.runs.make_executor", lambda *options: Simulated())
    monkeypatch.setenv("NIGHTBRIDGE_NOTIFY", hook.url)
    hook.status = 403
    study = write_study(tmp_path / "study.yaml", store, inputs=["nothing"])
    output = nightbridge("run", study, "--dir", run, status=2)
    [post] = hook.posts
    assert post["reason"] == "error" and "nothing" in post["detail"]
    assert "not delivered (status 403)" in output.stderr
    assert SECRET not in output.stderr


SIMULATED_COMMAND = f"""#!{sys.executable}
import nightbridge.api.runs, nightbridge.cli, nightbridge.report.page
from tests.simulation import Simulated

nightbridge.api.runs.make_executor = lambda *options: Simulated()
nightbridge.report.page.refresh_report = lambda run: None
nightbridge.cli.main()
"""


def test_the_manuals_slurm_script_stops_at_the_warning_and_requeues_its_job(store, run, tmp_path):
    project = Path(__file__).parents[2]
    script = re.search(r"## Slurm.*?```sh\n(.*?)```", (project / "docs/operations.md").read_text(), re.S)[1]
    warning = signal.Signals["SIG" + re.search(r"--signal=B:(\w+)@", script)[1]]
    for name, text in {"nightbridge": SIMULATED_COMMAND, "scontrol": '#!/bin/sh\necho "$@" > asked\n'}.items():
        (tmp_path / "bin").mkdir(exist_ok=True)
        (tmp_path / "bin" / name).write_text(text)
        (tmp_path / "bin" / name).chmod(0o755)
    write_study(tmp_path / "study.yaml", store, budget={"until": "spent"})
    environment = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "PYTHONPATH": str(project)}
    with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, env=os.environ | environment) as job:
        try:
            wait_for(lambda: sql(run, "select 1 from trials where status = 'complete'"))
        finally:
            job.send_signal(warning)
    assert (tmp_path / "asked").read_text() == "requeue 7\n"
    assert sql(run, "select stop_reason from launches") == [("interrupted",)]
