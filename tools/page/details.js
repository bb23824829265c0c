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

function nameOf(tensor) {
  if (tensor.short === tensor.name) return html("p", "name", tensor.name);
  return html("details", "", html("summary", "name", tensor.short), html("p", "faint", tensor.name));
}

function clippingOf({ clipped, clippedLow, clippedHigh }) {
  if (!clipped) return null;
  const ends = [clippedLow && `${percent(clippedLow)} at the low end`, clippedHigh && `${percent(clippedHigh)} at the high end`];
  const text = `Clipped: ${ends.filter(Boolean).join(", ")}${report.isRandom ? ", on random input" : ""}`;
  return html("p", clipped >= NOTABLE_CLIPPING ? "alarm" : "faint", text);
}

function tensorCard(tensor, neighbours, preposition) {
  const quantization = tensor.scales > 1 ? `${tensor.scales} scales` : tensor.scales && `scale ${brief(tensor.scale)}, zero point ${tensor.zeroPoint}`;
  return html(
    "div", "tensor",
    nameOf(tensor),
    tensor.aliases && html("p", "", `In the signature: ${tensor.aliases.join(", ")}`),
    html("p", "faint", typeOf(tensor), tensor.constant ? ", constant" : ""),
    html("p", "faint", quantization),
    tensor.min < tensor.max ? histogram(tensor.histogram) : null,
    html("p", "faint", rangeOf(tensor)),
    clippingOf(tensor),
    tensor.notFinite ? html("p", "alarm", `${tensor.notFinite} values are NaN or infinite`) : null,
    ...links(neighbours, preposition),
  );
}

function callLine({ graph, role, turns }) {
  const facts = joined([role, turns != null && (turns ? counted(turns, "turn") : "did not run")]);
  return html("p", "", link(`Subgraph ${graph.index}`, graph.first), html("span", "faint", facts));
}

// What to do about a node that has no kernel, or why a node has no time.
function remarkOn(node) {
  if (node.isMissing) return html("p", "notice", capitalized(node.graph.advice));
  if (node.host) return html("p", "", "Fused into ", link(`node ${numberFrom(node.graph, node.host)} ${node.host.op}`, node.host));
  return node.isFolded ? html("p", "", "Its inputs are known beforehand, so it became a constant and never runs.") : "";
}

function showDetails(node) {
  if (!node) return byId("details-body").replaceChildren(html("p", "faint", "No node is selected."));
  const time = node.ms && duration(node.ms) + (node.ownMs < node.ms ? " with what it calls" : "");
  const turns = node.graph.turns > 1 && node.index != null && counted(node.graph.turns, "turn");
  const work = node.allMultiplyAdds || node.multiplyAdds;
  const options = Object.entries(node.options).flatMap(([name, value]) => [html("dt", "", name), html("dd", "", value)]);
  const parts = {
    Calls: node.calls.map(callLine),
    "Its time includes": links(node.hosted, ""),
    Options: options.length ? [html("dl", "", ...options)] : [],
    Outputs: node.outputs.map((tensor) => tensorCard(tensor, tensor.readers, "to")),
    Inputs: node.inputs.map((tensor) => tensorCard(tensor, tensor.writer ? [tensor.writer] : [], "from")),
  };
  const owner = node.graph === mainGraph ? "Model" : `Subgraph ${node.graph.index}`;
  byId("details-body").replaceChildren(
    html("h2", "", node.index == null ? `${owner} ${node.op}` : `Node ${node.index}: ${node.op}`),
    html("p", "faint", joined([node.graph !== mainGraph && node.index != null && owner, node.partOf && `part of ${node.partOf}`, node.backend, turns, time, work && `${amount(work)} multiply-adds`])),
    remarkOn(node),
    ...Object.entries(parts).map(([heading, items]) => (items.length ? html("div", "", html("h3", "", heading), ...items) : "")),
  );
  byId("details").scrollTop = 0;
}
