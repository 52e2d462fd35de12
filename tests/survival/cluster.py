"""A real Ray cluster of two nodes on loopback, with a token, that calls no other host."""

import json
import os
import secrets
import select
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HOME


@dataclass
class Cluster:
    address: str
    environment: dict
    host: psutil.Process  # the parent of both nodes
    second_node: psutil.Process

    def listening_on(self):
        ids = {child.pid for child in self.host.children(recursive=True)}
        return {each.laddr.ip for each in psutil.net_connections() if each.pid in ids and each.status == "LISTEN"}

    def actors(self):
        found = []
        for process in self.host.children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * "".join(process.cmdline()).startswith("ray::_Trials")
        return found


def kill_tree(root):
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _environment(folder, proxy):
    # Even with usage statistics off, a head node asks cloud metadata addresses where it runs, unless it finds this
    # file, and reports that they are off, unless it has no URL to report to.
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {
        "HOME": folder,
        "RAY_TMPDIR": folder,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # bind to loopback alone
        "RAY_worker_niceness": "0",  # or other tests starve its workers
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "HF_HOME": HF_HOME,
        "HF_HUB_OFFLINE": "1",
        **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1,localhost"),
    }


@contextmanager
def two_nodes():
    short = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # the paths of Ray's sockets have a length limit
    with short as folder, socket.create_server(("127.0.0.1", 0)) as proxy:
        environment = _environment(folder, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        command = [sys.executable, "-P", __file__]
        with psutil.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as host:
            try:
                address, second = json.loads(next(line for line in host.stdout if line.startswith('["')))
                cluster = Cluster(address, environment, host, psutil.Process(second))
                assert cluster.listening_on() <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, cluster.listening_on()
                yield cluster
                assert not select.select([proxy], [], [], 0)[0], "Ray tried to call another host"
            finally:
                kill_tree(host)


if __name__ == "__main__":  # `ray start` joins no second node to a head that is bound to loopback
    from ray import cluster_utils

    nodes = cluster_utils.Cluster()
    size = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1"}
    nodes.add_node(include_dashboard=False, **size)
    raylet = nodes.add_node(**size).all_processes["raylet"][0].process
    print(json.dumps([nodes.address, raylet.pid]), flush=True)
    sys.stdin.read()
