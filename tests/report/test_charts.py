import itertools
import re
import subprocess
import sys
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager

from soak.analysis.measures import latency_quantile
from soak.report import charts, drawing, font, series, tables
from soak.report.charts import Axis, Chart, Figure, Line
from soak.report.language import Words
from soak.report.page import render
from soak.report.timeline import Timeline
from tests import catalogue
from tests.report.runs import finding, history, subject, url


def drawn(timeline, chosen):
    return drawing.drawn(timeline.figure(chosen, ""), Words(), simulated=False)


def test_chinese_is_drawn_with_none_of_the_hosts_fonts(monkeypatch):
    def picture(text):
        return drawing.picture(Figure([], Axis(0, 1), ""), Words(), "png", simulated=False, heading=[text])

    picture("字")
    manager = font_manager.fontManager
    shipped = {Path(mpl.get_data_path()), font.path().parent}
    monkeypatch.setattr(
        manager, "ttflist", [each for each in manager.ttflist if shipped & set(Path(each.fname).parents)]
    )
    assert picture("成功率") != picture("显存卡")  # as boxes, they would be the same

    said = catalogue.PO.read_text("utf-8")
    glyphs = font_manager.get_font(font.path()).get_charmap()
    assert {letter for letter in re.findall("[\u2e80-\uffef]", said) if ord(letter) not in glyphs} == set()


def test_an_english_report_loads_neither_the_chinese_font_nor_bokehs_python(tmp_path):
    script = f"""
import sys
from pathlib import Path
from benchmarks.histories import named, store
from soak.report.write import write_report
sys.modules["bokeh"] = sys.modules["pylopdf_fonts_zh_cn"] = None
write_report(store(named(hours=0.1, instances=2), Path({str(tmp_path)!r})), "en")
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
    assert "data:font/woff" not in (tmp_path / "report.html").read_text("utf-8")


def test_an_english_page_brings_the_font_for_a_servers_chinese():
    assert "data:font/woff" in render("templates/base.html", Words(), title="显存不足", simulated=False)


def test_charts_share_the_axis_and_mark_onsets_and_gaps():
    spans = [{"start": 0, "end": 3000}, {"start": 4000, "end": 7200}]
    timeline = Timeline(subject(finding(onset_s=5000.0), run=history(["ok", "ok"], instances=2, spans=spans)))
    with drawn(timeline, timeline.success) as canvas:
        assert len(canvas.axes) == 2
        for axes in canvas.axes:
            assert axes.get_xlim() == (0, 7200)
            marks = [{x for path in each.get_paths() for x, _ in path.vertices} for each in axes.collections]
            assert {5000} in marks
            assert {3000, 4000} in marks


def test_no_legend_lies_over_data_or_leaves_the_picture():
    lines = [Line(f"_a rather long name, number {n}", pd.Series([n, 1.0]), n) for n in range(8)]
    with drawing.drawn(Figure([Chart("title", lines)], Axis(0, 1), ""), Words(), simulated=False) as canvas:
        (axes,) = canvas.axes
        legend = axes.get_legend()
        box = legend.get_window_extent()
        assert len(legend.texts) == 8
        assert box.y0 >= axes.bbox.y1
        assert box.x1 <= canvas.bbox.x1


def test_time_when_soak_was_down_is_a_hole_and_not_a_slow_window():
    run = history(["ok"], spans=[{"start": 0, "end": 10}, {"start": 20, "end": 30}])
    amounts, times = np.array([30.0, 50.0]), np.array([5.0, 25.0])
    (rate,) = series.per_second(run, amounts, times, {"all": slice(None)}, [np.linspace(0, 30, 4)])
    np.testing.assert_equal(rate["all"].to_numpy(), [3, np.nan, 5])


def test_a_long_series_keeps_its_peak_at_every_level_down_to_a_minute():
    samples = pd.DataFrame({"time": np.arange(0, 48 * 3600, 10.0), "host": "n1", "mb": 1.0, "unknown": np.nan})
    samples.loc[12_345, "mb"] = 9
    levels = series.sampled(samples, ["host"], "mb", "max", 48 * 3600)
    assert [(len(level), level["n1"].max()) for level in levels] == [(180, 9), (720, 9), (2880, 9)]
    assert levels[-1]["n1"].idxmax() == pytest.approx(123_450, abs=30)
    assert series.sampled(samples, ["host"], "unknown", "max", 48 * 3600) == []


def test_a_charts_p95_is_the_reports_p95():
    seconds = np.random.default_rng(1).lognormal(size=37)
    (level,) = series.quantiles(seconds, np.zeros(37), 0.95, {"all": slice(None)}, [np.array([0, 1.0])])
    assert level["all"].item() == pytest.approx(latency_quantile(pd.Series(seconds), 0.95))


def test_rounding_for_the_browser_hides_neither_one_failure_nor_a_small_value():
    figure = Figure(
        [Chart("", [Line("", pd.Series(values)) for values in ([100, 99.99], [0.00123, 0])])], Axis(0, 1), ""
    )
    lines = charts.for_browser(figure, figure.charts[0])["lines"]
    assert [line["levels"][0]["y"] for line in lines] == [[100, 99.99], [0.00123, 0]]


def test_of_many_instances_the_odd_one_gets_a_colour():
    samples = [{"time": t, "target": url(n), "rss_mb": 9000 if n == 17 else 1000} for n in range(40) for t in (0, 3000)]
    timeline = Timeline(subject(run=history(instances=40, processes=samples)))
    with drawn(timeline, list(timeline.processes())) as canvas:
        assert [text.get_text().strip("\u200b") for text in canvas.axes[0].get_legend().texts] == [
            ":8017",
            "range of 39 others",
        ]


def test_a_fleet_of_240_keeps_its_worst_instance_in_sight():
    requests = [
        {"start": 0.0, "duration_s": 60.0, "target": url(n), "outcome": "timeout" if n == 233 else "ok"}
        for n in range(240)
    ]
    placements = [{"target": url(n), "host": "n1", "card": n % 40} for n in range(240)]
    run = subject(run=history(requests=requests, placements=placements))
    with drawn(timeline := Timeline(run), timeline.success) as canvas:
        (axes,) = canvas.axes[1:]
        labels = {text.get_text(): text.get_window_extent() for text in axes.texts if text.get_text().startswith(":")}
    assert ":8233" in labels
    assert not any(a.overlaps(b) for a, b in itertools.combinations(labels.values(), 2))
    assert np.flatnonzero(axes.images[0].get_array()[:, 0] == 0).tolist() == [33 * 6 + 5]  # among its card's rows

    table = tables.instances(run)
    assert (len(table.rows), table.omitted, table.rows[-1][0]) == (64, 176, "127.0.0.1:8233")


def test_a_cards_fault_is_charted_as_the_share_of_its_bad_samples():
    samples = [
        {"time": time, "host": "n1", "card": card, "chip": 0, "health": "Alarm" if card and time > 1800 else "OK"}
        for time in range(5, 3600, 10)
        for card in (0, 1)
    ]
    charted = Timeline(subject(run=history(instances=2, devices=samples))).cards
    (chart,) = [each for each in charted if each.id == "card_unwell"]
    well, unwell = (list(line.values.dropna()) for line in chart.lines)
    assert (set(well), unwell[0], unwell[-1]) == ({0}, 0, 100)
    sound = Timeline(subject(run=history(instances=2, devices=samples[::2]))).cards
    assert "card_unwell" not in [each.id for each in sound]
