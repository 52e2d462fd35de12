"""CPU time and memory of reading captions files as they grow: python -m benchmarks.captions [ROWS ...]"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from nightbridge.features.captions.annotations import read_annotations


def write(path: Path, rows: int) -> None:
    """Distinct captions with spans, five for each video."""
    with path.open("w") as file:
        if path.suffix == ".csv":
            file.write("video_id,caption,start,end\n")
        for row in range(rows):
            record = {
                "video_id": f"v{row // 5}",
                "caption": f"dog {row} runs into the sea",
                "start": row % 50,
                "end": 60,
            }
            line = ",".join(map(str, record.values())) if path.suffix == ".csv" else json.dumps(record)
            file.write(line + "\n")


def main() -> None:
    for rows in sorted(map(int, sys.argv[1:] or [200_000, 2_000_000])):
        for suffix in (".csv", ".jsonl"):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"train{suffix}")
                write(path, rows)
                began = time.process_time()
                annotations = read_annotations([path])
                annotations.describe()
                annotations.videos()
                seconds = time.process_time() - began
            del annotations
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            print(f"{rows:>10,} rows of {suffix:6} {seconds:6.1f} s; the peak so far is {peak:.1f} GiB")


if __name__ == "__main__":
    main()
