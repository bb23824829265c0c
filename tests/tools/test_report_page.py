import os
import shutil

import numpy as np
import pytest

from featherlite.commands import inspect
from featherlite.interpreter.runtime import Runtime
from featherlite.schema import Model, Signature, write_model
from featherlite.tools.fuzzing.sketch import Sketch
from support.calling_models import VECTOR, composite_in_a_loop, product_or_softmax
from support.small_models import DEMO, STAR, Net, chain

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


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a model's report. The page must raise no error, and ask for no other file."""
    faults, path = [], tmp_path / "report.html"
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.url.startswith(path.as_uri()) or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_report(model, *inputs, backend="reference", width=1280):
        inspect(model, *inputs, html=path, backend=backend)
        tab.set_viewport_size({"width": width, "height": 720})
        tab.goto(path.as_uri())
        return tab

    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


def column(page, name):
    return page.locator(f"td.{name}").all_inner_texts()


def ops(page):
    return page.locator("td.op > span").all_inner_texts()


def chosen(page):
    return page.inner_text("tr.chosen .node")


def details(page):
    return page.inner_text("#details")


def fused_cells(page):
    return {node: time for node, time in zip(column(page, "node"), column(page, "time"), strict=True) if "→" in time}


def can_be_seen(page, selector):
    """Whether it lies inside the window, and nothing covers it."""
    return page.locator(selector).first.evaluate("""element => {
        const {left, right, top, bottom} = element.getBoundingClientRect();
        const corners = [[left + 2, top + 2], [right - 2, bottom - 2]];
        return corners.every((corner) => element.contains(document.elementFromPoint(...corner)));
    }""")


def test_the_page_shows_nodes_times_the_arena_and_details(show):
    page = show(DEMO, STAR)
    assert page.inner_text("h1") == "shapes.tflite"
    assert [column(page, name)[1] for name in ("node", "op", "layer", "output")] == [
        *("0", "CONV_2D", "conv1", "int8[1, 16, 16, 16]")
    ]
    assert column(page, "time")[1].endswith("s")
    assert (page.locator("#arena .block").count(), page.is_visible("#random")) == (6, False)
    page.locator("#arena .block").nth(2).click()
    assert page.inner_text("#details h2") == "Node 2: CONV_2D"
    page.get_by_role("button", name="to 3 CONV_2D").click()
    page.press("#scroller", "ArrowDown")
    assert page.inner_text("tr.chosen .op") == "MEAN"


def test_the_peak_is_named_with_its_tensors_and_each_arena_with_its_back_end(show, backend):
    net = Net()
    skip = net.op("SIN", [net.input("x", (1, 256))], net.tensor("skip", (1, 256)))
    wide = net.op("TILE", [skip, net.constant([4, 1], "int32")], net.tensor("wide", (4, 256)))
    wider = net.op("TILE", [wide, net.constant([2, 1], "int32")], net.tensor("wider", (8, 256)))
    page = show(net.build(net.op("ADD", [wider, skip], net.tensor("y", (8, 256)))), backend=backend)
    assert page.text_content("#peak p") == "Peak: 13.0 KiB at node 2 TILE with 3 tensors alive"
    assert page.locator("#peak li button").all_inner_texts() == ["wider", "wide", "skip"]
    assert page.locator("#peak .figure").all_inner_texts() == ["8.0 KiB", "4.0 KiB", "1.0 KiB"]
    assert page.get_attribute("#peak-marker", "x") == "2"
    assert page.locator("#bytes-axis span").all_inner_texts() == ["13.0 KiB", "6.5 KiB", "0 B"]
    assert "13.0 KiB on the reference back end" in page.inner_text("#arena-caption")
    assert f"on {backend}" in page.locator("#figures div", has_text="Arena").inner_text()
    assert ("fuses nodes" in page.inner_text("#arena-note")) == (backend != "reference")


def test_only_values_that_were_really_clamped_count_as_clipped(show):
    net, shape = Net(), (1, 4)
    x = net.input("x", shape)
    exact = net.op("QUANTIZE", [x], net.tensor("both_ends_exactly", shape, "int8", (1, 0)))
    outputs = [
        net.op("QUANTIZE", [x], net.tensor("no_negatives", shape, "int8", (1, -128))),
        net.op("ADD", [exact, exact], net.tensor("doubled", shape, "int8", (1, 0))),
        net.op("ADD", [exact, exact], net.tensor("relu", shape, "int8", (0.5, -128)), fused_activation_function="RELU"),
        net.op("ADD", [exact, exact], net.tensor("range_as_relu6", shape, "int8", (6 / 255, -128))),
        net.op("LOGISTIC", [exact], net.tensor("bounded", shape, "int8", (1 / 256, -128))),
    ]
    page = show(net.build(*outputs), np.array([-128, -100, 10, 127]))
    assert column(page, "range")[:3] == ["-128 to 127", "-128 to 127", "0 to 127"]
    assert column(page, "clipped")[:7] == ["", "0.0%", "50.0% low", "75.0% both", "25.0% high", "0.0%", "0.0%"]
    page.select_option("#order", label="Most clipped first")
    assert "Clipped: 50.0% at the low end, 25.0% at the high end" in details(page)


def test_a_graph_of_300_ops_lines_up_and_follows_the_keyboard(show):
    page = show(chain(300))
    assert (page.locator("tbody tr").count(), page.locator("#edges path").count()) == (302, 401)
    row, dot = (page.locator(part).nth(300).bounding_box() for part in ("tbody tr", "#edges circle"))
    assert row["y"] + row["height"] / 2 == pytest.approx(dot["y"] + dot["height"] / 2, abs=1)
    assert "random data" in page.inner_text("#graph-section #random")

    page.press("#scroller", "End")
    page.keyboard.press("ArrowUp")
    assert (chosen(page), can_be_seen(page, "tr.chosen")) == ("299", True)
    page.get_by_role("button", name="Op", exact=True).press("Enter")
    assert (ops(page)[0], chosen(page), can_be_seen(page, "tr.chosen")) == ("ADD", "2", True)
    page.keyboard.press("Enter")
    assert (ops(page)[0], chosen(page), page.get_attribute("th.op", "aria-sort")) == ("SIN", "0", "descending")

    page.press("#scroller", "End")
    page.fill("#search", "t29")
    assert (page.inner_text("#count"), chosen(page), can_be_seen(page, "tr.chosen")) == ("12 found", "291", True)
    for key in ("ArrowDown", "Enter", "ArrowDown"):
        page.keyboard.press(key)
    assert chosen(page) == "294"
    for key in ("Home", "Enter"):
        page.keyboard.press(key)
    assert (chosen(page), page.evaluate("document.activeElement.id")) == ("291", "details")


def test_a_phone_keeps_the_time_in_view_and_a_tap_opens_the_details(show):
    page = show(chain(30, names="a_model/a_rather_long_name_for_a_layer_number_{}/Sin"), width=390)
    page.locator("tbody tr").nth(20).click()
    assert page.inner_text("#details h2") == "Node 19: SIN"
    assert can_be_seen(page, "#details h3") and can_be_seen(page, "tr.chosen .time")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    row, dot = (page.locator(part).nth(20).bounding_box() for part in ("tbody tr", "#edges circle"))
    assert row["y"] + row["height"] / 2 == pytest.approx(dot["y"] + dot["height"] / 2, abs=1)
    page.click("#close")
    assert not page.is_visible("#details")


def test_the_view_is_in_the_address_and_survives_leaving_and_reloading(show):
    def view():
        controls = [page.input_value(control) for control in ("#subgraph", "#search", "#order")]
        return controls, column(page, "node"), chosen(page)

    page = show(composite_in_a_loop())
    start = view()
    page.select_option("#subgraph", index=2)
    page.go_back()
    page.wait_for_function("() => view.graph.index === 0")
    assert view() == start
    page.fill("#search", "s")
    page.select_option("#order", "op")
    page.locator("tbody tr", has_text="STABLEHLO_COMPOSITE").locator(".node").click()
    before, address = view(), page.url
    assert address.endswith("#subgraph=2&find=s&sort=op&node=1")
    page.goto("about:blank")
    page.go_back()
    assert view() == before
    page.reload()
    assert view() == before
    page.goto(address.split("#")[0] + "#subgraph=99&sort=constructor&node=x")
    page.wait_for_function("() => view.order === 'run'")
    assert view() == start


def test_search_finds_constants_signatures_missing_kernels_and_other_subgraphs(show):
    net, other = Net(), Net()
    weights = net.tensor("dense/kernel", (1,), data=np.ones(4, np.uint8))
    negated = net.op("NEG", [net.tensor("folded", (1,), data=np.ones(4, np.uint8))], net.tensor("n", (1,)))
    y = net.op(
        "MUL", [net.op("ADD", [net.input("x", (1,)), weights], net.tensor("s", (1,))), negated], net.tensor("y", (1,))
    )
    z = other.op(
        "Mystery", [other.op("COS", [other.input("a", (1,))], other.tensor("b", (1,)))], other.tensor("z", (1,))
    )
    page = show(write_model(Model((net.subgraph(y), other.subgraph(z)), (Signature("main", 0, {}, {"Logits": y}),))))
    wanted = {"dense/kernel": ["ADD"], "folded": ["NEG"], "logits": ["MUL", "output"], "cos": ["COS"], "absent": []}
    for query, found in (wanted | {"no kernel": ["Mystery"]}).items():
        page.fill("#search", query)
        assert ops(page) == found
    assert chosen(page) == "1:1"
    assert "subclass featherlite.Kernel" in details(page)


def test_long_names_are_cut_to_the_layer_and_unset_options_are_left_out(show):
    net = Net()
    x = net.input("x", (1, 2), "int8", (1, 0))
    names = [";".join([f"Net/block_{k}/project/batch_norm/FusedBatchNormV3"] * 16) for k in range(2)]
    for name in [*names, "torchvision.models.Net/torch.nn.modules.linear.Linear_head;"]:
        inputs = [x, net.constant(np.eye(2), "int8", (1, 0)), net.constant([0, 0], "int32", (1, 0))]
        x = net.op(
            "FULLY_CONNECTED", inputs, net.tensor(name, (1, 2), "int8", (1, 0)), fused_activation_function="RELU"
        )
    page = show(net.build(x))
    assert column(page, "layer")[1:4] == ["block_0/project", "block_1/project", "head"]
    assert page.locator("#details dl > *").all_inner_texts() == ["fused_activation_function", "RELU"]
    assert "block_0/project" in details(page) and names[0] not in details(page)
    page.click("#details summary")
    assert names[0] in details(page)


def test_a_fused_node_leads_to_the_one_that_does_its_work(show, backend):
    net, shape = Net(), (1, 16)
    x = net.op("FULLY_CONNECTED", [net.input("x", shape), net.constant(np.eye(16)), -1], net.tensor("product", shape))
    x = net.op("RELU", [x], net.tensor("epilogue", shape))
    x = net.op("FULLY_CONNECTED", [x, net.constant(np.eye(16)), -1], net.tensor("second", shape))
    negated = net.op("NEG", [net.input("other", shape)], net.tensor("negated", shape))
    page = show(net.build(x, net.op("ABS", [negated], net.tensor("y", shape))), backend=backend)
    fused = fused_cells(page)
    assert fused == ({} if backend == "reference" else {"1": "fused → 0", "3": "fused → 4"})
    if fused:
        page.press("#scroller", "ArrowDown")
        page.get_by_role("button", name="node 0 FULLY_CONNECTED").last.click()
        assert (chosen(page), "1 RELU" in details(page)) == ("0", True)


def test_a_search_names_the_subgraph_of_a_fused_nodes_host(show):
    main, called = Sketch(), Sketch()
    y = main.op("STABLEHLO_COMPOSITE", VECTOR, name="mine", decomposition_subgraph_index=1)
    relu = called.op("RELU", called.op("FULLY_CONNECTED", VECTOR, np.eye(4, dtype=np.float32), None))
    page = show(write_model(Model((main.graph(y), called.graph(relu)))), backend="native")
    page.select_option("#subgraph", index=1)
    assert fused_cells(page) == {"1": "fused → 0"}
    page.fill("#search", "relu")
    assert fused_cells(page) == {"1:1": "fused → 1:0"}


def test_the_products_of_attention_lead_to_its_softmax(show, backend):
    net, shape, square = Net(), (1, 2, 16, 32), (1, 2, 16, 16)
    queries, keys, values = (net.input(name, shape) for name in "qkv")
    scores = net.op("BATCH_MATMUL", [queries, keys], net.tensor("scores", square), adj_y=True)
    scaled = net.op("MUL", [scores, net.constant([0.25])], net.tensor("scaled", square))
    shares = net.op("SOFTMAX", [scaled], net.tensor("shares", square), beta=1.0)
    mixed = net.op("BATCH_MATMUL", [shares, values], net.tensor("mixed", shape))
    alone = net.op("SOFTMAX", [net.input("logits", (1, 64))], net.tensor("alone", (1, 64)), beta=1.0)
    page = show(net.build(mixed, alone), backend=backend)
    hosts = {"0": "fused → 2", "1": "fused → 2", "3": "fused → 2"}
    assert fused_cells(page) == ({} if backend == "reference" else hosts)


def test_names_stay_text_even_in_a_model_that_cannot_run(show):
    name, net = "</script><img src=x onerror=console.log(1)>$data<!--", Net()
    page = show(net.build(net.op(name, [net.input(name, (1,))], net.tensor(name, (1,)))))
    assert (ops(page)[1], column(page, "backend")[1]) == (name, "no kernel")
    assert name in page.inner_text("#alerts")
    assert page.locator("img").count() == 0


def test_a_loop_leads_to_its_body_which_has_times_back_ends_turns_and_ranges(show, backend):
    page = show(composite_in_a_loop(), backend=backend)
    assert page.locator("#figures b").all_inner_texts()[1:3] == ["6", "48"]  # ops, and 3 turns of 16 multiply-adds
    assert (column(page, "backend")[1], column(page, "output")[1]) == (backend, "float32[1, 4]")  # not its counter
    counter = page.locator(".tensor", has_text="int32[1]").first
    assert (counter.locator("p").last.inner_text(), counter.locator("svg").count()) == ("3", 0)  # one value, no range
    assert all(text in details(page) for text in ("with what it calls", "Condition · 4 turns", "Body · 3 turns"))
    page.get_by_role("button", name="body \N{MULTIPLICATION SIGN}3").click()
    assert "Ran 3 turns" in page.inner_text("#callers")
    assert (ops(page)[2], column(page, "range")[2]) == ("ADD", "1 to 3")
    assert all(column(page, "time")[2:4])
    page.press("#scroller", "ArrowDown")
    page.get_by_role("button", name="Subgraph 3").click()
    assert (ops(page)[1], column(page, "backend")[1]) == ("FULLY_CONNECTED", backend)
    assert column(page, "time")[1].endswith("s") and "48 multiply-adds" in details(page)
    page.click("#callers button")
    assert page.inner_text("#details h2") == "Node 1: STABLEHLO_COMPOSITE"


def test_the_chart_counts_each_op_as_itself_and_a_branch_not_taken_has_no_time(show, monkeypatch):
    monkeypatch.setattr(Runtime, "profile", lambda runtime, graph: {((0, 0),): 0.001, ((0, 0), (1, 0)): 0.004})
    page = show(product_or_softmax(), {"choice": np.array([True])}, np.ones((1, 4)))
    chart = [text.split()[0] for text in page.locator("#by-op > span").all_inner_texts()]
    assert chart == ["FULLY_CONNECTED", "4", "IF", "1"]
    assert page.locator("#figures b").first.inner_text() == column(page, "time")[2] == "5 ms"
    page.select_option("#subgraph", index=2)
    assert (ops(page)[1], column(page, "backend")[1], column(page, "time")[1]) == ("SOFTMAX", "", "")
    assert "Did not run" in page.inner_text("#callers")
