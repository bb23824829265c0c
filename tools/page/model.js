// Links the report's graphs, nodes and tensors to one another, and gives them short names.

const LONGEST_SHORT_NAME = 40;
const PYTORCH_CLASS = /^(?:\w+\.)+[A-Z][A-Za-z0-9]*_?/; // as in torch.nn.modules.linear.Linear_fc1
const TENSORFLOW_OP = /^(?:[A-Z][A-Za-z0-9]*(?:_\d+)?|batch_?norm|relu6?|(?:add|mul|sub|convolution)(?:_\d+)?)$/;

// Converters join the paths of all the ops that they merged. The first path's middle names the layer.
function shortenNames(tensors) {
  const paths = tensors.map(({ name }) => name.split(";")[0].split("/").map((part) => part.replace(PYTORCH_CLASS, "")).filter(Boolean));
  const nested = paths.filter((path) => path.length > 1);
  const scopes = new Map(); // how many paths start with each scope
  const scopeOf = (path, depth) => path.slice(0, depth).join("/");
  for (const path of nested) {
    for (let depth = 1; depth < Math.min(path.length, 5); depth++) scopes.set(scopeOf(path, depth), (scopes.get(scopeOf(path, depth)) ?? 0) + 1);
  }
  const isShared = (scope) => scopes.get(scope) > Math.max(1, nested.length / 2);
  for (const [k, tensor] of tensors.entries()) {
    const path = paths[k];
    let start = 0;
    while (start < path.length - 1 && isShared(scopeOf(path, start + 1))) start++;
    const parts = path.slice(start);
    if (!tensor.constant) while (parts.length > 1 && (TENSORFLOW_OP.test(parts.at(-1)) || parts.at(-1) === parts.at(-2))) parts.pop();
    const name = parts.join("/") || tensor.name;
    tensor.short = name.length > LONGEST_SHORT_NAME ? `…${name.slice(1 - LONGEST_SHORT_NAME)}` : name;
  }
}

// Gives a graph `rows`, and each tensor its `writer` and `readers`. Nodes that became constants are only in `everyRow`.
function connect(graph, index) {
  const border = (op, position, inputs, outputs) => ({ op, id: `${op}${position}`, inputs, outputs, options: {}, calls: [] });
  const tensors = (indices) => indices.map((k) => graph.tensors[k]);
  graph.index = index;
  graph.callers = [];
  graph.everyRow = [
    ...graph.inputs.map((k, position) => border("input", position, [], [k])),
    ...graph.nodes,
    ...graph.outputs.map((k, position) => border("output", position, [k], [])),
  ];
  shortenNames(graph.tensors);
  for (const tensor of graph.tensors) {
    tensor.readers = [];
    tensor.searchText = [tensor.name, tensor.short, ...(tensor.aliases ?? [])].join("\n").toLowerCase();
    if (tensor.clippedLow != null) tensor.clipped = tensor.clippedLow + tensor.clippedHigh;
  }
  for (const node of graph.everyRow) {
    Object.assign(node, { graph, id: node.id ?? String(node.index), inputs: tensors(node.inputs), outputs: tensors(node.outputs), hosted: [] });
    const first = node.outputs[0] ?? node.inputs[0];
    node.layer = (node.index == null && first.aliases?.[0]) || (first?.short ?? "");
    // The one that its row describes. A loop's first output is only its counter.
    node.tensor = node.outputs.reduce((largest, each) => (sizeOf(each) > sizeOf(largest) ? each : largest), first);
    node.isMissing = node.index != null && report.overview.unsupported.includes(node.op);
    node.isFolded = node.index != null && !node.ms && node.outputs.length > 0 && node.outputs.every((tensor) => tensor.constant);
    node.mostClipped = node.outputs.filter((tensor) => tensor.clipped != null).sort((a, b) => b.clipped - a.clipped)[0];
  }
  graph.rows = graph.everyRow.filter((node) => !node.isFolded);
  graph.first = graph.rows.find((node) => node.index != null) ?? graph.everyRow[0];
  for (const node of graph.rows) {
    for (const tensor of node.outputs) tensor.writer = node;
    for (const tensor of new Set(node.inputs)) tensor.readers.push(node);
  }
}

report.graphs.forEach(connect);
for (const node of report.graphs.flatMap((graph) => graph.nodes)) {
  node.calls = node.calls.filter((call) => (call.graph = report.graphs[call.subgraph])?.first);
  node.host = node.fusedInto && report.graphs[node.fusedInto[0]].nodes[node.fusedInto[1]];
  node.host?.hosted.push(node);
  for (const call of node.calls) call.graph.callers.push({ ...call, node });
}
const slowest = most(report.graphs.flatMap((graph) => graph.nodes.map((node) => node.ms ?? 0)));
const numberFrom = (graph, node) => (node.graph === graph ? node.id : `${node.graph.index}:${node.id}`);
const title = (node) => (node.index == null ? [...new Set([node.op, node.layer])].join(" ") : `${node.index} ${node.op}`);
