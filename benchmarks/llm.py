"""The LLM beside the baseline, on test: python -m benchmarks.llm STORE OUT PART... [--seeds 0 1 2] [--url URL]

Parts, each one search on each seed's random split:
  baseline       TPE alone; its best in 200 and in 1,000 trials
  tuning         the LLM alone, blind; its best within its first 10 and 20 trials
  code           the LLM with `code: true`, and its arm's TPE; its best on validation, and its winner
  baseline-0.1, tuning-0.1, code-0.1   the same with the families and parameters of release 0.1.0
With no part it prints the table of what is in OUT. A search that was interrupted carries on. Trials are counted
after the defaults, which every search shares, and each is chosen without the test split.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

import nightbridge
from nightbridge.agent.winner import weights_of
from nightbridge.db import schema
from nightbridge.db.families import family_of, space_of
from nightbridge.db.record import Record, T, read_run
from nightbridge.db.rows import Trial
from nightbridge.evaluation.held_out import HeldOut
from nightbridge.evaluation.intervals import Tally, difference
from nightbridge.study.splits import open_splits
from nightbridge.workers.sandboxed_head import Heads

FIRST_RELEASE = {
    "family": ["ridge", "cca", "kernel", "linear", "mlp", "residual", "transformer", "context"],
    "scale_targets": False,
    "refine": 0,
}
PARTS = [f"{kind}{space}" for space in ("", "-0.1") for kind in ("baseline", "tuning", "code")]
COMPARISONS = [  # ours and theirs, each a kind of search and a choice from it
    (("tuning", "10"), ("baseline", "200")),
    (("tuning", "20"), ("baseline", "200")),
    (("code", "best"), ("baseline", "1000")),
    (("code", "winner"), ("baseline", "1000")),
    (("code", "winner"), ("baseline", "winner")),
]


def study_of(options: argparse.Namespace, part: str, seed: int) -> dict[str, Any]:
    kind = part.partition("-")[0]
    study = {
        "features": str(options.store),
        "thresholds": {"t2v_r1": "20%"},
        "splits": "random",
        "seed": seed,
        "refit": False,
        "budget": {"time": "24h", "until": "spent", "trial_time": options.trial_time},
        "space": FIRST_RELEASE if part.endswith("-0.1") else {},
        "llm": "none",
    }
    if kind == "baseline":
        return study
    llm = {"model": options.model, "base_url": options.url, "blind": True, "timeout": "1h", "max_tokens": 10**8}
    if kind == "tuning":
        llm |= {"share": 1, "batch": options.batch}
        study["confirmation"] = {"finalists": 0}
    else:
        llm |= {"code": True, "wait": True, "share": options.share, "batch": options.batch}
        llm |= {"max_families": options.families}
    return study | {"llm": llm | {"api_key_env": options.api_key_env}, "baseline_share": 0}


def search(options: argparse.Namespace, part: str, seed: int) -> None:
    """The first launch is of one trial, to learn how many defaults this store has."""
    run, study = options.out / f"{part}-{seed}", study_of(options, part, seed)
    if not (run / "study.db").exists():
        nightbridge.run(study, run, trials=1, workers=1, quiet=True)
    with read_run(run) as record:
        defaults = len(space_of(record).defaults())
    kind = part.partition("-")[0]
    trials = {"baseline": options.baseline_trials, "tuning": 20, "code": options.code_trials}[kind]
    nightbridge.run(study, run, trials=defaults + trials, workers=options.workers)


def choices(record: Record, kind: str) -> dict[str, Trial]:
    """The trials that are scored on test, by what they are the best of."""
    found = {"best": record.best(1)[0], "winner": record.chosen()} if kind != "tuning" else {}
    own = record.trials(T.source == "llm" if kind == "tuning" else T.source != "default", metrics=False)
    for count in {"baseline": (200, 1000), "tuning": (10, 20)}.get(kind, ()):
        if len(own) >= count:
            found[str(count)] = record.best(1, T.number <= own[count - 1].number)[0]
    return found


def on_test(record: Record, trial: Trial) -> dict[str, Any]:
    """The objective for each test video. It is kept beside the run, so that each trial is scored once."""
    kept = record.folder.path.with_name(f"{record.folder.path.name}-trial-{trial.number}.json")
    if not kept.exists():
        study, splits = record.study, record.splits()
        store = open_splits(study.facts["store"], splits, study.registration)
        ends = np.cumsum([len(ids) for ids in splits.values()])
        videos = dict(zip(splits, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        family = family_of(record, trial.config)
        weights = weights_of(record, trial, family, "best").content
        heads = Heads()  # its sandbox lasts as long as it does
        held_out = HeldOut(store, study.registration, trial.config, weights, family, heads)
        tally = held_out.measure(videos["train"], videos["test"]).tallies[study.objective]
        groups = store.videos["group"].to_numpy(str)[videos["test"]]
        kept.write_text(json.dumps({"hits": tally.hits.tolist(), "counts": tally.counts.tolist(), "groups": [*groups]}))
    return dict(json.loads(kept.read_text()))


def tally_of(scored: list[dict[str, Any]]) -> Tally:
    """Over several splits. A group that is tested in two of them counts as one unit."""
    hits, counts, groups = (np.concatenate([each[name] for each in scored]) for name in ("hits", "counts", "groups"))
    return Tally(hits, counts).by(groups)


def print_results(options: argparse.Namespace) -> None:
    scored: dict[tuple[str, str], dict[int, dict[str, Any]]] = {}
    print("| search | seed | best of | trial | family | validation | test |\n|---|---|---|---|---|---|---|")
    for part in PARTS:
        for seed in options.seeds:
            if not (options.out / f"{part}-{seed}" / "study.db").exists():
                continue
            with read_run(options.out / f"{part}-{seed}") as record:
                search = f"{part} ({record.finished()} trials, {len(record.rows(schema.families))} written families)"
                for name, trial in choices(record, part.partition("-")[0]).items():
                    found = scored.setdefault((part, name), {})[seed] = on_test(record, trial)
                    scores = f"{100 * (trial.score or 0):.2f} | {100 * tally_of([found]).value:.2f}"
                    print(f"| {search} | {seed} | {name} | {trial.number} | {trial.config['family']} | {scores} |")
    print("\n| on test | seeds | difference, with its paired 95% interval |\n|---|---|---|")
    for space in ("", "-0.1"):
        for (kind, choice), (other_kind, other_choice) in COMPARISONS:
            ours, theirs = scored.get((kind + space, choice), {}), scored.get((other_kind + space, other_choice), {})
            if seeds := sorted(set(ours) & set(theirs)):
                gap = difference(tally_of([ours[seed] for seed in seeds]), tally_of([theirs[seed] for seed in seeds]))
                shown = f"{100 * gap['value']:+.2f} ({100 * gap['low']:+.2f} to {100 * gap['high']:+.2f})"
                print(f"| {kind}{space} {choice} less {other_kind}{space} {other_choice} | {seeds} | {shown} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("store", "out"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="each draws a split")
    parser.add_argument("--url", help="the LLM's server")
    parser.add_argument("--model", default="relay")
    parser.add_argument("--api-key-env")
    parser.add_argument("--batch", type=int, default=5, help="proposals, and files, in one reply")
    parser.add_argument("--families", type=int, default=40)
    parser.add_argument("--code-trials", type=int, default=240)
    parser.add_argument("--share", type=float, default=0.7, help="the LLM's part of those; TPE has the rest")
    parser.add_argument("--baseline-trials", type=int, default=1000)
    parser.add_argument("--trial-time", default="60s")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_intermixed_args()
    if not set(options.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    if not options.url and not all(part.startswith("baseline") for part in options.parts):
        parser.error("name the LLM's server with --url")
    options.out.mkdir(parents=True, exist_ok=True)
    for seed in options.seeds:
        for part in options.parts:
            search(options, part, seed)
    if not options.parts:
        print_results(options)


if __name__ == "__main__":
    main()
