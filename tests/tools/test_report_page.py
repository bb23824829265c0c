import itertools
import os
import shutil

import numpy as np
import pytest

from featherlite.commands import inspect
from featherlite.delegates.native import instance
from featherlite.interpreter.runtime import Runtime
from featherlite.schema import Model, Signature, encode_flexbuffer, write_model
from featherlite.tools.page import content
from featherlite.tools.profiling import timing
from fuzzing import language as tiny
from fuzzing.protobuf import flex_options
from support.builder import GraphBuilder, constant, one_op, spec
from support.commands import DEMO, STAR, chain, cli
from support.language import START, ids, record_runs
from support.tiny_graphs import VECTOR, composite_in_a_loop, composites_in_a_row, product_or_softmax

pytestmark = pytest.mark.thorough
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

    def open_report(model, *inputs, backend="reference", width=1280, **settings):
        inspect(model, *inputs, html=path, backend=backend, **settings)
        tab.goto("about:blank")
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


def figure(page, name):
    return " ".join(
        page.locator("#figures div", has=page.get_by_text(name, exact=True)).locator("dd").inner_text().split()
    )


def op_shares(page):
    cells = page.locator("#by-op > span").all_inner_texts()
    return {name.split()[0]: share for name, share in zip(cells[::3], cells[2::3], strict=True)}


def row(page, node):
    return page.locator("tbody tr", has=page.locator(f"td.node:text-is('{node}')"))


def is_level_with_its_dot(page, node):
    box = row(page, node).bounding_box()
    centres = page.locator("#edges circle").evaluate_all(
        "dots => dots.map((dot) => dot.getBoundingClientRect()).map(({top, bottom}) => (top + bottom) / 2)"
    )
    return centres[column(page, "node").index(str(node))] == pytest.approx(box["y"] + box["height"] / 2, abs=1)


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
    net = GraphBuilder()
    skip = net.op("SIN", spec("float32", 1, 256, name="x"), out=spec("float32", 1, 256, name="skip"))
    wide = net.op("TILE", skip, np.int32([4, 1]), out=spec("float32", 4, 256, name="wide"))
    wider = net.op("TILE", wide, np.int32([2, 1]), out=spec("float32", 8, 256, name="wider"))
    page = show(net.to_bytes(net.op("ADD", wider, skip, out=spec("float32", 8, 256, name="y"))), backend=backend)
    assert page.text_content("#peak p") == "Peak: 13.0 KiB at node 2 TILE with 3 tensors alive"
    assert page.locator("#peak li button").all_inner_texts() == ["wider", "wide", "skip"]
    assert page.locator("#peak .figure").all_inner_texts() == ["8.0 KiB", "4.0 KiB", "1.0 KiB"]
    assert page.get_attribute("#peak-marker", "x") == "2"
    assert page.locator("#bytes-axis span").all_inner_texts() == ["13.0 KiB", "6.5 KiB", "0 B"]
    assert "13.0 KiB on the reference back end" in page.inner_text("#arena-caption")
    assert f"on {backend}" in page.locator("#figures div", has_text="Arena").inner_text()
    assert ("fuses nodes" in page.inner_text("#arena-note")) == (backend != "reference")


def test_only_values_that_were_really_clamped_count_as_clipped(show):
    net, shape = GraphBuilder(), (1, 4)
    x = net.add(spec("float32", *shape, name="x"))
    exact = net.op("QUANTIZE", x, out=spec("int8", *shape, scale=1, name="both_ends_exactly"))
    outputs = [
        net.op("QUANTIZE", x, out=spec("int8", *shape, scale=1, zero=-128, name="no_negatives")),
        net.op("ADD", exact, exact, out=spec("int8", *shape, scale=1, name="doubled")),
        net.op(
            "ADD",
            exact,
            exact,
            out=spec("int8", *shape, scale=0.5, zero=-128, name="relu"),
            fused_activation_function="RELU",
        ),
        net.op("ADD", exact, exact, out=spec("int8", *shape, scale=6 / 255, zero=-128, name="range_as_relu6")),
        net.op("LOGISTIC", exact, out=spec("int8", *shape, scale=1 / 256, zero=-128, name="bounded")),
    ]
    page = show(net.to_bytes(*outputs), np.array([-128, -100, 10, 127]))
    assert column(page, "range")[:3] == ["-128 to 127", "-128 to 127", "0 to 127"]
    assert column(page, "clipped")[:7] == ["", "0.0%", "50.0% low", "75.0% both", "25.0% high", "0.0%", "0.0%"]
    page.select_option("#order", label="Most clipped first")
    assert "Clipped: 50.0% at the low end, 25.0% at the high end" in details(page)


def test_a_graph_of_300_ops_lines_up_and_follows_the_keyboard(show):
    page = show(chain(300))
    assert "random data" in page.inner_text("#graph-section #random")

    page.press("#scroller", "End")
    page.keyboard.press("ArrowUp")
    assert (chosen(page), can_be_seen(page, "tr.chosen")) == ("299", True)
    assert is_level_with_its_dot(page, 299)
    assert page.locator("#edges path.chosen").count() == 3
    page.fill("#search", "t")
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
    row(page, 19).click()
    assert page.inner_text("#details h2") == "Node 19: SIN"
    assert can_be_seen(page, "#details h3") and can_be_seen(page, "tr.chosen .time")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert is_level_with_its_dot(page, 19)
    page.click("#close")
    assert not page.is_visible("#details")
    page = show(DEMO, STAR, width=390)
    page.click("#peak p button")
    assert page.is_visible("#details")
    page.go_back()
    page.wait_for_selector("#details", state="hidden", timeout=5000)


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
    net, other = GraphBuilder(), GraphBuilder()
    weights = net.add(spec("float32", 1, name="dense/kernel", data=np.ones(4, np.uint8)))
    negated = net.op(
        "NEG", spec("float32", 1, name="folded", data=np.ones(4, np.uint8)), out=spec("float32", 1, name="n")
    )
    y = net.op(
        "MUL",
        net.op("ADD", spec("float32", 1, name="x"), weights, out=spec("float32", 1, name="s")),
        negated,
        out=spec("float32", 1, name="y"),
    )
    z = other.op(
        "Mystery",
        other.op("COS", spec("float32", 1, name="a"), out=spec("float32", 1, name="b")),
        out=spec("float32", 1, name="z"),
    )
    page = show(write_model(Model((net.graph(y), other.graph(z)), (Signature("main", 0, {}, {"Logits": y}),))))
    wanted = {"dense/kernel": ["ADD"], "folded": ["NEG"], "logits": ["MUL", "output"], "cos": ["COS"], "absent": []}
    for query, found in (wanted | {"no kernel": ["Mystery"]}).items():
        page.fill("#search", query)
        assert ops(page) == found
    assert chosen(page) == "1:1"
    assert "subclass featherlite.Kernel" in details(page)


def test_long_names_are_cut_to_the_layer_and_unset_options_are_left_out(show):
    net = GraphBuilder()
    x = net.add(spec("int8", 1, 2, scale=1, name="x"))
    names = [";".join([f"Net/block_{k}/project/batch_norm/FusedBatchNormV3"] * 16) for k in range(2)]
    for name in [*names, "torchvision.models.Net/torch.nn.modules.linear.Linear_head;"]:
        inputs = [x, net.add(constant(np.int8(np.eye(2)), scale=1)), net.add(constant(np.int32([0, 0]), scale=1))]
        x = net.op(
            "FULLY_CONNECTED", *inputs, out=spec("int8", 1, 2, scale=1, name=name), fused_activation_function="RELU"
        )
    page = show(net.to_bytes(x))
    assert column(page, "layer")[1:4] == ["block_0/project", "block_1/project", "head"]
    assert page.locator("#details dl > *").all_inner_texts() == ["fused_activation_function", "RELU"]
    assert "block_0/project" in details(page) and names[0] not in details(page)
    page.click("#details summary")
    assert names[0] in details(page)


def test_a_fused_node_leads_to_the_one_that_does_its_work(show, backend):
    net, shape = GraphBuilder(), (1, 16)
    x = net.op(
        "FULLY_CONNECTED",
        spec("float32", *shape, name="x"),
        np.eye(16, dtype=np.float32),
        None,
        out=spec("float32", *shape, name="product"),
    )
    x = net.op("RELU", x, out=spec("float32", *shape, name="epilogue"))
    x = net.op("FULLY_CONNECTED", x, np.eye(16, dtype=np.float32), None, out=spec("float32", *shape, name="second"))
    negated = net.op("NEG", spec("float32", *shape, name="other"), out=spec("float32", *shape, name="negated"))
    page = show(net.to_bytes(x, net.op("ABS", negated, out=spec("float32", *shape, name="y"))), backend=backend)
    fused = fused_cells(page)
    assert fused == ({} if backend == "reference" else {"1": "fused → 0", "3": "fused → 4"})
    if fused:
        page.press("#scroller", "ArrowDown")
        page.get_by_role("button", name="node 0 FULLY_CONNECTED").last.click()
        assert (chosen(page), "1 RELU" in details(page)) == ("0", True)


def test_a_search_names_the_subgraph_of_a_fused_nodes_host(show):
    main, called = GraphBuilder(), GraphBuilder()
    y = main.op("STABLEHLO_COMPOSITE", VECTOR, name="mine", decomposition_subgraph_index=1)
    relu = called.op("RELU", called.op("FULLY_CONNECTED", VECTOR, np.eye(4, dtype=np.float32), None))
    page = show(write_model(Model((main.graph(y), called.graph(relu)))), backend="native")
    page.select_option("#subgraph", index=1)
    assert fused_cells(page) == {"1": "fused → 0"}
    page.fill("#search", "relu")
    assert fused_cells(page) == {"1:1": "fused → 1:0"}


def test_the_products_of_attention_lead_to_its_softmax(show, backend):
    net, shape, square = GraphBuilder(), (1, 2, 16, 32), (1, 2, 16, 16)
    queries, keys, values = (net.add(spec("float32", *shape, name=name)) for name in "qkv")
    scores = net.op("BATCH_MATMUL", queries, keys, out=spec("float32", *square, name="scores"), adj_y=True)
    scaled = net.op("MUL", scores, np.float32([0.25]), out=spec("float32", *square, name="scaled"))
    shares = net.op("SOFTMAX", scaled, out=spec("float32", *square, name="shares"), beta=1.0)
    mixed = net.op("BATCH_MATMUL", shares, values, out=spec("float32", *shape, name="mixed"))
    alone = net.op("SOFTMAX", spec("float32", 1, 64, name="logits"), out=spec("float32", 1, 64, name="alone"), beta=1.0)
    page = show(net.to_bytes(mixed, alone), backend=backend)
    hosts = {"0": "fused → 2", "1": "fused → 2", "3": "fused → 2"}
    assert fused_cells(page) == ({} if backend == "reference" else hosts)
    assert op_shares(page).keys() == {"attention", "SOFTMAX"}
    page.fill("#search", "attention")
    assert column(page, "node") == ["0", "1", "2", "3"]


def test_names_stay_text_even_in_a_model_that_cannot_run(show):
    name, net = "</script><img src=x onerror=console.log(1)>$data<!--", GraphBuilder()
    page = show(net.to_bytes(net.op(name, spec("float32", 1, name=name), out=spec("float32", 1, name=name))))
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
    assert op_shares(page) == {"FULLY_CONNECTED": "80.0%", "IF": "20.0%"}
    assert column(page, "time")[2] == "5 ms"
    page.select_option("#subgraph", index=2)
    assert (ops(page)[1], column(page, "backend")[1], column(page, "time")[1]) == ("SOFTMAX", "", "")
    assert "Did not run" in page.inner_text("#callers")


@pytest.fixture
def bundle(tmp_path):
    model = tiny.TinyLanguageModel(context_length=128, prefill_lengths=(16,)).model()
    (path := tmp_path / "tiny.litertlm").write_bytes(tiny.litertlm({"prefill_decode": write_model(model)}))
    return path


def test_a_language_models_shares_are_those_of_bench(show, bundle, backend, monkeypatch):
    real_profile = Runtime.profile

    def profile_by_work(runtime, graph):
        """In place of a clock: a node costs the bytes that it fills, and attention the keys that it may see."""
        [mask] = (tensor.array for tensor in graph.inputs if tensor.name == "mask")
        nodes = {path: graph.nodes[path[-1][1]] for path in real_profile(runtime, graph)}
        return {
            path: 1e-6
            * (1 + node.output.nbytes * node.output.has_memory + (node.op == "SOFTMAX") * 9 * np.sum(mask == 0))
            for path, node in nodes.items()
        }

    monkeypatch.setattr(Runtime, "profile", profile_by_work)
    words = cli("bench", bundle, "--runs", 3, "--warmups", 1, "--backend", backend).words
    benched = {line[0]: line[-1] for line in words[words.index(["decode:"]) :] if line and line[-1].endswith("%")}
    page = show(bundle, backend=backend)
    charted = {op: share for op, share in op_shares(page).items() if op != "others"}
    for op, share in charted.items():
        assert share == benched[op] or (share == "<0.1%" and benched[op] in ("0.0%", "0.1%"))
    assert {"attention", "FULLY_CONNECTED"} <= charted.keys() and not {"SOFTMAX", "BATCH_MATMUL"} & benched.keys()
    if backend == "native":  # it changes the cache in place
        assert float(benched["DYNAMIC_UPDATE_SLICE"].rstrip("%")) < 1
    assert figure(page, "Cache") == "8.0 KiB for 128 tokens"
    assert "Give inspect a prompt" in page.inner_text("#random")


def test_a_language_model_takes_a_prompt(show, bundle, monkeypatch):
    runs = record_runs(monkeypatch)
    page = show(bundle, "Hi", "there")
    prompt = [START, *ids("u:Hi there"), 2, *ids(">")]
    assert runs[-1] == (1, len(prompt) - 1, prompt[-1:])
    assert page.inner_text("#step") == f"in decode, at the end of a prompt of {len(prompt)} tokens"
    assert not page.is_visible("#random")
    page = show(bundle, "[5, 6, 7]", signature="prefill_16")
    assert (runs[-1], page.inner_text("#step").split()[1]) == ((16, 0, [5, 6, 7]), "prefill_16,")
    page = show(write_model(tiny.TinyLanguageModel(is_recurrent=True).model()), "[5, 6, 7]")
    assert column(page, "range")[:2] == ["2", "7"]  # the position and the token
    assert "of recurrent state" in figure(page, "Cache")
    with pytest.raises(ValueError, match="the model's context holds 128"):
        show(bundle, "long " * 30)


def test_blocked_signatures_are_named_at_the_top_with_the_terminals_advice(show, tmp_path):
    graphs = []
    for op in ("NEG", "FlexSaveV2", "Mystery"):
        net = GraphBuilder()
        graphs.append(net.graph(net.op(op, spec("float32", 1, name="x"), out=spec("float32", 1, name="y"))))
    signatures = tuple(Signature(key, k, {"x": 0}, {"y": 1}) for k, key in enumerate(("infer", "save", "guess")))
    (path := tmp_path / "m.tflite").write_bytes(write_model(Model(tuple(graphs), signatures)))
    page = show(path)
    for key, notice in zip(("save", "guess"), page.locator("#alerts .notice").all_inner_texts(), strict=True):
        advice = notice.removeprefix("Cannot run: ").partition("Go to")[0]
        assert f"signature {key!r}" in advice
        assert advice in " ".join(cli("run", path, "[1]", "--signature", key).err.split())
    page.get_by_role("button", name="Go to 0 FlexSaveV2").click()
    assert "never touches files" in details(page) and "subclass" not in details(page)
    assert show(path, signature="save").locator("#alerts .notice").count() == 2


def test_only_the_rows_in_view_are_drawn_and_scrolling_reaches_the_others(show):
    def most_drawn():
        return max(page.locator(part).count() for part in ("tbody tr", "#edges circle", "#edges path"))

    page = show(chain(600))
    assert most_drawn() < 100
    page.locator("#scroller").evaluate("scroller => scroller.scrollTop = 400 * 28")
    row(page, 405).click()
    assert (chosen(page), is_level_with_its_dot(page, 405), most_drawn() < 100) == ("405", True, True)
    page.fill("#search", "t")
    assert (page.inner_text("#count"), most_drawn() < 100) == ("602 found", True)
    assert page.locator("#scroller").evaluate("scroller => scroller.scrollHeight") == 603 * 28


def test_the_time_of_a_whole_run_stands_beside_the_sum_of_the_nodes(show, monkeypatch):
    monkeypatch.setattr(Runtime, "profile", lambda runtime, graph: {((0, 0),): 100e-6, ((0, 1),): 26e-6})
    monkeypatch.setattr(timing, "seconds_for", lambda call: 21e-6)
    page = show(chain(2))
    assert figure(page, "Time of a run") == "21 µs on reference"
    assert "add up to 126 µs. A whole run takes 21 µs" in page.inner_text("#by-op-note")


def test_the_timers_usual_cost_is_taken_out_and_not_its_least(show, monkeypatch):
    costs = itertools.chain([1e-3] * 4, [1e-6], itertools.repeat(1e-3))  # the launches themselves take no time
    monkeypatch.setattr(content, "_PROFILED_RUNS", 1)
    monkeypatch.setattr(instance, "seconds_for", lambda call: (call(), next(costs))[1])
    page = show(composite_in_a_loop(), backend="native")
    assert "add up to <0.1 µs" in page.inner_text("#by-op-note")


def test_a_clipped_input_ranks_first_and_a_model_without_clipping_says_so(show):
    page = show(DEMO, STAR, mean=[-300], std=[1])
    assert figure(page, "Worst clipping") == "100.0% of the input"
    page.select_option("#order", "clipped")
    assert (ops(page)[0], column(page, "clipped")[0]) == ("input", "100.0% high")

    net = GraphBuilder()
    model = net.to_bytes(
        net.op("DEQUANTIZE", spec("int8", 1, 4, scale=1, name="x"), out=spec("float32", 1, 4, name="y"))
    )
    page = show(model, np.array([[-500.0, -128, 128, 0], [900, 900, 900, 900]]))  # only the first frame is run
    assert column(page, "clipped")[0] == "25.0% low"

    page = show(chain(3))
    page.select_option("#order", "clipped")
    assert figure(page, "Worst clipping") == "none nothing is clipped"
    assert page.inner_text("#count") == "3 nodes, with no clipping"


def test_back_undoes_each_link_and_the_selection_outlasts_a_new_order(show):
    def go_back_to(heading):
        page.go_back()
        page.locator("#details h2", has_text=heading).wait_for(timeout=5000)

    page = show(DEMO, STAR)
    page.get_by_role("button", name="to 1 CONV_2D").click()
    page.fill("#search", "mean")
    page.get_by_role("button", name="from 3 CONV_2D").click()
    page.locator("#arena .block").nth(2).click()
    go_back_to("Node 3:")
    go_back_to("Node 4:")
    assert page.input_value("#search") == "mean"
    go_back_to("Node 0:")

    row(page, 5).click()
    page.select_option("#order", "output")
    assert (chosen(page), column(page, "node")[0]) == ("5", "0")
    page.get_by_role("button", name="Op", exact=True).click()
    assert chosen(page) == "5" and page.url.endswith("sort=op&node=5")


def test_every_reader_and_every_caller_is_a_link(show):
    net = GraphBuilder()
    x = net.op("NEG", spec("float32", 1, name="x"), out=spec("float32", 1, name="shared"))
    page = show(net.to_bytes(*(net.op("SIN", x, out=spec("float32", 1, name=f"y{k}")) for k in range(30))))
    page.get_by_text("and 18 more").click()
    page.get_by_role("button", name="to 30 SIN").click()
    assert chosen(page) == "30"

    page = show(composites_in_a_row(6))
    page.select_option("#subgraph", index=1)
    page.get_by_text("and 2 more").click()
    page.get_by_role("button", name="← 5 STABLEHLO_COMPOSITE").click()
    assert chosen(page) == "5"


@pytest.mark.parametrize(
    ("attributes", "shown"),
    [
        (encode_flexbuffer({"epsilon": np.float32(1e-5), "axes": [1, 2]}), ["axes", "[1, 2]", "epsilon", "1e-05"]),
        (b"junk", ["composite_attributes", "4 bytes in an unknown format"]),
    ],
    ids=["flexbuffer", "junk"],
)
def test_a_composites_options_are_decoded(show, attributes, shown):
    main, called = GraphBuilder(), GraphBuilder()
    options = {"name": "mine", "decomposition_subgraph_index": 1, "composite_attributes": attributes, "version": 2}
    y = main.op("STABLEHLO_COMPOSITE", VECTOR, **options)
    page = show(write_model(Model((main.graph(y), called.graph(called.op("NEG", VECTOR))))))
    assert page.locator("#details dl > *").all_inner_texts() == ["name", "mine", *shown, "version", "2"]


def test_a_flex_ops_attributes_are_decoded(show):
    options = flex_options("UnheardOf", padding="SAME")
    page = show(one_op("FlexUnheardOf", [np.ones(1, np.float32)], "float32", struct=options).to_bytes())
    assert page.locator("#details dl > *").all_inner_texts() == ["padding", "SAME"]


def test_an_arena_whose_shapes_depend_on_data_has_one_size(show):
    net = GraphBuilder()
    found = net.op("WHERE", spec("float32", 256, name="x"), out=spec("int64", 1, 1, name="found"))
    cast = net.op("CAST", found, out=spec("float32", 1, 1, name="cast"))
    model = net.to_bytes(net.op("SIN", cast, out=spec("float32", 1, 1, name="y")))
    page = show(model, np.ones(256))
    assert figure(page, "Arena") == "1.0 KiB on reference"
    assert page.inner_text("#arena-caption").startswith("1.0 KiB")
    assert any("from node 0 on" in note for note in inspect(model).assumed)
