"""Every check of the machine, in order."""

import textwrap
from contextlib import closing
from pathlib import Path
from typing import TypedDict

from nightbridge.checkup.devices import check_devices
from nightbridge.checkup.finding import Finding
from nightbridge.checkup.limits import check_folder, check_memory, check_workers
from nightbridge.checkup.sandbox import check_sandbox
from nightbridge.errors import InputError
from nightbridge.text import printable
from nightbridge.workers.local import LocalExecutor


class Checkup(TypedDict):
    """What `doctor --format json` prints. `ok` is false if any check failed."""

    ok: bool
    checks: list[Finding]


def doctor(folder: Path | str = ".") -> Checkup:
    """Check this machine's limits, sandbox and devices, and the `folder` that runs will be kept in."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. Name the one that you will keep runs in.")
    memory = check_memory()  # before any worker takes some
    with closing(LocalExecutor()) as executor:
        on_disk, sandbox = check_folder(Path(folder).resolve()), check_sandbox()
        devices, chosen = check_devices(executor, with_sandbox=sandbox["status"] == "ok")
        checks = [memory, check_workers(executor, chosen), *on_disk, sandbox, *devices]
    return {"ok": all(each["status"] != "failed" for each in checks), "checks": checks}


def checkup_lines(checkup: Checkup) -> list[str]:
    lines = []
    for each in checkup["checks"]:
        start = f"{each['status'].replace('failed', 'FAILED'):9}{each['check']:9}"
        detail, indent = printable(each["detail"]), " " * len(start)
        lines += textwrap.wrap(detail, 110, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False)
    failed = [each["check"] for each in checkup["checks"] if each["status"] == "failed"]
    return [*lines, "", f"Failed: {', '.join(failed)}." if failed else "This machine can run a search."]
