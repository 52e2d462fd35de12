"""Write a small store in the current format, for later releases to open: python -m scripts.make_store_fixture"""

import contextlib
import shutil
import tempfile
from pathlib import Path

from nightbridge.features.extract import extract
from nightbridge.features.storage.index import FORMAT
from tests.features.stores import add_clips, edit, make_tiny_encoders

TARGET = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "stores" / f"index-{FORMAT}"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        add_clips(Path("videos"), "train/a", "test/b", "c")
        Path("given.csv").write_text("video_id,caption,pace\na,one,slow\nb,two,fast\nb,three,fast\n")
        store = extract("videos", "store", "given.csv", **make_tiny_encoders(Path("toy"))).store
        edit(store / "videos.csv", lambda table: table.assign(path="/videos/" + table["video_id"] + ".mkv"))
        extract(store, store)  # the index takes note of the edit
        shutil.copytree(store, TARGET, ignore=shutil.ignore_patterns(".lock"))


if __name__ == "__main__":
    main()
