import numpy as np
import pandas as pd

from benchmarks.moments import NOTE, join
from nightbridge.features.decoding import Video
from nightbridge.features.store import open_store
from tests.features.videos import write_video
from tests.tools import nightbridge, trials_of, write_study

MOMENTS = {"task": "moments", "inputs": ["vjepa2", "clip"], "confirmation": {"finalists": 0}}


def test_a_search_on_joined_clips_beats_untrained_clip(data, tmp_path):
    store, run = join(open_store(data / "msrvtt800"), tmp_path / "joined"), tmp_path / "run"
    space = {"family": ["ridge", "context"], "variant": ["vjepa2_layer20"], "epochs": [5]}
    keys = MOMENTS | {"thresholds": {"moment_r1": "40%"}, "space": space, "confirmation": {"finalists": 2, "folds": 2}}
    nightbridge("run", write_study(tmp_path / "study.yaml", store, **keys), "--dir", run, "--trials", 3, "--workers", 1)
    assert {trial["config"]["family"] for trial in trials_of(run) if trial["status"] == "complete"} == set(
        space["family"]
    )
    verdict = nightbridge("verdict", run, "--format", "json").json()
    assert verdict["verdict"] == "PASS"
    assert verdict["against"]["untrained CLIP"]["low"] > 0
    assert verdict["against"]["frequency prior"]["low"] > 0.2
    for shown in (nightbridge("leaderboard", run).stdout, (run / "report.html").read_text()):
        assert all(words in " ".join(shown.split()) for words in (NOTE, "frequency prior", "untrained CLIP"))
    assert NOTE in verdict["notes"]


def test_from_joined_video_files_to_a_queried_moment(data, tmp_path):
    """Real clips and real encoders: 30 files of four seconds, each a clip of one second and a clip of three."""
    sentences = pd.read_csv(data / "msrvtt800" / "captions.csv").groupby("video_id")["caption"]
    paths, rows = sorted((data / "msrvtt" / "videos").iterdir()), []
    for number in range(30):
        frames, start = [], 0
        for path, seconds in zip(paths[2 * number :], (1, 3) if number % 2 else (3, 1), strict=False):
            video = Video(path)
            frames += [np.asarray(image) for image in video.images(video.evenly(2 * seconds))]
            place = {"video_id": number, "split": ("train", "val", "test")[number % 3]}
            span = {"start": start, "end": (start := start + seconds)}
            rows += [place | span | {"caption": text} for text in sentences.get_group(path.stem)[:4]]
        write_video(tmp_path / "videos" / f"{number}.avi", frames, codec="rawvideo", rate=2)
    pd.DataFrame(rows).to_csv(tmp_path / "moments.csv", index=False)

    store, run, model = (tmp_path / name for name in ("store", "run", "model"))
    light = ["--frames", 8, "--resolution", 64, "--layers", 4, "--crops", 0]
    nightbridge("extract", tmp_path / "videos", "--captions", tmp_path / "moments.csv", "-o", store, *light)
    keys = MOMENTS | {
        "thresholds": {"moment_r1": "20%"},
        "moments": {"chunk_seconds": 1},
        "space": {"family": ["ridge"]},
    }
    nightbridge("run", write_study(tmp_path / "study.yaml", store, **keys), "--dir", run, "--trials", 2, "--workers", 1)
    verdict = nightbridge("verdict", run, "--format", "json", status=1).json()
    assert verdict["against"]["chance"]["low"] > 0
    assert verdict["gain"]["low"] < 0  # the score is CLIP's: ten videos teach a translator nothing

    nightbridge("export", run, "-o", model)
    asked = next(row for row in rows if row["split"] == "test")
    best = nightbridge("query", model, store, asked["caption"], "--moments", "--format", "json").json()[0]
    assert best["video"] == str(asked["video_id"])
    assert asked["start"] <= best["start"] < best["end"] <= asked["end"]
