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

// Returns the width that the edges take.
function drawEdges(graph) {
  const [lanes, height] = [assignLanes(graph), pixels("--row")];
  const step = Math.min(WIDEST_LANE, pixels("--widest-gutter") / lanes);
  const x = (lane) => 16 + lane * step;
  const y = (node) => (node.row + 0.5) * height;
  const picture = byId("edges");
  picture.replaceChildren();
  for (const node of graph.rows) node.edges = [];
  for (const { writer, readers, lane } of graph.tensors.filter((tensor) => tensor.writer)) {
    for (const reader of readers) {
      const [top, bottom] = [y(writer), y(reader)];
      const d = `M${x(writer.lane)},${top} Q${x(lane)},${top} ${x(lane)},${top + height / 2}
        V${bottom - height / 2} Q${x(lane)},${bottom} ${x(reader.lane)},${bottom}`;
      const edge = picture.appendChild(svg("path", { d }));
      for (const node of [writer, reader]) node.edges.push(edge);
    }
  }
  for (const node of graph.rows) picture.append(svg("circle", { cx: x(node.lane), cy: y(node), r: 5, class: kindOf(node) }));
  picture.setAttribute("width", x(lanes - 1) + 8);
  picture.setAttribute("height", graph.rows.length * height);
  return x(lanes - 1) + 8;
}
