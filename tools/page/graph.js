// The graph is a table with a row for each node, and its edges run down lanes at the side, as in a commit log.
// That stays readable for hundreds of nodes, where a free layout would not.

const ROW = 28;
const WIDEST_LANE = 14;
const WIDEST_GUTTER = 100;
const NOTABLE_CLIPPING = 0.01;

// A tensor holds a lane from its writer to its last reader. A node takes over the leftmost lane that ends at it.
function assignLanes(graph) {
  const lanes = [];
  const freeLane = () => (lanes.includes(null) ? lanes.indexOf(null) : lanes.length);
  for (const [row, node] of graph.rows.entries()) {
    const ending = [...lanes.keys()].filter((lane) => lanes[lane]?.readers.at(-1) === node);
    for (const lane of ending) lanes[lane] = null;
    Object.assign(node, { row, lane: ending[0] ?? freeLane() });
    for (const tensor of node.outputs.map((k) => graph.tensors[k]).filter((each) => each.readers.length)) {
      tensor.lane = lanes[node.lane] ? freeLane() : node.lane;
      lanes[tensor.lane] = tensor;
    }
  }
  return Math.max(lanes.length, most(graph.rows.map((node) => node.lane + 1)));
}

// Returns the width that the edges take.
function drawEdges(graph) {
  const lanes = assignLanes(graph);
  const step = Math.min(WIDEST_LANE, WIDEST_GUTTER / lanes);
  const x = (lane) => 18 + lane * step;
  const y = (node) => (node.row + 0.5) * ROW;
  const picture = byId("edges");
  picture.replaceChildren();
  graph.edges = [];
  for (const { writer, readers, lane } of graph.tensors.filter((tensor) => tensor.writer)) {
    for (const reader of readers) {
      const [top, bottom] = [y(writer), y(reader)];
      const d = `M${x(writer.lane)},${top} Q${x(lane)},${top} ${x(lane)},${top + ROW / 2}
        V${bottom - ROW / 2} Q${x(lane)},${bottom} ${x(reader.lane)},${bottom}`;
      graph.edges.push({ writer, reader, element: picture.appendChild(svg("path", { d })) });
    }
  }
  for (const node of graph.rows) picture.append(svg("circle", { cx: x(node.lane), cy: y(node), r: 5, class: kindOf(node) }));
  picture.setAttribute("width", x(lanes));
  picture.setAttribute("height", graph.rows.length * ROW);
  return x(lanes - 1) + 8;
}

function nodeRow(node, slowest) {
  const { tensor, ms, clipped } = node;
  const isMissing = node.index != null && report.overview.unsupported.includes(node.op);
  const untimed = slowest && node.backend ? [html("span", "time faint", "fused")] : [];
  const time = ms ? [html("span", "time", duration(ms)), bar(kindOf(node), `${(48 * ms) / slowest}px`)] : untimed;
  const row = html(
    "tr", "",
    html("td", ""),
    html("td", "number faint", node.index),
    node.index == null ? html("td", "", html("span", "faint", `${node.op} `), tensor.name) : html("td", "op", node.op),
    html("td", "", tensor && typeOf(tensor)),
    isMissing ? html("td", "alarm", "no kernel") : html("td", "faint", node.backend),
    html("td", "", ...time),
    tensor?.notFinite ? html("td", "number alarm", "NaN or infinite") : html("td", "number", rangeOf(tensor)),
    html("td", clipped >= NOTABLE_CLIPPING ? "number alarm" : "number faint", clipped == null ? "" : percent(clipped)),
  );
  row.title = tensor?.name ?? "";
  return row;
}

// Edges only make sense beside the whole list, in run order.
function showRows(graph, query, order) {
  const text = (node) => [node.op, node.backend, ...node.outputs.map((k) => graph.tensors[k].name)].join(" ");
  const rows = graph.rows.filter((node) => text(node).toLowerCase().includes(query) || String(node.index) === query);
  if (order !== "run") rows.sort((a, b) => (b[order] ?? -1) - (a[order] ?? -1));
  const isWhole = order === "run" && rows.length === graph.rows.length;
  byId("edges").style.display = isWhole ? "" : "none";
  byId("lanes-heading").style.width = byId("lanes-heading").style.minWidth = `${isWhole ? graph.gutter : 0}px`;
  const body = document.createDocumentFragment();
  for (const node of rows) body.append(node.element);
  byId("nodes").tBodies[0].replaceChildren(body);
  const count = (nodes) => nodes.filter((node) => node.index != null).length;
  const folded = graph.nodes.length - count(graph.rows);
  byId("count").textContent =
    `${isWhole ? "" : `${count(rows)} of `}${count(graph.rows)} nodes${folded ? `, and ${folded} that became constants` : ""}`;
  graph.shown = rows;
}
