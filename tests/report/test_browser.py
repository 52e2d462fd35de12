"""The page as a reader uses it, in Chromium."""

import pytest

from tests.tools import nightbridge, sql

# Whatever reaches past the page's edge, or scrolls within its own box.
CUT_OFF = """() => [...document.querySelectorAll("main *")].filter((element) => {
    const box = element.getBoundingClientRect();
    const scrolls = getComputedStyle(element).overflowX !== "visible" && element.scrollWidth > element.clientWidth + 1;
    return element.checkVisibility() && !element.closest("select, input, svg")
        && (box.right > document.documentElement.clientWidth + 1 || scrolls);
}).map((element) => element.outerHTML.slice(0, 80))"""
FILTERS = [
    "source=llm",
    "whiten_query=0",
    "family=ridge",
    "Family = Ridge, mlp",
    "centre!=yes",
    "optimiser!=sgd",
    "t2v_r1>=25",
    "t2v_r1<25%",
    "lr<1e-3",
    "variant=VJEPA2_layer20",
    "trial=3,12",
    "status=failed",
]


def shown(page):
    return [
        int(row.removeprefix("trial-")) for row in page.eval_on_selector_all("tr.trial", "all => all.map(r => r.id)")
    ]


def every_match(page, text):
    page.fill("#text", text)
    if page.is_visible("#more"):
        page.click("#more")
    return shown(page)


def where(run, *tests):
    flags = [flag for test in tests for flag in ("--where", test)]
    return [row["trial"] for row in nightbridge("leaderboard", run, "--all", "--format", "json", *flags).json()]


def test_the_filter_means_what_where_means(visit, run):
    page = visit(run)
    for test in FILTERS:
        assert every_match(page, test) == where(run, test), test
    assert every_match(page, "source=llm  seconds > 1") == where(run, "source=llm", "seconds>1")
    assert every_match(page, "ridge") == where(run, "family=ridge")
    assert every_match(page, "finite") == where(run, "status=failed")
    for test, problem in {"family=forest": "one of ridge", "lr>high": "needs a number", "rl=1": "no parameter"}.items():
        assert every_match(page, test) == [] and problem in page.inner_text("#problem")


def test_any_parameter_is_a_column_and_sorts_by_its_true_value(visit, run):
    page = visit(run)
    page.click("#more")
    page.select_option("#column", "lr")
    by_rate = sql(run, "SELECT number FROM trials WHERE config ->> 'lr' IS NOT NULL ORDER BY config ->> 'lr'")
    assert shown(page)[: len(by_rate)] == [number for (number,) in by_rate]
    for _ in range(2):  # worst first, where equal figures would stay best first
        page.click("th[data-column=t2v_mean]")
    by_score = sql(run, "SELECT number FROM trials WHERE score IS NOT NULL ORDER BY score")
    assert shown(page)[: len(by_score)] == [number for (number,) in by_score]


def test_the_address_follows_the_reader_and_back_undoes_it(visit, run):
    page, from_llm = visit(run), where(run, "source=llm")
    page.fill("#text", "source=llm")
    page.click(f"#trial-{from_llm[1]}")
    assert f"#trial-{from_llm[1]}" in page.url
    page.reload()
    assert shown(page) == from_llm and page.locator(".detail").count() == 1
    page.evaluate("location.hash = '#trial-12'")
    assert "the loss is not finite" in page.inner_text("#trial-12 + .detail") and page.input_value("#text") == ""
    for opened in (1, 0):
        page.go_back()
        page.wait_for_selector(".detail" if opened else "#board:not(:has(.detail))")
        assert (shown(page), page.input_value("#text")) == (from_llm, "source=llm")
    page.goto("data:,elsewhere")
    page.go_back()
    assert (shown(page), page.input_value("#text")) == (from_llm, "source=llm")


def test_focus_is_kept_and_the_dark_theme_is_dark(visit, run):
    page = visit(run)
    page.press("#more", "Enter")
    assert page.evaluate("document.activeElement.id") == f"open-{shown(page)[15]}"
    page.keyboard.press("Enter")
    assert page.get_attribute(":focus", "aria-expanded") == "true"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 28)"
    assert all(word in page.inner_text("#glossary") for word in ("Baseline", "Agent", "Arm", "Query bank", "Meets"))


@pytest.mark.parametrize("name", ["passed", "failed", "fused", "moments"])
def test_a_real_run_is_whole_at_every_width_and_agrees_with_its_database(visit, real_runs, name):
    run = real_runs(name)
    page, status = visit(run), nightbridge("status", run, "--format", "json").json()
    assert page.inner_text("#verdict .answer") == status["verdict"]
    assert status["verdict"] == ("FAIL" if name == "failed" else "PASS")
    undamped = sql(run, "SELECT number FROM trials WHERE config ->> 'whiten_query' = 0 ORDER BY number")
    assert sorted(every_match(page, "whiten_query=0")) == [number for (number,) in undamped] != []

    page.click("#best a")
    best = status["best"]
    page.locator(".detail .values").first.select_text()
    copied = dict(pair.split("=") for pair in page.evaluate("getSelection().toString()").split())
    assert list(copied) == list(best["config"]) and copied["variant"] == best["config"]["variant"]
    score = page.locator(f"#trial-{best['trial']} td[data-column={status['objective']}]")
    for width, media in ((390, "screen"), (768, "screen"), (1024, "screen"), (700, "print")):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert page.evaluate(CUT_OFF) == [], width
        assert score.is_visible() and score.inner_text() == f"{100 * best['score']:.1f}"


def test_the_best_of_each_family_and_layer_is_shown(visit, real_runs):
    run = real_runs("passed")
    page = visit(run)
    query = "SELECT config ->> 'variant', max(score) FROM trials WHERE status = 'complete' GROUP BY 1 ORDER BY 2 DESC"
    rows = [row.replace(" + ", "+").split()[:2] for row in page.locator("#best-layer tbody tr").all_inner_texts()]
    assert rows == [[variant, f"{100 * score:.1f}"] for variant, score in sql(run, query)]
    assert "ridge" in page.inner_text("#best-family")
