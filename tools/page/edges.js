// The graph is a table with a row for each node, and its edges run down lanes at the side, as in a commit log.
// That stays readable for hundreds of nodes, where a free layout would not.

const WIDEST_LANE = 14;

// A tensor holds a lane from its writer to its last reader. A node takes over the leftmost lane that ends at it.
function assignLanes(graph) {
  const lanes = [];
  const freeLane = () => (lanes.includes(null) ? lanes.indexOf(null) : lanes.length);
  for (const [row, node] of graph.rows.entries()) {
    const ending = [...lanes.keys()].filter((lane) => lanes[lane]?.readers.at(-1) === node);
    for (const lane of ending) lanes[lane] = null;
    Object.assign(node, { row, lane: ending[0] ?? freeLane() });
    for (const tensor of node.outputs.filter((each) => each.readers.length)) {
      tensor.lane = lanes[node.lane] ? freeLane() : node.lane;
      lanes[tensor.lane] = tensor;
    }
  }
  return Math.max(1, lanes.length, most(graph.rows.map((node) => node.lane + 1)));
}

const pixels = (variable) => parseFloat(getComputedStyle(document.documentElement).getPropertyValue(variable));

// Draws the edges beside the rows from `first` up to `end`. Returns the width that the edges take.
function drawEdges(graph, first, end) {
  const [lanes, height] = [(graph.lanes ??= assignLanes(graph)), pixels("--row")];
  const step = Math.min(WIDEST_LANE, pixels("--widest-gutter") / lanes);
  const x = (lane) => 16 + lane * step;
  const y = (node) => (node.row + 0.5) * height;
  const picture = byId("edges");
  picture.replaceChildren();
  for (const { writer, readers, lane } of graph.tensors.filter((tensor) => tensor.writer?.row < end)) {
    // Edges to the readers far below lie on top of one another here, so one stands for all of them.
    const reached = readers.filter((reader) => reader.row >= first);
    for (const reader of reached.filter((each) => each.row < end || each === reached.at(-1))) {
      const [top, bottom] = [y(writer), y(reader)];
      const d = `M${x(writer.lane)},${top} Q${x(lane)},${top} ${x(lane)},${top + height / 2}
        V${bottom - height / 2} Q${x(lane)},${bottom} ${x(reader.lane)},${bottom}`;
      picture.appendChild(svg("path", { d })).nodes = [writer, reader];
    }
  }
  for (const node of graph.rows.slice(first, end)) picture.append(svg("circle", { cx: x(node.lane), cy: y(node), r: 5, class: kindOf(node) }));
  picture.setAttribute("width", x(lanes - 1) + 8);
  picture.setAttribute("height", graph.rows.length * height);
  return x(lanes - 1) + 8;
}
