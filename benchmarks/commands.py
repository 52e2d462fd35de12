"""The commands around a finished run, from the shell and from Python: python -m benchmarks.commands RUN STORE

It works on a copy of the run. The shell's times include the imports; Python's are those of a second call.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nightbridge
from tests.tools import COMMAND

TEXT = "a man is cooking"


def seconds(call: Callable[[], object]) -> float:
    began = time.monotonic()
    call()
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("store", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out, store = Path(scratch), options.store
        os.environ["NIGHTBRIDGE_STATE"] = str(out / "state")  # these openings are not the user's
        run = shutil.copytree(options.run, out / "run")
        model = nightbridge.load_model(nightbridge.export(run, out / "model", include_features=True))
        commands = {
            ("init", store, "-o", out / "study.yaml"): lambda: nightbridge.init(store, out / f"{time.time_ns()}.yaml"),
            ("verdict", run): partial(nightbridge.verdict, run),
            ("export", run, "-o", model.path): partial(nightbridge.export, run, model.path),
            ("embed", model.path, store, "-o", out / "vectors.npz"): partial(model.embed, store),
            ("query", model.path, store, TEXT): partial(model.query, store, TEXT),
        }
        bare = seconds(partial(subprocess.run, [sys.executable, "-c", "import torch"], check=True))
        print(f"import torch {bare:5.2f} s")
        model.query(store, TEXT)  # the shell's query is then a repeated one
        for arguments, call in commands.items():
            command = [*COMMAND, *map(str, arguments)]
            in_shell = seconds(partial(subprocess.run, command, check=arguments[0] != "verdict", capture_output=True))
            call()
            print(f"{arguments[0]:8} shell {in_shell:5.2f} s   Python {seconds(call):5.2f} s")


if __name__ == "__main__":
    main()
