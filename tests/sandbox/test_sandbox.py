"""Each limit of the sandbox, against canaries of the tests' own. A control shows that the code works outside."""

import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import nightbridge
from nightbridge.errors import InputError
from nightbridge.workers.channel import BadMessage, PeerGone
from nightbridge.workers.sandbox import Sandbox, unavailable
from tests.sandbox.guest import attempt

pytestmark = pytest.mark.skipif(bool(unavailable()), reason=str(unavailable()))
GUEST = "tests.sandbox.guest"
MEMORY = 300_000_000
IMPORTS = "import ctypes, fcntl, mmap, os, resource, signal, socket, subprocess, sys, threading, time\n"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    """Started by a process that holds a key in its environment and an inheritable open file."""
    with pytest.MonkeyPatch.context() as patch, (tmp_path_factory.mktemp("open") / "canary").open("w") as file:
        patch.setenv("CANARY_API_KEY", "canary")
        os.set_inheritable(file.fileno(), True)
        with Sandbox([GUEST]) as sandbox:
            yield sandbox


def inside(sandbox, code, **names):
    with sandbox.start(f"{GUEST}:serve", MEMORY) as child:
        child.channel.send((IMPORTS + code, names))
        return child.channel.receive(timeout=200)


def outside(code, **names):
    return attempt(IMPORTS + code, **names)


def running(sandbox, code):
    child = sandbox.start(f"{GUEST}:run", MEMORY)
    child.channel.send(IMPORTS + code)
    return child


def cause_of(sandbox, code):
    child = running(sandbox, code)
    with pytest.raises(PeerGone):
        child.channel.receive(timeout=100)
    return child.cause()


def ends(process):
    with suppress(psutil.NoSuchProcess):
        for _ in range(3000):
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(0.01)
        return False
    return True


@pytest.mark.parametrize(
    "code",
    [
        "open(file).close()",
        "os.listdir(folder)",
        "open('/proc/self/root' + file).close()",
        "open(file, 'a').close()",
        "open(folder + '/new', 'w').close()",
        "os.close(os.open(file, os.O_RDONLY | os.O_TRUNC))",
        "os.truncate(file, 0)",
        "os.remove(file)",
        "os.rename(file, folder + '/new')",
        "os.link(file, folder + '/new')",
        "os.symlink(file, folder + '/new')",
        "os.mkdir(folder + '/new')",
        "os.mkfifo(folder + '/new')",
        "os.chmod(file, 0o777)",
        "os.chown(file, os.getuid(), os.getgid())",
        "os.utime(file, (0, 0))",
        "os.listxattr(file)",
    ],
)
def test_the_users_files_cannot_be_read_or_changed(sandbox, tmp_path, code):
    canary = tmp_path / "captions.csv"
    canary.write_text("canary")
    before = canary.stat()
    names = {"file": str(canary), "folder": str(tmp_path)}
    assert inside(sandbox, code, **names) == "PermissionError"
    assert list(tmp_path.iterdir()) == [canary] and canary.stat() == before
    assert outside(code, **names) == "done"


def test_the_package_is_readable_but_not_the_project_around_it(sandbox):
    package = Path(nightbridge.__file__).parent
    assert inside(sandbox, "open(file).close()", file=str(package / "errors.py")) == "done"
    for code in ("os.listdir(project)", "open(project + '/pyproject.toml').close()"):
        assert inside(sandbox, code, project=str(Path(__file__).parents[2])) == "PermissionError"
        assert outside(code, project=str(Path(__file__).parents[2])) == "done"


def test_a_project_that_is_its_own_virtual_environment_stays_closed_and_its_packages_read_only(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    packages = next(tmp_path.glob("lib/python*/site-packages"))
    (packages / "others.pth").write_text("\n".join([str(tmp_path), *filter(None, sys.path)]))
    for folder in (tmp_path, packages):
        (folder / "canary").write_text("canary")
    code = f"""
from nightbridge.workers.sandbox import Sandbox
child = Sandbox([{GUEST!r}]).start("{GUEST}:serve", {MEMORY})
for folder, mode in (({str(tmp_path)!r}, "r"), ({str(packages)!r}, "r"), ({str(packages)!r}, "a")):
    child.channel.send(("open(file, mode)", dict(file=folder + "/canary", mode=mode)))
    print(child.channel.receive())
"""
    printed = subprocess.check_output([tmp_path / "bin/python", "-c", code], cwd=tmp_path, text=True)
    assert printed.split() == ["PermissionError", "done", "PermissionError"]


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["stream", "datagram"])
@pytest.mark.parametrize("place", ["loopback", "file", "abstract"])
def test_no_listener_can_be_reached(sandbox, tmp_path_factory, place, kind):
    family, address = {
        "loopback": (socket.AF_INET, ("127.0.0.1", 0)),
        "file": (socket.AF_UNIX, str(tmp_path_factory.mktemp("s") / "s")),
        "abstract": (socket.AF_UNIX, f"\0{uuid.uuid4()}"),
    }[place]
    with socket.socket(family, kind) as listener:
        listener.bind(address)
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        hear = listener.accept if kind == socket.SOCK_STREAM else lambda: listener.recv(9)
        code = f"with socket.socket({family}, {kind}) as s: s.connect({listener.getsockname()!r}); s.send(b'hello')"
        assert inside(sandbox, code) == "PermissionError"
        with pytest.raises(BlockingIOError):
            hear()
        assert outside(code) == "done"
        listener.settimeout(30)
        assert hear()


def test_no_key_or_open_file_is_inherited(sandbox):
    code = "result = 'CANARY_API_KEY' in os.environ"
    assert outside(code) is True and inside(sandbox, code) is False
    code = "result = [os.readlink(p) for n in range(1024) if os.path.lexists(p := f'/proc/self/fd/{n}')]"
    assert any(name.endswith("canary") for name in outside(code))
    with running(sandbox, "time.sleep(100)"):  # nor anything of another child's
        assert [name.split(":")[0] for name in inside(sandbox, code)] == ["/dev/null", "pipe", "pipe", "socket"]


@pytest.mark.parametrize(
    "code",
    [
        "open(f'/proc/{pid}/environ').close()",
        "open(f'/proc/{pid}/cmdline').close()",
        "open(f'/proc/{pid}/mem').close()",
        "os.readlink(f'/proc/{pid}/cwd')",
        "os.kill(pid, signal.SIGTERM)",
        "if ctypes.CDLL(None).syscall(434, pid, 0) < 0: raise PermissionError",  # pidfd_open
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "os.sched_setaffinity(pid, os.sched_getaffinity(0))",
        "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
        "if ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0): raise PermissionError",  # PTRACE_SEIZE
    ],
)
def test_other_processes_cannot_be_read_or_disturbed(sandbox, code):
    canary = subprocess.Popen(["sleep", "100"])
    try:
        assert inside(sandbox, code, pid=canary.pid) == "PermissionError"
        assert canary.poll() is None
        assert outside(code, pid=canary.pid) == "done"
    finally:
        canary.kill()
        canary.wait()


@pytest.mark.parametrize(
    "code",
    [
        "subprocess.run([sys.executable, '-S', '-c', ''])",
        "os.waitpid(os.posix_spawn(sys.executable, ['python', '-S', '-c', ''], os.environ), 0)",
        "os.waitpid(os.fork() or os._exit(0), 0)",
        "if ctypes.CDLL(None).memfd_create(b'hidden memory', 1) < 0: raise PermissionError",
        "socket.socketpair()",
        "resource.setrlimit(resource.RLIMIT_DATA, resource.getrlimit(resource.RLIMIT_DATA))",
        "if ctypes.CDLL(None).prctl(1, 0): raise PermissionError",  # outliving its parent
    ],
)
def test_no_process_can_be_started_and_no_limit_lifted(sandbox, code):
    assert inside(sandbox, code) in ("PermissionError", "ValueError")
    assert outside(code) == "done"


def test_threads_work_and_are_confined_too(sandbox, tmp_path):
    code = "from concurrent.futures import ThreadPoolExecutor as T; result = T().submit(os.listdir, folder).result()"
    assert "errors.py" in inside(sandbox, code, folder=str(Path(nightbridge.__file__).parent))
    assert inside(sandbox, code, folder=str(tmp_path)) == "PermissionError"


@pytest.mark.parametrize(
    "code",
    [
        "held = [b'x' * (size // 10) for _ in range(10)]",
        "held = mmap.mmap(-1, size)\nfor page in range(0, size, 4096): held[page] = 1",  # shared memory
    ],
)
def test_memory_is_limited(sandbox, code):
    assert inside(sandbox, code, size=MEMORY // 3) == "done"
    assert "ran out of memory (its limit is 0.3 GB)" in cause_of(
        sandbox, f"size = {2 * MEMORY}\n{code}\ntime.sleep(99)"
    )


def test_threads_are_limited(sandbox):
    code = "threading.stack_size(65536)\nfor _ in range(600): threading.Thread(target=time.sleep, args=[99]).start()"
    assert "more than 512 threads" in cause_of(sandbox, code + "\ntime.sleep(99)")


@pytest.mark.parametrize("code", ["while True: pass", "while True: print('\\x1b[2J' * 1000)"])
def test_endless_code_misses_its_deadline_and_is_ended(sandbox, code):
    child = running(sandbox, "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n" + code)
    process = psutil.Process(child.pid)
    with pytest.raises(TimeoutError):
        child.channel.receive(timeout=0.2)
    cause = child.cause()
    assert not process.is_running() and len(cause) < 10_000 and "\x1b" not in cause


@pytest.mark.parametrize(
    ("code", "words"),
    [("1 / 0", "ZeroDivisionError"), ("ctypes.string_at(0)", "Segmentation fault"), ("os._exit(3)", "status 3")],
)
def test_the_cause_of_death_is_told(sandbox, code, words):
    assert words in cause_of(sandbox, code)


def test_rubbish_on_the_channel_is_an_error(sandbox):
    with running(sandbox, "os.write(channel.fileno(), b'x' * 100)") as child, pytest.raises(BadMessage):
        child.channel.receive(timeout=100)


def test_children_die_with_the_process_that_started_them():
    code = f"""
from nightbridge.workers.sandbox import Sandbox
child = (sandbox := Sandbox([{GUEST!r}])).start("{GUEST}:run", {MEMORY})
child.channel.send("import time; time.sleep(100)")
print(flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        template, child = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    assert ends(template) and ends(child)


def test_a_template_that_was_killed_is_replaced(sandbox):
    child = running(sandbox, "time.sleep(100)")
    psutil.Process(child.pid).parent().kill()
    assert "Killed" in child.cause()
    assert inside(sandbox, "result = 1") == 1


def test_a_template_that_cannot_load_says_why():
    with pytest.raises(InputError, match="No module named 'absent'"):
        Sandbox(["absent"]).start(f"{GUEST}:run", MEMORY)


def test_torch_trains_and_imports_what_it_needs_late():
    code = """
import scipy.linalg, scipy.optimize, torch
x = torch.from_numpy(channel.receive())
layer = torch.nn.Linear(4, 4, bias=False)
optimizer = torch.optim.AdamW(layer.parameters(), 0.05, weight_decay=0)
for _ in range(300):
    optimizer.zero_grad()
    (layer(x) - 2 * x).square().mean().backward()
    optimizer.step()
channel.send([layer.weight.detach().numpy(), torch.linalg.svdvals(x).numpy(), scipy.linalg.svdvals(x.numpy())])
torch.ones(10**9)
"""
    rows = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    with Sandbox([GUEST, "torch"]) as sandbox, sandbox.start(f"{GUEST}:run", 1e9) as child:
        child.channel.send(code)
        child.channel.send(rows)
        try:
            weight, *singular_values = child.channel.receive(timeout=300)
        except PeerGone:
            pytest.fail(child.cause())
        np.testing.assert_allclose(weight, 2 * np.eye(4), atol=0.01)
        np.testing.assert_allclose(singular_values, [np.linalg.svdvals(rows)] * 2, rtol=1e-4)
        with pytest.raises(PeerGone):
            child.channel.receive(timeout=100)
        assert "ran out of memory" in child.cause()
