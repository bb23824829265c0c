// The two charts above the graph: time by op, and the arena over time.

const MOST_OPS_CHARTED = 6;

// Each node counts with its own time only, so that a body's is not counted again under its caller.
function drawTimeByOp(graphs) {
  const groups = new Map();
  for (const node of graphs.flatMap((graph) => graph.nodes).filter((each) => each.backend)) {
    const group = groups.get(node.op) ?? { op: node.op, kind: kindOf(node), count: 0, ms: 0 };
    groups.set(node.op, { ...group, count: group.count + 1, ms: group.ms + (node.ownMs ?? 0) });
  }
  const ranked = [...groups.values()].sort((a, b) => b.ms - a.ms);
  if (ranked.length > MOST_OPS_CHARTED) {
    const rest = ranked.splice(MOST_OPS_CHARTED - 1);
    ranked.push({ op: "others", kind: "movement", count: sum(rest.map((g) => g.count)), ms: sum(rest.map((g) => g.ms)) });
  }
  const longest = most(ranked.map((group) => group.ms)) || 1;
  for (const { op, kind, count, ms } of ranked) {
    const name = html("span", "", op, html("small", "", ` ×${count}`));
    byId("by-op").append(name, html("div", "", bar(kind, `${(100 * ms) / longest}%`)), html("span", "number", duration(ms)));
  }
  byId("by-op").closest(".pair").hidden = !ranked.some((group) => group.ms);
}

// Each rectangle is a tensor: as wide as its life, and as high as its bytes.
function drawArena(graph, choose) {
  const nodes = graph.rows.filter((node) => node.index != null);
  const column = new Map(nodes.map((node, position) => [node.index, position]));
  const size = most(report.arena.map((block) => block.offset + block.size));
  byId("arena").setAttribute("viewBox", `0 0 ${nodes.length || 1} 100`);
  byId("arena-caption").textContent = `${bytes(size)} on the reference back end; each block is a tensor`;
  for (const block of report.arena.filter((each) => each.size && graph.tensors[each.tensor].writer)) {
    const tensor = graph.tensors[block.tensor];
    const [first, last] = [column.get(block.first), column.get(block.last) ?? nodes.length - 1];
    const [y, height] = [100 - (100 * (block.offset + block.size)) / size, (100 * block.size) / size];
    tensor.block = svg("rect", { x: first, width: last - first + 1, y, height, class: kindOf(tensor.writer) });
    tensor.block.appendChild(svg("title", {})).textContent = `${tensor.name}\n${typeOf(tensor)}, ${bytes(block.size)}`;
    tensor.block.onclick = () => choose(tensor.writer);
    byId("arena").append(tensor.block);
  }
}
