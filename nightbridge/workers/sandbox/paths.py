"""The files that a sandboxed process may open, enforced by Landlock."""

import os
import sys
import sysconfig
from pathlib import Path

_SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/dev/urandom", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu"),
    *("/proc/self/maps", "/proc/self/stat", "/proc/self/statm", "/proc/self/status"),
)
_GPU_SYSTEM = (
    *("/proc/driver/nvidia", "/proc/devices", "/proc/modules", "/proc/sys/vm", "/proc/self"),
    *("/sys/bus/pci", "/sys/devices", "/sys/module", "/dev/nvidia-caps"),
)


def is_site_packages(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages")


def python_installation() -> list[Path]:
    """The standard library, the installed packages, and each imported package that lies elsewhere.

    Never a whole prefix or a whole entry of `sys.path`: either can be the user's project.
    """
    folders = [Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix, "lib"), Path(sys.base_prefix, "lib64")]
    folders += [Path(entry) for entry in sys.path if is_site_packages(Path(entry))]
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        if "." not in name and file.name == "__init__.py" and not lies_in(file, folders):
            folders.append(file.parent)
    for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        if Path(entry).is_absolute():
            folders += [*Path(entry).glob("lib*.so"), *Path(entry).glob("lib*.so.*")]
    return folders


def lies_in(path: Path, folders: list[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def restrict(installation: list[Path], gpu: bool) -> None:
    """Forbid this thread, and those that it starts, every other file."""
    from landlockpy import AccessFS, Ruleset, Scope

    readable = [*installation, *map(Path, _SYSTEM)]
    writable = [Path(os.devnull)]
    if gpu:
        readable += map(Path, _GPU_SYSTEM)
        writable += [path for path in (*Path("/dev").glob("nvidia*"), Path("/dev/dxg")) if path.is_char_device()]
        writable.append(Path("/proc/self/task"))  # CUDA names its threads there
    read = AccessFS.READ_FILE
    write = read | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
    with Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as rules:
        for paths, access in ((readable, read), (writable, write)):
            for path in filter(os.path.exists, paths):
                rules.allow_path(path, access | AccessFS.READ_DIR if path.is_dir() else access)
        rules.restrict()
