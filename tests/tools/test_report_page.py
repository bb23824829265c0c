import os
import shutil

import numpy as np
import pytest

from featherlite.commands import inspect
from featherlite.interpreter.runtime import Runtime
from support.calling_models import composite_in_a_loop, product_or_softmax
from support.small_models import DEMO, STAR, Net, chain, running_total

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    found = (shutil.which(name) for name in (os.environ.get("CHROMIUM", ""), "chromium", "google-chrome"))
    if (path := next(filter(None, found), None)) is None:
        pytest.skip("there is no chromium on PATH, or in $CHROMIUM")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*QUIET.split(), "--disable-sync"])
        yield browser.new_context(offline=True)
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a model's report. The page must raise no error, and ask for no other file."""
    page, faults, path = browser.new_page(), [], tmp_path / "report.html"
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def open_report(model, *inputs, backend="reference"):
        inspect(model, *inputs, html=path, backend=backend)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert faults == []


def cells(page, row):
    return page.locator("tbody tr").nth(row).locator("td").all_inner_texts()[1:]


def test_the_page_shows_nodes_times_the_arena_and_details(show):
    page = show(DEMO, STAR)
    assert page.locator("h1").inner_text() == "shapes.tflite"
    assert cells(page, 1)[:4] == ["0", "CONV_2D", "int8[1, 16, 16, 16]", "reference"]
    assert cells(page, 1)[4].endswith("s")
    assert page.locator("#arena rect").count() == 6
    page.locator("#arena rect").nth(2).click()
    assert page.locator("#details h2").inner_text() == "Node 2: CONV_2D"
    page.get_by_role("button", name="to 3 CONV_2D").click()
    page.locator("#scroller").press("ArrowDown")
    assert page.locator("tr.chosen .op").inner_text() == "MEAN"


def test_ranges_and_clipped_shares_are_those_of_the_run(show):
    net = Net()
    model = net.build(net.op("QUANTIZE", [net.input("x", (1, 4))], net.tensor("y", (1, 4), "int8", (0.5, -128))))
    page = show(model, np.array([-3, 0, 10, 900]))
    assert (cells(page, 0)[-2:], cells(page, 1)[-2:]) == (["-3 to 900", ""], ["0 to 128", "25.0%"])


def test_a_graph_of_300_ops_lines_up_and_can_be_searched(show):
    page = show(chain(300))
    assert (page.locator("tbody tr").count(), page.locator("#edges path").count()) == (302, 401)
    row, dot = (page.locator(part).nth(300).bounding_box() for part in ("tbody tr", "#edges circle"))
    assert row["y"] + row["height"] / 2 == pytest.approx(dot["y"] + dot["height"] / 2, abs=1)
    assert page.evaluate(
        "document.getElementById('scroller').scrollWidth <= document.getElementById('scroller').clientWidth"
    )
    page.fill("#search", "t299")
    assert (page.locator("#count").inner_text(), cells(page, 0)[:2]) == ("1 of 300 nodes", ["299", "ADD"])


def test_names_stay_text_even_in_a_model_that_cannot_run(show):
    name, net = "</script><img src=x onerror=console.log(1)>$data<!--", Net()
    page = show(net.build(net.op(name, [net.input(name, (1,))], net.tensor(name, (1,)))))
    assert cells(page, 1)[1:4] == [name, "float32[1]", "no kernel"]
    assert name in page.locator("#alerts").inner_text()
    assert page.locator("img").count() == 0


def test_a_caller_leads_to_its_body_whose_ops_have_times(show, backend):
    page = show(composite_in_a_loop(), backend=backend)
    assert "with what it calls" in page.locator("#details").inner_text()
    page.get_by_role("button", name="Subgraph 2").click()
    page.locator("tbody tr", has_text="STABLEHLO_COMPOSITE").click()
    page.get_by_role("button", name="Subgraph 3").click()
    assert cells(page, 1)[:4] == ["0", "FULLY_CONNECTED", "float32[1, 4]", backend]
    assert cells(page, 1)[4].endswith("s")


def test_the_chart_counts_each_op_as_itself_and_a_branch_not_taken_has_no_time(show, monkeypatch):
    monkeypatch.setattr(Runtime, "profile", lambda runtime, graph: {((0, 0),): 0.001, ((0, 0), (1, 0)): 0.004})
    page = show(product_or_softmax(), {"choice": np.array([True])}, np.ones((1, 4)))
    chart = [text.split()[0] for text in page.locator("#by-op > span").all_inner_texts()]
    assert chart == ["FULLY_CONNECTED", "4", "IF", "1"]
    assert page.locator("#figures dd").first.inner_text() == cells(page, 2)[4] == "5 ms"
    page.select_option("#subgraph", index=2)
    assert cells(page, 1)[1:5] == ["SOFTMAX", "float32[1, 4]", "", ""]


def test_each_subgraph_can_be_seen(show):
    page = show(running_total())
    page.select_option("#subgraph", index=1)
    assert page.locator("tbody .op").all_inner_texts() == ["ASSIGN_VARIABLE"]
