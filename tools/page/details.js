// The panel beside the graph: one node's options and tensors.

function histogram(counts) {
  const picture = svg("svg", { viewBox: `0 0 ${counts.length} 1`, preserveAspectRatio: "none", role: "img" });
  picture.setAttribute("aria-label", "How the values are spread over their range");
  for (const [x, count] of counts.entries()) {
    const height = Math.sqrt(count / most(counts)); // so that rare values still show
    picture.append(svg("rect", { x, width: 0.85, y: 1 - height, height }));
  }
  return picture;
}

function tensorCard(tensor, neighbours, direction, choose) {
  const quantization = tensor.scales > 1 ? `${tensor.scales} scales` : tensor.scales && `scale ${brief(tensor.scale)}, zero point ${tensor.zeroPoint}`;
  const links = neighbours.map((node) => {
    const button = html("button", "", `${direction} ${node.index ?? ""} ${node.op}`);
    button.onclick = () => choose(node);
    return button;
  });
  return html(
    "div", "tensor",
    html("p", "op", tensor.name),
    html("p", "faint", typeOf(tensor), tensor.constant ? ", constant" : ""),
    html("p", "faint", quantization),
    tensor.histogram && histogram(tensor.histogram),
    html("p", "faint", [rangeOf(tensor), tensor.clipped && `${percent(tensor.clipped)} clipped`].filter(Boolean).join(" · ")),
    tensor.notFinite ? html("p", "alarm", `${tensor.notFinite} values are NaN or infinite`) : null,
    ...links,
  );
}

function subgraphLink(index, open) {
  const button = html("button", "", `Subgraph ${index}`);
  button.onclick = () => open(report.graphs[index]);
  return button;
}

function showDetails(graph, node, choose, open) {
  const time = node.ms && duration(node.ms) + (node.ownMs < node.ms ? " with what it calls" : "");
  const facts = [node.backend, time, node.multiplyAdds && `${amount(node.multiplyAdds)} multiply-adds`];
  const tensors = (indices) => indices.map((k) => graph.tensors[k]);
  const options = Object.entries(node.options).flatMap(([name, value]) => [html("dt", "", name), html("dd", "", value)]);
  const parts = {
    Calls: node.calls.map((index) => subgraphLink(index, open)),
    Outputs: tensors(node.outputs).map((tensor) => tensorCard(tensor, tensor.readers, "to", choose)),
    Inputs: tensors(node.inputs).map((tensor) => tensorCard(tensor, tensor.writer ? [tensor.writer] : [], "from", choose)),
    Options: options.length ? [html("dl", "", ...options)] : [],
  };
  byId("details").replaceChildren(
    html("h2", "", node.index == null ? `Model ${node.op}` : `Node ${node.index}: ${node.op}`),
    html("p", "faint", facts.filter(Boolean).join(" · ")),
    ...Object.entries(parts).flatMap(([title, items]) => (items.length ? [html("h3", "", title), ...items] : [])),
  );
}
