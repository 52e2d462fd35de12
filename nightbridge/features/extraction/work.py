"""The long part of an extraction: encoding what the store and its crops lack, and putting it in."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from nightbridge.errors import InputError
from nightbridge.features.captions.datasets import DIDEMO_CHUNK_SECONDS
from nightbridge.features.crops import crop_id
from nightbridge.features.decoding import VERSION
from nightbridge.features.encoders.pipeline import EncodingPipeline
from nightbridge.features.encoders.settings import is_encoded_here, layers_of, still_settings
from nightbridge.features.encoders.vjepa import check_shape, read_config
from nightbridge.features.extraction.merging import merge_videos
from nightbridge.features.extraction.plan import Plan
from nightbridge.features.extraction.sources import describe_file
from nightbridge.features.progress import Progress, say
from nightbridge.features.samplers import NEEDS_CLIP
from nightbridge.features.storage.contents import Contents
from nightbridge.features.storage.pending import Pending
from nightbridge.features.storage.writer import Update, commit
from nightbridge.features.store import FRAMES
from nightbridge.features.video_files import File
from nightbridge.text import duration

TEXT_BLOCK = 4096
_Jobs = list[tuple[str, dict[str, Any]]]


class Work:
    """One extraction from its plan on. `crops` is the store of the crops, if there are or are to be any."""

    def __init__(self, plan: Plan, crops: Contents | None, settings: dict[str, Any], photos: bool) -> None:
        self.plan, self.store, self.crops, self.settings, self.photos = plan, plan.store, crops, settings, photos
        self.files, self.skipped = dict(plan.files), dict(plan.skipped)
        self.pending = Pending(self.store.folder, settings)
        self.added = [name for name in settings["arrays"] if self.store.video_count and name not in self.store.arrays]
        if self.added:
            self._find_stored_files()
        self.wanted = {id: self.store.lacking(id, file, settings["arrays"]) for id, file in self.files.items()}
        self.wanted_crops: dict[str, dict[int, list[str]]] = {id: {} for id in self.files}  # the arrays, by number
        if crops:
            self.crop_settings = self._settings_of(crops)
            self.pending_crops = Pending(crops.folder, self.crop_settings)
            self.wanted_crops = {id: self._lacking_crops(crops, id, file) for id, file in self.files.items()}

    def _find_stored_files(self) -> None:
        """A new array needs a row for every video, also for those outside the folder that was named."""
        self.store.load()
        paths = self.store.videos.reindex(columns=["path"], fill_value="")["path"]
        for id, path in zip(self.store.position, paths.tolist(), strict=True):
            if id not in self.files:
                self.files[id] = file = describe_file(Path(path))
                if not file.stamp or self.store.has_changed(id, file):
                    raise InputError(
                        f"{self.added[0]} is computed from every video's file, and that of {id!r} is not here"
                        f"{f' or at {path}' if path else ''}. Name a folder that holds them all."
                    )

    def _settings_of(self, crops: Contents) -> dict[str, Any]:
        settings = still_settings(self.settings)
        if crops.settings and any(crops.settings[name] != settings[name] for name in ("clip", "vjepa2")):
            raise InputError(f"{crops.folder} was made with other encoder settings than its store. Move it away.")
        crops.load_if_known(names=[crop_id(id, 0) for id in self.files])
        arrays = list(dict.fromkeys([*crops.arrays, *filter(is_encoded_here, self.settings["arrays"])]))
        if crops.video_count and len(arrays) > len(crops.arrays):
            crops.load()
            at_hand = sum(len(self._stored_numbers(crops, id)) for id in self.files)
            if at_hand < crops.video_count:
                say(f"{crops.folder} keeps the arrays it has: not all of its videos' files are at hand.")
                arrays = list(crops.arrays)
        return settings | {"arrays": arrays}

    @staticmethod
    def _stored_numbers(crops: Contents, id: str) -> list[int]:
        return list(takewhile(lambda number: crop_id(id, number) in crops.position, count()))

    def _lacking_crops(self, crops: Contents, id: str, file: File) -> dict[int, list[str]]:
        numbers = range(max(self.settings["crops"], len(self._stored_numbers(crops, id))))
        lacking = {number: crops.lacking(crop_id(id, number), file, self.crop_settings["arrays"]) for number in numbers}
        return {number: names for number, names in lacking.items() if names}

    def _jobs(self) -> _Jobs:
        """What is wanted and not yet pending, as the arguments of a `Request`."""
        is_didemo = self.store.benchmark.get("name") == "DiDeMo moments"
        until = self.plan.given.until or (6 * DIDEMO_CHUNK_SECONDS if is_didemo else None)
        jobs = []
        for id, file in self.files.items():
            arrays = [] if not self.wanted[id] or self.pending.has(id, file.stamp, self.wanted[id]) else self.wanted[id]
            crops = [
                (number, names)
                for number, names in self.wanted_crops[id].items()
                if not self.pending_crops.has(crop_id(id, number), file.stamp, names)
            ]
            if arrays or crops:
                request = {"video": file.path, "until": until, "photo": self.photos, "id": id}
                jobs.append((id, request | {"arrays": arrays, "crops": crops}))
        return jobs

    def run(
        self, device: str, precision: str, spread: Callable[..., Iterable[Any]] | None, remembered: Mapping[str, Any]
    ) -> Update:
        jobs = self._jobs()
        needed = {name for _, job in jobs for name in job["arrays"]}
        needed |= {name for _, job in jobs for _, names in job["crops"] for name in names}
        settings = self.settings | {"arrays": sorted(needed)}
        pipeline = EncodingPipeline(settings, device, precision)
        if jobs:
            self._announce(pipeline, settings, jobs, bool(spread))
            self._keep(jobs, spread(settings, _with_content(jobs)) if spread else pipeline.encode_all(jobs))
        update = self._update(remembered)
        self._encode_captions(pipeline, update.captions)
        if self.crops:  # first, so that a store never holds a video whose crops are those of an older file
            self._commit_crops(self.crops)
        commit(self.store, self.pending, update)
        return update

    def _announce(self, pipeline: EncodingPipeline, settings: dict[str, Any], jobs: _Jobs, on_cluster: bool) -> None:
        video, encoder, layers = settings["vjepa2"], pipeline.encoder, list(layers_of(settings["arrays"]))
        if FRAMES in settings["arrays"]:
            _ = encoder.clip  # a wrong name must fail now, not after the videos
        if layers and self.added:
            check_shape(read_config(video["model"]), video["frames"], video["resolution"], layers)
        crops = sum(len(job["crops"]) for _, job in jobs)
        things = f"{len(jobs)} {'photos' if self.photos else 'videos'}" + (f" and {crops} crops" if crops else "")
        shape = f"{video['frames']} frames at {video['resolution']} px, layers {', '.join(map(str, layers))}"
        encoders = f"{video['model']}: {shape}" if layers else settings["clip"]["model"]
        say(f"Encoding {things} with {encoders}, on {'the cluster' if on_cluster else encoder.arithmetic}.")
        if not on_cluster:
            steps = crops + sum(video["frames"] // 2 for _, job in jobs if job["arrays"])
            extra = "decoding and the sampler's CLIP pass" if video.get("sampler") in NEEDS_CLIP else "decoding"
            say(f"Estimated time: {duration(steps * encoder.seconds_per_step())}, plus {extra}. A rerun carries on.")

    def _keep(self, jobs: _Jobs, results: Iterable[tuple[str, dict[str, Any]]]) -> None:
        requests, progress = dict(jobs), Progress(len(jobs), "photos" if self.photos else "videos")
        for id, result in results:
            stamp = self.files[id].stamp
            if "skipped" in result:
                self.skipped[id] = result["skipped"]
            else:
                for (number, _), arrays in zip(requests[id]["crops"], result["crops"], strict=True):
                    self.pending_crops.add(crop_id(id, number), stamp, arrays)
                if result["arrays"]:
                    self.pending.add(id, stamp, result["arrays"], result["seconds"], result["thumbnail"])
            progress.advance()

    def _update(self, remembered: Mapping[str, Any]) -> Update:
        failed = [id for id in self.skipped if id in self.files]
        if stored := [id for id in failed if self.added and id in self.store.position]:
            raise InputError(
                f"{self.added[0]} cannot be added, because {self.files[stored[0]].path} cannot be read: "
                f"{self.skipped[stored[0]]}. Restore the file or remove its rows, and run this again to carry on."
            )
        files = {id: file for id, file in self.files.items() if id not in self.skipped}
        encoded = {id: self.wanted[id] for id in files if self.wanted[id]}
        if not encoded and not self.store.video_count:
            id = (failed or list(self.skipped))[0]
            example = f"{self.files[id].path if id in self.files else id}: {self.skipped[id]}"
            raise InputError(
                f"None of the {len(failed) or len(self.skipped)} files could be read. For example {example}."
            )
        videos, captions = self.plan.tables(encoded)
        benchmark = self.store.benchmark | self.plan.given.benchmark
        return Update(self.settings, videos, files, encoded, captions, benchmark, remembered)

    def _encode_captions(self, pipeline: EncodingPipeline, captions: pd.DataFrame) -> None:
        texts = [text for text in captions["caption"][captions["row"] < 0].unique() if text not in self.pending.texts]
        texts = sorted((text for text, row in zip(texts, self.store.text_rows(texts), strict=True) if row < 0), key=len)
        if not texts:
            return
        clip, progress = pipeline.encoder.clip, Progress(len(texts), "distinct captions")
        for start in range(0, len(texts), TEXT_BLOCK):
            block = texts[start : start + TEXT_BLOCK]
            self.pending.add_texts(block, clip.encode_text(block))
            progress.advance(len(block))
        if clip.cut_short:
            say(f"{clip.cut_short} captions fill CLIP's context; the words beyond it are not encoded.")

    def _commit_crops(self, crops: Contents) -> None:
        files: dict[str, File] = {}
        encoded, sources = {}, {}
        for id in (id for id in self.files if id not in self.skipped):
            files |= {crop_id(id, number): self.files[id] for number in self._stored_numbers(crops, id)}
            for number, names in self.wanted_crops[id].items():
                crop = crop_id(id, number)
                files[crop], encoded[crop], sources[crop] = self.files[id], names, id
        if encoded or (crops.entries["decoding"] < VERSION).any():
            videos = merge_videos(crops.videos, encoded, pd.DataFrame({"source": sources}, dtype=str))
            commit(
                crops, self.pending_crops, Update(self.crop_settings, videos, files, encoded, crops.captions, {}, {})
            )


def _with_content(jobs: _Jobs) -> Iterator[tuple[str, dict[str, Any]]]:
    """For another machine. A file is read when its job is taken."""
    for id, request in jobs:
        yield id, request | {"video": request["video"].read_bytes()}
