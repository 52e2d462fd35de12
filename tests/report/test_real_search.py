"""Every view of one real search: fused with CLIP, with labels and an LLM, read while it runs and after its verdict."""

from nightbridge.api.demo import STORE
from tests.llm_server import at_random, serving
from tests.report.runs import prose
from tests.tools import nightbridge, sql, started, wait_for, write_study


def test_a_fused_search_is_shown_beside_clip_alone(visit, tmp_path):
    run = tmp_path / "run"
    with serving(at_random()) as server:
        study = write_study(
            tmp_path / "study.yaml",
            STORE,
            inputs=["vjepa2", "clip"],
            llm={"model": "scripted", "base_url": server.url},
            space={"family": ["ridge"], "variant": ["vjepa2_layer16"], "appearance": ["untrained"]},
            confirmation={"finalists": 2, "folds": 2},
        )
        with started("run", study, "--dir", run, "--workers", 1):
            wait_for(lambda: sql(run, "SELECT 1 FROM trials WHERE source = 'llm' AND status = 'complete'"))
            live = visit(run)
        assert live.inner_text("#stop .answer") == "Still running"
        assert live.inner_text("#verdict .answer") == "Not judged"
        nightbridge("resume", run, "--trials", len(sql(run, "SELECT 1 FROM trials")) + 1, "--workers", 1)
    page, best = visit(run), nightbridge("show", run, "--format", "json").json()
    assert not sql(run, "SELECT 1 FROM verdicts")

    alone, kept = (f"{100 * best['metrics'][name]:.1f}" for name in ("clip_alone", "retention_direction"))
    for text in (prose("status", run), prose("show", run), page.inner_text("#best")):
        assert f"CLIP alone has {alone}%" in text
    for text in (prose("leaderboard", run), page.inner_text("#leaderboard")):
        assert all(words in text for words in ("clip_alone", alone, kept, "rendered shapes"))
    assert "clip_alone" in prose("compare", run) and "clip_alone" in page.inner_text("#finalists")
    assert f"Trial {best['trial']} keeps {kept}%" in page.inner_text("#retention")
    assert page.locator("#examples .query").count() >= 5

    result = nightbridge("verdict", run, "--format", "json", status=None).json()
    page = visit(run)
    assert page.inner_text("#verdict .answer") == result["verdict"]
    assert "this model's CLIP alone" in page.text_content("body")
    assert f"CLIP alone has {100 * result['metrics']['clip_alone']['value']:.1f}%" in page.inner_text("#verdict")
