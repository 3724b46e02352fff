import json
import re
from dataclasses import dataclass
from urllib.parse import parse_qs

import pytest
from pages import data_of, texts

from memgym_envs import compare, replay
from memgym_envs.memory_spaces.strategies.base import Passive
from memgym_envs.memory_spaces.strategies.trimming import Mask
from memgym_envs.viewer.page import write_report
from memgym_envs.wrappers import read_trajectories

# The height of the letters on the screen, and how far any text sticks out of its chart.
MEASURE = """() => [...document.querySelectorAll('#run-page svg text')].map((text) => {
  const [own, chart] = [text, text.ownerSVGElement].map((each) => each.getBoundingClientRect());
  const size = parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a;
  return [size, Math.max(chart.left - own.left, own.right - chart.right)];
})"""
IS_DRAWN = """() => [...document.querySelectorAll('#run-page svg')].every(
  (each) => Math.abs(each.viewBox.baseVal.width - each.clientWidth) <= 1)"""


@pytest.fixture(scope="module")
def report(run):
    return write_report(run)


def target(link, report):
    """The episode and the step that a link names."""
    address = {key: value for key, [value] in parse_qs(link.get_attribute("href")[1:]).items()}
    episodes = {each["id"]: each for each in data_of(report)[0]["episodes"]}
    return episodes[address["episode"]], address.get("step")


def cell(place, strategy, heading):
    """Of the first table there."""
    table = place.locator("table").first
    row = texts(table, "td:first-child").index(strategy) + 1
    return table.locator("tr").nth(row).locator("td").nth(texts(table, "th").index(heading))


def sides(page):
    return page.locator("#view .columns > div").all()


def assert_the_verdicts_are_in_view(page):
    table = page.locator("table").first
    verdict, room = table.locator("th", has_text="established"), table.locator("..").bounding_box()
    assert (
        verdict.bounding_box()["x"] + verdict.bounding_box()["width"] <= room["x"] + room["width"]
    )
    name = next(each for each in texts(table, "td:first-child") if each != "none")
    under = cell(page, name, "gain").evaluate("each => getComputedStyle(each, '::after').content")
    assert under == f'"{cell(page, name, "95% interval").text_content()}"' and " to " in under


def test_it_opens_with_the_answer_and_ranks_and_explains_its_rows(run, report, show):
    page, results = show(report), json.loads((run / "results.json").read_text())
    assert texts(page, ".answer p") == results["answer"].splitlines()
    assert page.locator(".answer").bounding_box()["y"] < 100
    table = page.locator("section", has_text="budget=900").last
    scores = [float(each) for each in texts(table, "td:nth-child(2)")]
    assert scores == sorted(scores, reverse=True) and scores[0] > scores[-1]
    terms = texts(page, "dt")
    assert len(terms) == len(set(terms))
    assert set(terms) >= {"none", "full", "gain", "95% interval", "P(SAFE)", "write failure"}
    titles = " ".join(texts(page, "figure h3"))
    for title in ("Gain over none", "against tokens", "against budget", "write, read and use"):
        assert title in titles
    assert "NaN" not in page.inner_html("#run-page")


def test_the_gains_are_drawn_where_the_results_put_them(run, report, show):
    page, results = show(report), json.loads((run / "results.json").read_text())
    page.wait_for_function(IS_DRAWN)
    chart = page.locator("figure", has_text="Gain over none").first
    ticks = {
        each.text_content(): float(each.get_attribute("x"))
        for each in chart.locator("svg > text").all()
    }
    for row in (r for r in results["rows"] if r["budget"] == 900 and r["strategy"] != "none"):
        line = chart.locator(f"a[aria-label={row['strategy']}]")
        places = [line.locator("line").get_attribute(end) for end in ("x1", "x2")]
        places.append(line.locator("circle").get_attribute("cx"))
        drawn = [(float(x) - ticks["0"]) / (ticks["1"] - ticks["0"]) for x in places]
        assert drawn == pytest.approx([*row["gain_ci"], row["gain"]])


def test_every_row_point_and_bar_leads_to_its_episode(run, report, show):
    page = show(report)
    page.wait_for_function(IS_DRAWN)
    assert not page.locator("#run-page svg g :is(.point, .share)").count()  # each is in a link
    assert set(texts(page, "#run-page td:first-child:not(:has(a))")) <= {
        *("none again", "stuck", "oscillating", "tokens per step"),
        *("redundant writes", "refused writes"),
    }
    section = page.locator("section", has_text="budget=1400").last
    for link in section.locator("td:first-child a").all():
        episode, _ = target(link, report)
        assert episode["name"] == link.text_content() and episode["budget"] in (1400, None)
    bars = page.locator("a:has(.share)").all()
    assert bars
    for bar in bars:
        name, kind = re.match(r"(.*), (\w+) failure", bar.get_attribute("aria-label")).groups()
        episode, step = target(bar, report)
        misses = [each["step"] for each in episode["misses"] if each["cause"] == f"{kind}_failure"]
        assert (episode["name"], int(step)) == (name, misses[0])
    bars[-1].click()
    page.wait_for_selector("#episode-page")
    assert page.input_value("#step") == step
    page.go_back()
    page.wait_for_selector(".answer")


def test_a_score_a_gain_and_a_p_safe_lead_to_their_steps(run, report, show):
    page = show(report)
    section = page.locator("section", has_text="budget=1400").last
    [none] = read_trajectories(run / "episodes/Test-Echo-v0/none-1400")
    events = [event for step in none.steps for event in step["info"]["condensations"]]
    least = min(events, key=lambda event: event["p_safe"])
    for name, heading, step in (
        ("none", "P(SAFE)", least["step"]),
        ("none", "score", len(none.steps)),
        ("notes", "score", len(none.steps)),
    ):
        episode, found = target(cell(section, name, heading).locator("a"), report)
        assert (episode["name"], episode["budget"], int(found)) == (name, 1400, step)
    for name, heading in (("full", "P(SAFE)"), ("none", "gain"), ("none again", "score")):
        assert not cell(section, name, heading).locator("a").count()
    cell(section, "notes", "gain").locator("a").click()
    page.wait_for_selector("[data-view=beside]")
    assert texts(page, "#view h3") == ["notes at 1400, score 1.00", "none at 1400, score 0.00"]
    assert page.input_value("#step") == str(len(none.steps))
    code, (ours, theirs) = none.at(0).facts[0].evidence[0], sides(page)
    assert code in texts(ours, "pre mark") and texts(theirs, "[data-fate=missed] mark") == [code]
    page.keyboard.press("k")  # the loss is the other episode's
    assert page.input_value("#step") == str(events[0]["step"])


def test_a_score_in_the_table_of_all_budgets_leads_to_its_own_budget(report, show):
    page = show(report)
    for budget, score in ((900, 0), (1400, 1)):
        link = cell(page, "notes", f"Echo at budget {budget:,}").locator("a")
        episode, step = target(link, report)
        assert (episode["name"], episode["budget"], episode["score"]) == ("notes", budget, score)
        assert step == "15"


def test_a_second_run_has_links_if_it_was_recorded_and_a_tie_has_none(tmp_path, show):
    options = {"budget": 900}
    compare("Test/Echo-v0", ["window"], 2, tmp_path, options, record=True, scorer="lite")
    page = show(report := write_report(tmp_path, tasks=1))
    for heading in ("strategy", "score", "P(SAFE)"):
        episode, _ = target(cell(page, "none again", heading).locator("a"), report)
        assert episode["name"] == "none again"
    for name in ("window", "none again"):
        assert cell(page, name, "gain").inner_html() == "+0.00"


class Mine(Passive):
    """Keeps <b>nothing</b>,
    and | says *so*.

    This paragraph is left out.
    """


@dataclass
class Undocumented(Mine):
    password: str = "hunter2"


def test_strategies_are_explained_by_their_docstrings_which_stay_text(tmp_path, show):
    given = {"score": Mine, "quiet": Undocumented(), "two": "mask+bm25", "files": "files"}
    compare("Test/Echo-v0", given, 1, tmp_path, {"budget": 1200}, noise=False, scorer="lite")
    page = show(write_report(tmp_path))
    terms = list(zip(texts(page, "dt"), texts(page, "dd"), strict=True))
    mine, usual = (meaning for term, meaning in terms if term == "score")
    assert mine == "Keeps <b>nothing</b>, and | says *so*." and "reward" in usual
    meanings = dict(terms)
    assert meanings["two"].startswith(f"{Mask.__doc__} Then: ") and "BM25" in meanings["two"]
    assert "quiet" not in meanings and {"files", "reasoner", "scorer"} <= meanings.keys()
    written = (tmp_path / "results.md").read_text()
    assert re.findall(r"(?m)^- \*\*(.*?)\*\*: ", written) == [term for term, _ in terms]
    assert r"Keeps \<b\>nothing\</b\>, and \| says \*so\*." in written


def test_chart_text_keeps_its_size_on_a_phone_and_after_a_resize(tmp_path, show):
    strategies = {"a strategy whose name is <b>far</b> too long for any chart": "notes"}
    compare("Test/Echo-v0", strategies, 2, tmp_path, {"budget": 1200}, sample=1, scorer="lite")
    page = show(write_report(tmp_path), phone=True)
    for width in (390, 1366, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(IS_DRAWN)
        sizes, overhangs = zip(*page.evaluate(MEASURE), strict=True)
        assert min(sizes) >= 11 and max(sizes) < 13 and max(overhangs) < 1
        assert page.evaluate("document.documentElement.scrollWidth") == width
    assert_the_verdicts_are_in_view(page)
    assert not page.locator("#run-page b").count()


def test_each_loss_that_a_replay_lists_opens_at_its_step(logs, tmp_path, show):
    episodes = json.loads(next(logs.glob("tau*")).read_text())[:4]
    (log := tmp_path / "log.json").write_text(json.dumps(episodes * 2))
    replay(log, ["none", "summary"], 2500, tmp_path / "out", sample=1, scorer="lite", workers=1)
    page = show(report := write_report(tmp_path / "out"), phone=True)
    assert_the_verdicts_are_in_view(page)
    assert {"summary", "scorer", "budget"} <= set(texts(page, "dt"))
    assert "points" in texts(page, ".answer p")[0]
    titles = ["Gain over none, with its 95% interval", "Percentage in sight against tokens"]
    assert texts(page, "figure h3") == titles
    listing = page.locator("section", has_text="out of sight when it was used").last
    links = listing.locator("a").all()
    assert len(links) == 12
    for link in links:
        episode, _ = target(link, report)
        assert link.text_content().startswith(f"{episode['name']}, log.json #{episode['number']} ")
    value = re.search("'(.*)' of step", links[-1].text_content())[1]
    links[-1].click()
    page.wait_for_selector("#episode-page")
    assert value in texts(page, "#view mark")
    page.go_back()
    cell(page, "summary", "gain").locator("a").click()
    page.wait_for_selector("[data-view=beside]")
    ours, theirs = (texts(each, "[data-fate=missed]") for each in sides(page))
    assert ours != theirs
    groups = [each.get_attribute("label") for each in page.locator("#episode optgroup").all()]
    assert len(groups) == len(set(groups)) > 1
