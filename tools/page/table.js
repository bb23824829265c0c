// The table of nodes: its rows, and how they are searched and sorted.

const NOTABLE_CLIPPING = 0.01;
const ROWS_AT_A_TIME = 8; // scrolling draws the table again after this many

let table; // { nodes, query, graph, hasEdges, first, end }: all its nodes, and the stretch of them that is drawn

const backendOf = (node) => (node.isMissing ? "no kernel" : node.isFolded ? "constant" : (node.backend ?? ""));

// What each order goes by. Numbers start with the largest, and words with the first.
const SORT_KEYS = {
  run: (node) => -node.position,
  op: (node) => (node.index == null ? null : node.op),
  layer: (node) => node.layer,
  output: (node) => node.tensor && sizeOf(node.tensor),
  backend: (node) => backendOf(node) || null,
  time: (node) => node.ms,
  range: (node) => (node.tensor?.notFinite ? Number.MAX_VALUE : node.tensor?.min == null ? null : Math.max(-node.tensor.min, node.tensor.max)),
  clipped: (node) => node.mostClipped?.clipped,
};
const WORD_ORDERS = ["op", "layer", "backend"];
const collator = new Intl.Collator(undefined, { numeric: true });
const everyRow = [mainGraph, ...report.graphs.filter((graph) => graph !== mainGraph)].flatMap((graph) => graph.everyRow);
for (const [position, node] of everyRow.entries()) node.position = position;

function sorted(nodes, order, isReversed) {
  const key = SORT_KEYS[order];
  const compare = WORD_ORDERS.includes(order) ? collator.compare : (a, b) => b - a;
  const known = nodes.filter((node) => key(node) != null).sort((a, b) => compare(key(a), key(b)) * (isReversed ? -1 : 1));
  return [...known, ...nodes.filter((node) => key(node) == null)];
}

// A tensor is found at the node that writes it or, if none does, at those that read it.
function tensorFound(node, query) {
  const own = node.index == null ? [node.tensor] : [...node.outputs, ...node.inputs.filter((tensor) => !tensor.writer)];
  return own.find((tensor) => tensor.searchText.includes(query));
}

// A search covers every subgraph. The node whose number it is comes first.
function search(query) {
  const isNumbered = (node) => node.index != null && [node.id, `${node.graph.index}:${node.id}`].includes(query);
  const isFound = (node) => [node.op, node.partOf ?? "", backendOf(node), node.host ? "fused" : ""].some((text) => text.toLowerCase().includes(query)) || tensorFound(node, query);
  return [...everyRow.filter(isNumbered), ...everyRow.filter((node) => !isNumbered(node) && isFound(node))];
}

// Nodes of `homeGraph` go by their number alone.
function timeCell(node, homeGraph) {
  if (node.ms) return [html("span", "figure", duration(node.ms)), bar(kindOf(node), `${(40 * node.ms) / slowest}px`)];
  if (node.host) return [html("span", "faint", `fused → ${numberFrom(homeGraph, node.host)}`)];
  if (node.ms === 0) return [html("span", "faint", "no work")];
  return node.isMissing ? [html("span", "alarm narrow-only", "no kernel")] : [];
}

function clippedCell(tensor) {
  const end = !tensor?.clipped ? "" : !tensor.clippedHigh ? " low" : !tensor.clippedLow ? " high" : " both";
  return html("td", `clipped number ${tensor?.clipped >= NOTABLE_CLIPPING ? "alarm" : "faint"}`, tensor && percent(tensor.clipped) + end);
}

// The subgraph that matters most among those that a node calls: a loop's body, or the branch that was taken.
function bodyLink(node) {
  const call = node.calls.find((each) => each.role === "Body") ?? node.calls.find((each) => each.turns) ?? node.calls[0];
  if (!call) return null;
  const button = link(`${call.role?.toLowerCase() ?? "body"}${call.turns > 1 ? ` ×${call.turns}` : ""}`, call.graph.first);
  button.tabIndex = -1; // the details have the same link
  return button;
}

function nodeRow(node, query) {
  const { tensor } = node;
  const found = query && tensorFound(node, query);
  const layer = found && found !== tensor ? found.short : node.layer;
  const isElsewhere = query && node.graph !== mainGraph;
  const number = isElsewhere ? `${node.graph.index}:${node.index ?? ""}` : node.index;
  const row = html(
    "tr", "",
    html("td", "lanes"),
    html("td", "node number faint", number),
    html("td", "op", html("span", node.index == null ? "faint" : "name", node.op), bodyLink(node), node.partOf && html("i", "faint", node.partOf), html("small", "narrow-only", layer)),
    html("td", "layer", layer),
    html("td", "output", tensor && typeOf(tensor)),
    html("td", `backend ${node.isMissing ? "alarm" : "faint"}`, backendOf(node)),
    html("td", "time", ...timeCell(node, query ? mainGraph : node.graph)),
    tensor?.notFinite ? html("td", "range number alarm", "NaN or infinite") : html("td", "range number", rangeOf(tensor)),
    clippedCell(node.mostClipped),
  );
  for (const cell of [row.cells[3], row.cells[4]]) cell.title = cell.textContent;
  row.cells[2].title = node.op;
  return Object.assign(row, { nodes: [node], onclick: () => choose(node) });
}

// A language model has thousands of rows, so only those in view are drawn, with a margin for scrolling.
function drawRows() {
  const { nodes, query, graph, hasEdges } = table;
  const inView = Math.ceil(innerHeight / pixels("--row"));
  const top = Math.min(byId("scroller").scrollTop / pixels("--row"), nodes.length);
  const first = Math.max(0, Math.floor(top / ROWS_AT_A_TIME) - 2) * ROWS_AT_A_TIME;
  const end = Math.min(nodes.length, first + inView + 4 * ROWS_AT_A_TIME);
  if (first === table.first && end === table.end) return;
  Object.assign(table, { first, end });
  const body = byId("nodes").tBodies[0];
  body.style.cssText = `--rows-above: ${first}; --rows-below: ${nodes.length - end}`;
  body.replaceChildren(...nodes.slice(first, end).map((node, k) => Object.assign(nodeRow(node, query), { ariaRowIndex: first + k + 2 })));
  byId("edges").style.display = hasEdges ? "" : "none";
  document.querySelector("th.lanes").style.width = `${hasEdges ? drawEdges(graph, first, end) : 4}px`;
}

// Fills the table, and scrolls to its top. Edges only make sense beside a whole graph, in run order.
function showRows({ graph, find, order, isReversed }) {
  const query = find.trim().toLowerCase();
  const listed = query ? search(query) : graph.rows;
  const isInRunOrder = order === "run" && !isReversed;
  const nodes = isInRunOrder ? listed : sorted(listed, order, isReversed);
  table = { nodes, query, graph, hasEdges: isInRunOrder && !query };
  byId("scroller").scrollTop = 0;
  drawRows();
  byId("nodes").ariaRowCount = nodes.length + 1;
  byId("nodes").dataset.order = order;
  for (const heading of document.querySelectorAll("th[data-order]")) {
    const isAscending = (order === "run" || WORD_ORDERS.includes(order)) !== isReversed;
    heading.ariaSort = heading.dataset.order !== order ? null : isAscending ? "ascending" : "descending";
  }
  const count = (rows) => rows.filter((node) => node.index != null).length;
  const folded = graph.nodes.length - count(graph.rows);
  const total = `${counted(count(graph.rows), "node")}${folded ? `, and ${folded} that became constants` : ""}`;
  byId("count").textContent = query ? `${nodes.length || "Nothing"} found${report.graphs.length > 1 ? " in all subgraphs" : ""}` : total;
  if (order === "clipped" && report.hasRun && !query && !nodes.some((node) => node.mostClipped?.clipped)) byId("count").append(", with no clipping");
  showCallers(query ? null : graph);
}

// Above a called graph: how often it ran, and the way back.
function showCallers(graph) {
  const isShown = graph && graph !== mainGraph && (report.hasRun || graph.callers.length > 0);
  byId("callers").hidden = !isShown;
  if (!isShown) return;
  const hasTimes = graph.nodes.some((node) => node.ms);
  const ranges = graph.turns > report.turnsMeasured ? `the first ${report.turnsMeasured}` : "all";
  const turns =
    graph.turns > 1 ? `Ran ${graph.turns} turns. Times are the sum of all, and ranges cover ${ranges} of them.`
    : graph.turns ? (hasTimes ? "Ran once." : "Ran once, in the first run only, so it has no times.")
    : report.hasRun ? "Did not run on this input." : "";
  byId("callers").replaceChildren(...links(graph.callers.map(({ node }) => node), "←", 4), turns);
}
