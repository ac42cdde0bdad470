"""The pages in headless Chromium, served and as files."""

import re
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect

from diffbench.web.paths import slug
from web.showcase import FORMULA, HOSTILE, NIGHTS, SCRIPT, STEP

# Pages that differ from others only in their figures are fetched, but not drawn.
ALIKE = re.compile(rb"<dd>night(?!30<)|<h1>lse (primal|gradient n=(?!1000 ))")
SURVEY = """() => ({
    links: [...document.querySelectorAll('a')].map(link => link.href),
    text: document.body.textContent,
    injected: document.querySelectorAll('#x, script').length,
    isStyled: getComputedStyle(document.body).marginTop === '0px',
    overflow: document.documentElement.scrollWidth - innerWidth,
})"""


@pytest.fixture
def page(browser):
    """It fails the test if the console shows an error, as a breach of the page's policy does."""
    with closing(browser.new_page()) as page:
        errors = []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def follow(page, *names):
    for name in names:
        page.get_by_role("link", name=name, exact=True).first.click()
        page.wait_for_load_state()


def rows(scope):
    """The text of each cell, by that of its row's first."""
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    found = scope.locator("tbody tr").evaluate_all(cells)
    return {words(row[0]): [words(cell) for cell in row[1:]] for row in found}


def words(text):
    return " ".join(text.replace("\N{MULTIPLICATION SIGN}", "x").split())


def survey(page, url):
    """On a phone's screen."""
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(url)
    found = page.evaluate(SURVEY)
    assert (found["injected"], found["isStyled"], found["overflow"]) == (0, True, 0), url
    return found


def test_every_page_is_whole_and_keeps_to_itself(page, written):
    root = f"{written.as_uri()}/"
    requested = set()
    page.on("request", lambda request: requested.add(request.url))
    waiting, seen, texts = [f"{root}index.html"], {f"{root}index.html"}, {}
    while waiting:
        url = waiting.pop()
        assert url.startswith(root)
        with urlopen(url) as answer:
            content = answer.read()
        if not url.endswith(".html") or ALIKE.search(content):
            continue
        found = survey(page, url)
        texts[url.removeprefix(root)] = found["text"]
        waiting += set(found["links"]) - seen
        seen.update(found["links"])
    assert all(url.startswith(root) for url in requested)
    files = {str(path.relative_to(written)) for path in written.rglob("*.*")}
    reached = {url.removeprefix(root) for url in seen | requested}
    assert reached == files - {".diffbench-report"}
    for text in (HOSTILE, FORMULA):
        sections = {re.match(r"[\w-]+", path)[0] for path in texts if text in texts[path]}
        assert sections >= {"index", "changes", "evals", "series", "findings", "runs"}
    assert any(HOSTILE in texts[path] for path in texts if path.startswith("operators/"))


def test_the_server_has_each_kind_of_page_with_the_reports_links(page, served, written):
    paths = sorted(path.relative_to(written) for path in written.rglob("*.html"))
    kinds = {(path.parts[0], len(path.parts)): path for path in paths}.values()

    def links(root, path):
        return [link.removeprefix(root) for link in survey(page, f"{root}{path}")["links"]]

    # One origin after the other, since Chromium starts a process at each change.
    ours, theirs = (
        {path: links(root, path) for path in kinds} for root in (served, f"{written.as_uri()}/")
    )
    assert ours == theirs


def test_the_grid_scores_sound_tools_on_what_they_share(page, served):
    page.goto(served)
    tools = page.locator("#grid thead th").all_inner_texts()[1:]
    row = dict(zip(tools, rows(page.locator("#grid"))["lse 6 workloads"], strict=True))
    assert {tool: text for tool, text in row.items() if text != "not run"} == {
        "fast": "fastest 1.0",
        "slow": "4x slower 1.0",
        "liar": "✕ wrong-result not scored",
        "late": "✕ timeout not scored",
        "apart": "✓ valid no rival",
    }
    cells = page.locator("#grid td.speed")
    shades = cells.evaluate_all("all => all.map(cell => getComputedStyle(cell).backgroundColor)")
    assert len(set(shades)) == len(shades) == 2
    follow(page, "laptop")
    assert rows(page.locator("#grid")) == {"lse": ["✓ valid no rival"]}


def test_recent_changes_are_those_of_compare(page, served):
    page.goto(served)
    changes = rows(page.locator("#changes"))
    assert changes["▲ 2.0x slower"] == ["lse gradient n=1000 run", "slow 1.0", "6 s → 12 s"]
    assert page.locator("#changes tr", has_text="ok → error").get_by_text("✕ broken").count() == 1
    assert changes["✕ broken"][:2] == ["lse: the run (timeout) run big: took too long", "late 1.0"]
    assert changes["✓ fixed"][:2] == ["Abs", "ort 1.9 → 1.10"]


def test_an_eval_plots_time_against_size_on_log_axes(page, served):
    page.goto(served)
    follow(page, "lse")
    assert page.locator("h2").all_inner_texts() == ["primal", "gradient", "gradient / primal"]
    primal, _, ratio = page.locator("section:has(figure)").all()
    expect(primal.locator("figcaption")).to_contain_text("Size: n.")
    dots = [dot.bounding_box() for dot in primal.locator(".marker:has-text('slow ·')").all()]
    for axis in "xy":
        first, second, third = (dot[axis] for dot in dots)
        assert abs(second - first) > 20
        assert second - first == pytest.approx(third - second, abs=1)
    tick = primal.locator("text", has_text=re.compile("^100$")).bounding_box()
    middle = dots[1]["x"] + dots[1]["width"] / 2
    assert tick["x"] + tick["width"] / 2 == pytest.approx(middle, abs=1)
    assert rows(primal)["n=1000"] == ["1,000", "not run", "1 s", "not run", "✕ wrong-result", "4 s"]
    assert rows(ratio)["n=100"] == ["100", "not run", "3x", "not run", "3x", "3x"]
    assert "took too long" in rows(page.locator("#tools"))["late"][1]


def test_a_series_shows_its_step_its_versions_and_its_old_name(page, served):
    page.goto(f"{served}series.html")
    page.get_by_role("searchbox").fill("NET ort")
    page.get_by_role("button").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    follow(page, "net")
    ((change, version, label),) = rows(page.locator("#changes")).values()
    assert re.fullmatch(r"▲ \+(49|50)\.\d% slower", change) and version == "1.0 → 2.0"
    assert label == f"night{STEP - 1} → night{STEP}"
    chart = page.locator("#chart")
    counts = [chart.locator(part).count() for part in (".marker", ".cross", ".step", ".release")]
    assert counts == [NIGHTS - 1, 1, 1, 2]
    assert chart.locator(".band").bounding_box()["height"] > 100
    assert len(rows(page.locator("#points"))) == 100
    follow(page, "Next")
    assert list(rows(page.locator("#points")))[-1] == "2026-01-01 00:00 as old name"


def test_operators_are_tallied_for_each_backend(page, served):
    page.goto(f"{served}operators.html")
    found = rows(page.locator("#operators"))
    assert list(found) == ["Abs", "ReduceMax", "Function bodies", "Other"]
    assert found["ReduceMax"] == ["◐ 1 of 2 1 unsupported", "✕ 1 of 2 1 faulty"]
    assert rows(page.locator("#totals"))["tvm 1.0"][1:] == ["2", "2", "1", "0"]


def test_a_finding_has_its_status_by_version(page, served):
    page.goto(f"{served}findings.html")
    follow(page, "Abs")
    assert rows(page.locator("#versions")) == {"1.10": ["✓ fixed"], "1.9": ["✕ failing"]}


def test_a_hostile_finding_is_drawn_as_text_and_downloads_whole(page, served):
    page.goto(f"{served}findings/{slug(HOSTILE)}.html")
    assert page.locator(".diagram .node text").first.text_content() == FORMULA
    assert page.locator("#reproducer pre").text_content() == SCRIPT
    with page.expect_download() as saved:
        page.get_by_role("link", name="repro.py").click()
    assert saved.value.suggested_filename == "repro.py"
    assert Path(saved.value.path()).read_text() == SCRIPT


def test_a_dark_screen_gets_light_text(page, written):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        page.goto((written / "index.html").as_uri())
        style = page.evaluate("({...getComputedStyle(document.body)})")
        return [int(re.search(r"\d+", style[part])[0]) for part in ("color", "backgroundColor")]

    (ink, paper), (dark_ink, dark_paper) = map(brightness, ("light", "dark"))
    assert max(ink, dark_paper) < 50 and min(paper, dark_ink) > 200


def test_an_empty_store_says_what_to_type_and_then_follows_a_campaign(page, cli, serving):
    database = cli.folder / "store.db"
    with serving(cli, "dashboard", "--port", 0, "--db", database) as url:
        hints = {"Series": "latency", "Findings": "fuzz", "Operators": "conformance"}
        page.goto(url)
        for name, command in (hints | {"Runs": "fuzz", "Overview": "run --eval"}).items():
            follow(page, name)
            expect(page.locator(".empty pre")).to_contain_text(f"diffbench {command}")
        campaign = ["fuzz", "--tool", "planted:fault=wrong-value", "--ops", "Relu,Add", "--jobs", 1]
        arguments = cli.command(*campaign, "--seconds", 200, "--db", database)
        with subprocess.Popen(arguments, cwd=cli.folder, stdout=subprocess.DEVNULL) as fuzz:
            try:
                # Nothing reloads the page but itself.
                for figure in ("Models", "Findings"):
                    shown = page.locator(f"#live dt:text-is('{figure}') + dd")
                    expect(shown).to_have_text(re.compile("^[1-9]"), timeout=90_000)
            finally:
                fuzz.terminate()
        expect(page.locator("#live")).to_have_count(0, timeout=30_000)
        page.goto(f"{url}findings.html")
        # A failure that was in hand when the campaign stopped is saved too, and may be larger.
        page.locator("tbody a", has_text=re.compile(r"(^|: )Relu: wrong values")).first.click()
        assert page.locator(".diagram .node").text_content().split() == ["node", "Relu"]
        assert "= Relu (" in page.locator("#graph pre").first.text_content()
        expected, actual = page.locator("#outcome pre").all_text_contents()
        assert expected.split("=")[0] == actual.split("=")[0] and not actual.startswith(expected)
        (folder, *_) = (cli.folder / "findings").glob(f"*{Path(page.url).stem}")
        assert page.locator("#reproducer pre").text_content() == (folder / "repro.py").read_text()
