// Fills the page in, and answers clicks and keys.

const mainGraph = report.graphs[report.main];
let currentGraph, currentNode;

function showOverview() {
  const { overview } = report;
  const time = sum(mainGraph.nodes.map((node) => node.ms ?? 0));
  const figures = {
    "Time in ops": time && duration(time),
    Ops: sum(overview.ops.map((op) => op.count)),
    "Multiply-adds": amount(overview.multiply_adds),
    Weights: bytes(overview.weight_bytes),
    "Arena, with scratch": overview.arena_bytes != null && bytes(overview.arena_bytes),
    State: overview.stateful ? "stateful" : Object.keys(overview.state_inputs).length ? "in inputs" : "none",
  };
  document.title = `${report.title} · featherlite`;
  byId("title").textContent = report.title;
  byId("about").textContent = [overview.quantization, overview.metadata.description].filter(Boolean).join(" · ");
  for (const [name, value] of Object.entries(figures).filter(([, each]) => each)) {
    byId("figures").append(html("div", "", html("dt", "", name), html("dd", "", value)));
  }
  const alerts = [overview.problem && `Cannot run: ${overview.problem}`, ...report.warnings].filter(Boolean);
  byId("alerts").append(...alerts.map((text) => html("p", "", text)));
  byId("notes").append(...report.assumed.map((text) => html("p", "", `Assumed: ${text}`)));
}

function refresh() {
  showRows(currentGraph, byId("search").value.trim().toLowerCase(), byId("order").value);
}

function select(node) {
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  currentNode?.element.classList.remove("chosen"); // a search may have taken it off the page
  currentNode = node;
  const edges = currentGraph.edges.filter((edge) => edge.writer === node || edge.reader === node);
  const blocks = node.outputs.map((k) => currentGraph.tensors[k].block);
  for (const element of [node.element, ...edges.map((edge) => edge.element), ...blocks]) element?.classList.add("chosen");
  showDetails(currentGraph, node, goTo, showGraph);
}

function goTo(node, graph = currentGraph) {
  if (graph !== currentGraph) showGraph(graph);
  if (!graph.shown.includes(node)) {
    byId("search").value = "";
    refresh();
  }
  select(node);
  node.element.scrollIntoView({ block: "nearest" });
}

function showGraph(graph) {
  currentGraph = graph;
  byId("subgraph").selectedIndex = report.graphs.indexOf(graph);
  graph.gutter = drawEdges(graph);
  const slowest = most(graph.rows.map((node) => node.ms ?? 0));
  for (const node of graph.rows) node.element = Object.assign(nodeRow(node, slowest), { onclick: () => select(node) });
  refresh();
  byId("details").replaceChildren();
  if (graph.rows.length) select(graph.rows.find((node) => node.index != null) ?? graph.rows[0]);
}

report.graphs.forEach(connect);
byId("subgraph").append(...report.graphs.map((graph, k) => html("option", "", `Subgraph ${k} ${graph.name}`)));
byId("subgraph").hidden = report.graphs.length < 2;
byId("subgraph").onchange = (event) => showGraph(report.graphs[event.target.selectedIndex]);
byId("search").oninput = byId("order").onchange = refresh;
byId("scroller").onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const next = step && currentGraph.shown[currentGraph.shown.indexOf(currentNode) + step];
  if (!next) return;
  event.preventDefault();
  goTo(next);
};
showOverview();
drawTimeByOp(report.graphs);
drawArena(mainGraph, (node) => goTo(node, mainGraph));
showGraph(mainGraph);
