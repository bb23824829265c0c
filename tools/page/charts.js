// The two charts above the graph: time by op, and the arena over time.

const MOST_OPS_CHARTED = 7;
const MOST_TENSORS_LISTED = 4;

// Each node counts with its own time only, so that a body's is not counted again under its caller.
function drawTimeByOp() {
  const groups = new Map();
  for (const node of report.graphs.flatMap((graph) => graph.nodes).filter((each) => each.backend)) {
    const op = node.partOf ?? node.op;
    const group = groups.get(op) ?? { op, kind: kindOf(node), count: 0, ms: 0 };
    groups.set(op, { ...group, count: group.count + 1, ms: group.ms + (node.ownMs ?? 0) });
  }
  const ranked = [...groups.values()].filter((group) => group.ms).sort((a, b) => b.ms - a.ms);
  if (ranked.length > MOST_OPS_CHARTED) {
    const rest = ranked.splice(MOST_OPS_CHARTED - 1);
    ranked.push({ op: "others", kind: "movement", count: sum(rest.map((g) => g.count)), ms: sum(rest.map((g) => g.ms)) });
  }
  const times = ranked.map((group) => group.ms);
  const [longest, total] = [most(times), sum(times)];
  for (const { op, kind, count, ms } of ranked) {
    const name = html("span", "", op, html("small", "", ` ×${count}`));
    byId("by-op").append(name, html("div", "", bar(kind, `${(100 * ms) / longest}%`)), html("span", "number", duration(ms)), html("span", "number share", percent(ms / total)));
  }
  const how = report.threads > 1 && report.backend === "native" ? "one by one on one thread" : "one by one";
  byId("by-op-note").textContent = total ? `Timed ${how}, the nodes add up to ${duration(total)}. A whole run takes ${duration(report.ms)}.` : "";
  byId("by-op").closest("section").hidden = !ranked.length;
}

// Each rectangle is a tensor: as wide as its life, and as high as its bytes.
function drawArena() {
  const { size, blocks, peakNode } = report.arena;
  const nodes = mainGraph.rows.filter((node) => node.index != null);
  const column = new Map(nodes.map((node, position) => [node.index, position]));
  byId("arena").setAttribute("viewBox", `0 0 ${nodes.length} 100`);
  for (const block of blocks.filter((each) => mainGraph.tensors[each.tensor].writer)) {
    const tensor = mainGraph.tensors[block.tensor];
    const [first, last] = [column.get(block.first), column.get(block.last) ?? nodes.length - 1];
    const [y, height] = [100 - (100 * (block.offset + block.size)) / size, (100 * block.size) / size];
    const box = svg("rect", { x: first, width: last - first + 1, y, height, class: `block ${kindOf(tensor.writer)}` });
    box.appendChild(svg("title", {})).textContent = `${tensor.short}\n${typeOf(tensor)}, ${bytes(block.size)}`;
    byId("arena").append(Object.assign(box, { nodes: [tensor.writer], onclick: () => goTo(tensor.writer) }));
  }
  byId("arena").append(svg("rect", { id: "peak-marker", x: column.get(peakNode) ?? 0, width: 1, y: 0, height: 100 }));
  byId("peak-label").style.left = `${(100 * ((column.get(peakNode) ?? 0) + 0.5)) / nodes.length}%`;
  byId("bytes-axis").append(...[size, size / 2, 0].map((count) => html("span", "", bytes(count))));
  byId("nodes-axis").append(...[nodes[0], nodes.at(-1)].map((node) => html("span", "", `node ${node.index}`)));
  byId("arena-caption").textContent = `${bytes(size)} on the reference back end; each block is a tensor`;
}

function showPeak() {
  const { blocks, peakBytes, peakNode } = report.arena;
  const node = mainGraph.nodes[peakNode];
  const alive = blocks.filter((block) => block.first <= peakNode && peakNode <= block.last).sort((a, b) => b.size - a.size);
  const line = (block) => {
    const tensor = mainGraph.tensors[block.tensor];
    const name = tensor.short || `tensor ${block.tensor}`;
    return html("li", "", html("span", "figure", bytes(block.size)), tensor.writer ? link(name, tensor.writer) : name, html("span", "faint", joined([tensor.writer?.op, typeOf(tensor)])));
  };
  const rest = alive.slice(MOST_TENSORS_LISTED);
  byId("peak").append(
    html("p", "", html("b", "", `Peak: ${bytes(peakBytes)}`), " at ", link(`node ${title(node)}`, node), ` with ${counted(alive.length, "tensor")} alive`),
    html("ul", "", ...alive.slice(0, MOST_TENSORS_LISTED).map(line)),
    rest.length ? html("details", "", html("summary", "", `${rest.length} more`), html("ul", "", ...rest.map(line))) : "",
  );
  byId("arena-note").textContent = [
    "Inputs, outputs and state lie outside the arena.",
    report.arena.size > 1.05 * peakBytes && "Gaps between blocks make the arena larger than the peak.",
    report.backend !== "reference" && `On ${report.backend} it is ${bytes(report.arenaBytes)}, as that back end fuses nodes and adds scratch.`,
  ].filter(Boolean).join(" ");
}
