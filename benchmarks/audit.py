"""Does the audit tell a translator whose captions name the direction from one whose captions do not?

    python benchmarks/audit.py [--trials N] [--clips N] [--cache FOLDER]

Both are trained on the demo store's clips, which the real V-JEPA 2 encoded, and audited on other rendered clips.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import nightbridge
from nightbridge.agent.export import export
from nightbridge.audit import audit
from nightbridge.features.encoders.video import encode_text
from nightbridge.features.shapes import LABELS, Scene, describe
from nightbridge.features.store import TEXT, read_json
from nightbridge.report.formatting import table

DEMO = Path(nightbridge.__file__).parent / "demo_store"


def recaptioned(folder: Path, name_direction: bool, captions: int = 5) -> Path:
    """The demo store with new captions, which are the same in both cases but for the words for the direction."""
    shutil.copytree(DEMO, folder)
    rows = [
        (video["video_id"], caption)
        for seed, video in enumerate(pd.read_csv(DEMO / "videos.csv").to_dict("records"))
        for caption in describe(Scene(*map(video.get, LABELS), seed), captions, name_direction=name_direction)
    ]
    pd.DataFrame(rows, columns=["video_id", "caption"]).to_csv(folder / "captions.csv", index=False)
    np.save(folder / f"{TEXT}.npy", encode_text(read_json(DEMO / "encoders.json")["clip"], [text for _, text in rows]))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1, help="the first is the default ridge")
    parser.add_argument("--clips", type=int, default=60)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    for name_direction in (True, False):
        with tempfile.TemporaryDirectory() as scratch:
            study, run = Path(scratch, "study.yaml"), Path(scratch, "run")
            store = recaptioned(Path(scratch, "store"), name_direction)
            settings = {"features": str(store), "thresholds": {"t2v_r5": 0.3}, "llm": "none"}
            study.write_text(yaml.safe_dump(settings | {"budget": {"trials": options.trials}}))
            command = [sys.executable, "-m", "nightbridge", "run", study, "--dir", run, "--workers", "1"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            model = export(run, Path(scratch, "model"))
            result = audit(model, store=store, labels=["direction"], clips=options.clips, cache=options.cache)
            config = read_json(model / "model.json")["config"]
        print(f"\nCaptions that {'name' if name_direction else 'do not name'} the direction. The winner: {config}")
        print(*result.sentences, "", *table(result.rows), sep="\n")


if __name__ == "__main__":
    main()
