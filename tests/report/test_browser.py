"""The pages, used as a reader uses them."""

import dataclasses
import re
import time

import pytest

from benchmarks.histories import Fault, World, generate, url
from soak.analysis.diagnose import diagnose
from soak.model.findings import PassFail, WrongAnswer
from soak.report.context import ReportContext
from soak.report.language import Words
from soak.report.sections import report_page
from soak.report.summary import summarize
from soak.report.timeline import Timeline
from soak.report.times import clock
from tests.report.runs import BAD_NAME, NASTY, TOLD
from tests.support.browser import PROGRAM, chromium, drawn, fonts_of, visit

pytestmark = pytest.mark.skipif(PROGRAM is None, reason="Chromium is not installed")
ONSETS = {3: 30.0, 8: 10.0, 10: 20.0, 14: 25.0, 21: 40.0}  # hours
# What reaches past the right edge, or is wider than the box that holds it.
CUT_OFF = """() => [...document.querySelectorAll("main *")]
  .filter((each) => each.checkVisibility() && !each.closest(".plot")
  && (each.getBoundingClientRect().right > innerWidth || (each.clientWidth && each.scrollWidth > each.clientWidth + 1)))
  .map((each) => each.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture(scope="module")
def five():
    """48 hours in which card 2 leaks from the start and five instances die. The load began at 20:26:40 UTC.

    Two answers of :8001 are wrong, which is too few for a finding.
    """
    faults = [Fault("die", 3600 * hour, instances=(n,)) for n, hour in ONSETS.items()]
    world = World(mean_s=300, pause_s=120, sample_s=600, documents=50, error_rate=0, timeout_s=1e6, interrupts=True)
    history = generate(world, [*faults, Fault("card_leak", card=2, size=400)])
    first, second = history.load.query(f"target == '{url(1)}'")["start"].iloc[[100, 300]]
    hows = {
        (url(1), first): WrongAnswer("numbers", text="It rose by 17 percent.", usual="It rose by 12 percent."),
        (url(1), second): WrongAnswer("swapped", BAD_NAME, NASTY),
    }
    wrong = {"answers": PassFail(9000, 2), "wrong_at": {url(1): [first, second]}, "wrong_how": hows}
    return ReportContext(history, dataclasses.replace(diagnose(history), **wrong), Words(), "five")


@pytest.fixture(scope="module")
def opened(browser, five, tmp_path_factory):
    """Opening a page is the dear part, so the tests share one. It has room for few rows, as a long run's has."""
    file = tmp_path_factory.mktemp("five") / "report.html"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("soak.report.failures._MAX_ROWS", 400)
        patch.setattr("soak.report.drawing.picture", lambda *_, **__: b"<svg xmlns='http://www.w3.org/2000/svg'/>")
        file.write_text(report_page(five, summarize(five), Timeline(five)), "utf-8")
    with visit(browser, f"{file.as_uri()}#z=0", timezone_id="Asia/Shanghai", has_touch=True) as page:
        yield page


@pytest.fixture
def page(opened):
    follow(opened, "")
    opened.evaluate("scrollTo(0, 0)")
    return opened


def follow(page, view):
    """As a reader does who is sent a link."""
    script = """(hash) => new Promise((done) => {
      history.replaceState({}, "", "#elsewhere");
      addEventListener("hashchange", done, { once: true });
      location.hash = hash;
    }).then(() => null)"""
    page.evaluate(script, f"z=0&{view}")


def back(page):
    page.evaluate("new Promise((done) => (addEventListener('popstate', () => done(), { once: true }), history.back()))")


def address(page):
    """Without the zone, which is named only where it is not this host's."""
    return re.sub("z=0&?", "", page.evaluate("location.hash"))


def top(page, selector):
    return page.locator(selector).bounding_box()["y"]


def listed(page, name):
    page.locator(name).scroll_into_view_if_needed()
    page.wait_for_selector(f"{name} .link", state="attached")
    return page.inner_text(name)


def shown_hours(page):
    """The range of each chart that is in sight, as Bokeh has it."""
    drawn(page)
    ranges = page.evaluate(
        "charts.filter((c) => c.visible && c.plot).map((c) => [c.plot.x_range.start, c.plot.x_range.end])"
    )
    assert ranges
    assert all(each == ranges[0] for each in ranges)
    return [seconds / 3600 for seconds in ranges[0]]


def across(area, share):
    box = area.bounding_box()
    return box["x"] + share * box["width"], box["y"] + box["height"] / 2


def test_the_first_screen_answers_the_question(page):
    assert page.inner_text("h1").startswith("5 of 24 instances failed for good")
    rows = [" ".join(row.split()) for row in page.locator(".problem li").all_inner_texts()]
    assert [row.split(" since")[0] for row in rows] == (
        ["1 :8008 (card 1)", "2 :8010 (card 1)", "3 :8014 (card 2)", "4 :8003 (card 0)", "5 :8021 (card 3)", "6 card 2"]
    )
    assert "since about 05-29 06:26:38" in rows[0]  # which the log bounds within 2 s
    assert re.search(r"since about 05-\d\d \d\d:\d\d \+", rows[5])  # which is only a fit
    assert rows[0].endswith("507035")
    failing = page.locator(".tile", has_text="failing").locator("b").all_inner_texts()
    assert failing == [f":{8000 + n}" for n in ONSETS]
    assert page.locator(".card", has_text="Memory leak").locator("p b").all_inner_texts() == ["card 2"]
    assert page.inner_text(".triage b") == "Likely software or a document."
    assert "restart the process" in page.locator(".next").first.inner_text()
    assert {"--restart", "soak replay", "soak bundle"} <= set(page.locator(".next code").all_inner_texts())
    assert "Everyone served: refuted" in page.inner_text("#standing")
    for part in ("#problems", "#standing", "#fleet", "#coverage"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] <= 800, part


def test_from_a_finding_to_its_minute_its_requests_and_the_log(page):
    page.click(".problem li a")
    assert shown_hours(page) == pytest.approx([10 - 5 / 60, 10 + 5 / 60], abs=1 / 60)
    assert page.input_value("[name=instance]") == url(8)
    page.mouse.move(*across(page.locator("#success .area").first, 0.9))
    assert ":8008 by instance-time 0" in page.inner_text(".tip:visible")

    page.select_option("[name=zone]", "28800")
    listed(page, "#requests")
    page.click("#requests summary")
    page.wait_for_selector("#requests pre")
    request = page.inner_text("#requests details")
    for part in ("05-29 14:26", ":8008", ".pdf" if ".pdf" in request else ".docx", TOLD, "rtStreamSynchronize"):
        assert part in request
    assert "05-29 14:26" in page.inner_text(".problem li")
    assert "05-29 14:26" in page.inner_text("#errors tbody time")
    assert set(page.locator("#requests summary b").all_inner_texts()) == {":8008"}


def test_a_count_is_true_for_the_window_though_few_of_its_rows_are_kept(page, five):
    failed, events = five.history.load.query("failed"), five.history.events.drop_duplicates(["time", "target"])
    flying = failed.query("end - start > 2").iloc[0]
    windows = [(150_000, 150_450, ""), (100_007, 102_000, url(10)), (0, 90_000, url(8)), (1000, 2000, "")]
    for low, high, target in [*windows, (30_000, int(flying["end"]) - 1, "")]:
        follow(page, f"t={low},{high}&i={target}")
        own, logged = (rows[rows["target"] == target] if target else rows for rows in (failed, events))
        count = own["end"].between(low, high, "left").sum()
        later = ((own["start"] < high) & (own["end"] >= high)).sum()
        text = listed(page, "#requests")
        assert re.match(rf"Failed requests in this range: {count:,}\b", text)
        assert re.findall(r"failed later: (\d+)", text) == [str(later)] * bool(later)
        assert ("This page holds" in text) == (count > 10)
        records = logged["time"].between(low, high, "left").sum()
        assert re.match(rf"Log records in this range: {records:,}\b", listed(page, "#records"))
    assert later
    # Where a tally is coarser than the window's ends, it gives bounds.
    coarse = "{ grain: 4, targets: [['', [0, 1, 1], [2, 3, 5]]] }"
    assert page.evaluate(f"counted(less(before({coarse}, 9), before({coarse}, 4)))") == "3 to 8"


def test_a_deep_zoom_draws_each_window_flat_and_a_tooltip_is_of_the_window_under_it(page, five):
    minute = 60 * int(five.history.load.query("failed")["start"].min() // 60)  # in which success falls
    follow(page, f"t={minute - 50},{minute + 110}&i={url(8)}&at=success")
    drawn(page)
    lines = page.evaluate(
        """() => {
          const { xs, ys, line_width } = charts[0].sources.multi_line.data;
          return xs.map((x, n) => [x, ys[n]]).filter((_, n) => line_width[n] > 1);
        }"""
    )
    assert any(max(ys) > 99 and min(ys) < 1 for _, ys in lines)
    for xs, ys in lines:
        assert all(xs[n] == pytest.approx(xs[n + 1]) or not abs(ys[n] - ys[n + 1]) > 0 for n in range(len(xs) - 1))
    area = page.locator("#success .area").first
    for share, start, value in ((0.3, minute - 60, 100), (0.7, minute + 60, 0)):
        page.mouse.move(*across(area, share))
        tip = page.inner_text(".tip:visible")
        assert " – ".join(time.strftime("%T", time.gmtime(five.history.origin + start + n)) for n in (0, 60)) in tip
        assert float(re.search(r":8008 by instance-time ([\d.]+)", tip)[1]) == pytest.approx(value, abs=1)
    back(page)
    assert page.locator(".tip:visible").count() == 0


def test_the_address_holds_the_view_and_back_undoes_each_step(page):
    page.click(".problem li a")
    first = address(page)
    page.locator(".tile", has_text=":8021").click()
    assert shown_hours(page) == pytest.approx([40 - 5 / 60, 40 + 5 / 60], abs=1 / 60)
    zoomed = address(page)
    page.click("nav [href='#errors']")
    assert address(page) == zoomed.replace("at=success", "at=errors")
    assert top(page, "#errors") < 100
    page.locator(".tile", has_text=":8000").click()
    assert shown_hours(page) == [0, 48]  # as its figure is of the whole run
    for _ in range(2):
        back(page)
    assert (address(page), page.input_value("[name=instance]")) == (zoomed, url(21))
    back(page)
    assert (address(page), page.input_value("[name=instance]")) == (first, url(8))

    follow(page, "t=7200,10800&at=finding-3")
    assert page.inner_text("#controls output").endswith("(1 h)")
    assert page.locator("#finding-3 .next").is_visible()
    assert top(page, "#finding-3") < 100
    follow(page, "t=9,x&i=nobody&at=%3C")
    assert page.evaluate("[Object.values(view.ranges), view.instance]") == [[], ""]


def test_the_first_tap_on_any_chart_gives_its_values(page):
    page.locator(".problem li a").first.tap()  # which leaves the focus on the first chart
    drawn(page)
    for area in page.locator("#success .area").all()[1::-1]:
        area.tap()
        assert area.locator(".tip").is_visible()


def test_a_leaks_chart_runs_on_to_its_limit_and_dates_it(page, five):
    (growth,) = [finding.growth for finding in five.diagnosis.findings if finding.growth]
    due = five.history.length_s + growth.left_s.value
    page.select_option("[name=zone]", index=0)
    date = clock(five.history.origin, due)[:16]
    row = page.locator(".problem li a").last
    assert row.inner_text().endswith(date)
    row.click()
    drawn(page)
    assert f"limit, 64 GB, reached about {date}" in page.inner_text("#finding-6 .legend")
    measured, ahead, limit = page.evaluate(
        """() => {
          const { shown, limits } = charts.find((chart) => chart.box.closest("#finding-6"));
          return [shown.find((line) => line.style === 0), shown.at(-1), limits[0].at];
        }"""
    )
    assert measured["name"] == "card 2"
    assert ahead["y"][0] == pytest.approx(measured["y"][-1], rel=0.05)
    assert (ahead["x"][1], ahead["y"][1], limit) == pytest.approx((due, 64, 64))


def test_wrong_answers_are_listed_as_failures_are(page):
    page.click("#controls [href='#wrong']")
    assert listed(page, "#wrong").startswith("Wrong answers to requests sent in this range: 2")
    for row in page.locator("#wrong summary").all():
        row.click()
    page.wait_for_selector("#wrong pre")
    assert [page.inner_text(f"#wrong {tag}").strip() for tag in ("del", "ins")] == ["12", "17"]
    for part in (":8001", "changed numbers", "another document's text", BAD_NAME, "<script>document.title=1"):
        assert part in page.inner_text("#wrong")
    follow(page, f"i={url(2)}")
    assert listed(page, "#wrong").startswith("Wrong answers to requests sent in this range: 0")


def test_dragging_and_keys_zoom_every_chart_and_a_legend_hides_a_line(page):
    page.click("nav [href='#cards']")
    drawn(page)
    chart = page.locator("#card_mem_used_mb")
    assert "limit, 64 GB" in chart.inner_text()
    page.mouse.move(*across(chart.locator(".area"), 0.25))
    page.mouse.down()
    page.mouse.move(*across(chart.locator(".area"), 0.5))
    page.mouse.up()
    assert shown_hours(page) == pytest.approx([12, 24], abs=0.1)
    page.keyboard.press("Shift+ArrowRight")
    assert shown_hours(page) == pytest.approx([18, 30], abs=0.1)
    assert re.fullmatch(r"#t=6\d{4},10\d{4}&at=cards", address(page))
    page.keyboard.press("+")
    low, high = shown_hours(page)
    assert high - low == pytest.approx(3, abs=0.1)
    page.keyboard.press("0")
    assert shown_hours(page) == [0, 48]
    assert "card 3" in page.inner_text(".tip:visible")

    page.keyboard.press("Shift+Tab")  # to the legend's last entry
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowLeft")
    values = page.inner_text(".tip:visible")
    assert "card 2" in values
    assert "card 3" not in values
    hiding = page.evaluate("location.hash")
    back(page)
    assert chart.locator("button", has_text="card 3").get_attribute("aria-pressed") == "true"
    follow(page, hiding[1:])
    drawn(page)
    assert chart.locator("button", has_text="card 3").get_attribute("aria-pressed") == "false"
    chart.locator("button", has_text="card 3").click()


def test_a_phone_in_the_dark_shows_everything_and_others_text_stays_text(browser, dying, chinese):
    with visit(browser, (dying / "report.html").as_uri(), 390, 6000, color_scheme="dark", has_touch=True) as page:
        drawn(page)
        page.click("#requests summary")
        page.wait_for_selector("#requests pre")
        page.locator(".chart", has_text="磁盘").scroll_into_view_if_needed()
        drawn(page)
        page.locator(".chart", has_text="磁盘").locator(".area").tap()
        assert r"/数据/$\frac{$ 4.883" in page.inner_text(".tip:visible")
        assert page.evaluate(CUT_OFF) == []
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 29)"
        assert page.evaluate("document.fonts.ready.then((fonts) => [...fonts].map((font) => font.status))") == [
            "loaded"
        ]
        assert fonts_of(page, ".simulated") == ["Noto Sans SC"]

        assert page.inner_text("body").startswith("模拟数据")
        assert page.title().startswith("soak")
        assert BAD_NAME in page.inner_text("#requests")
        assert page.inner_text("#requests pre") == "</pre></style><script>document.title=1</script>{x}"
        for part in ("任务 ID 的日志记录", "r101", "t101"):
            assert part in page.inner_text("#requests details")
        assert "hunter2" not in page.inner_text("body")
        cause, _, told, requests, *_ = page.locator("#errors tbody tr").first.locator("td").all_inner_texts()
        assert (cause[:10], told[: len(TOLD)], requests) == ("ACL 507035", TOLD, "50")

        page.emulate_media(media="print")
        assert_pictures(page)


def assert_pictures(page):
    page.wait_for_selector("#success img")
    heights = page.evaluate("[...document.querySelectorAll('figure img')].map((image) => image.offsetHeight)")
    assert len(heights) == 7
    assert min(heights) > 50
    assert page.locator(".chart:visible, #controls:visible").count() == 0


@pytest.mark.parametrize("how", ["no scripts", "an old browser"])
def test_pictures_stand_in_for_the_charts(browser, dying, chinese, how):
    with browser.new_context(java_script_enabled=how != "no scripts") as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.add_init_script("delete window.DecompressionStream")
        page.goto((dying / "report.html").as_uri() + "#success")
        assert_pictures(page)
