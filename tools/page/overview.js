// The heading, the figures and the charts, which never change.

function clippingFigure() {
  const measured = everyRow.filter((node) => node.mostClipped);
  const clipped = sorted(measured.filter((node) => node.mostClipped.clipped), "clipped", false);
  const isQuantized = everyRow.some((node) => node.outputs.some((tensor) => tensor.scales && !tensor.constant));
  if (!clipped.length) return isQuantized && !measured.length ? ["not known", "for these ops"] : ["none", "nothing is clipped"];
  const [worst] = clipped;
  return [percent(worst.mostClipped.clipped), link(worst.index == null ? "of the input" : `at node ${numberFrom(mainGraph, worst)}`, worst)];
}

function stateFigure({ language, stateful, state_inputs }) {
  if (!language) return ["State", stateful ? "stateful" : Object.keys(state_inputs).length ? "in inputs" : "none", ""];
  const recurrent = language.recurrent_bytes ? `, and ${bytes(language.recurrent_bytes)} of recurrent state` : "";
  return ["Cache", bytes(language.cache_bytes), `for ${counted(language.context_length, "token")}${recurrent}`];
}

// A notice for each signature that lacks a kernel, which leads to the ops that it lacks.
function showAlerts() {
  const { problem, unsupported, unsupported_by_signature: bySignature } = report.overview;
  const blocked = report.graphs.filter((graph) => graph.advice && (graph === mainGraph || bySignature[graph.name]?.length));
  for (const graph of blocked) {
    const ops = bySignature[graph.name] ?? unsupported;
    const nodes = ops.map((op) => graph.nodes.find((node) => node.op === op) ?? everyRow.find((node) => node.isMissing && node.op === op));
    byId("alerts").append(html("div", "notice", `Cannot run: ${graph.advice}`, ...links(nodes, "Go to")));
  }
  const others = [problem && problem !== mainGraph.advice && `Cannot run: ${problem}`, ...report.warnings];
  byId("alerts").append(...others.filter(Boolean).map((text) => html("p", "notice", text)));
}

function showFigures() {
  const { overview } = report;
  const everyNode = report.graphs.flatMap((graph) => graph.nodes);
  const arenaBytes = report.arenaBytes ?? overview.arena_bytes;
  const hasLoops = report.graphs.some((graph) => graph.turns > 1);
  const work = report.hasRun ? sum(everyNode.map((node) => node.allMultiplyAdds)) : overview.multiply_adds;
  const figures = [
    ["Time of a run", report.hasRun && duration(report.ms), `on ${report.backend}`],
    ["Ops", everyNode.length, report.graphs.length > 1 ? `in ${report.graphs.length} subgraphs` : ""],
    ["Multiply-adds", amount(work), hasLoops ? "of all turns" : ""],
    ["Weights", bytes(overview.weight_bytes), "as stored"],
    ["Arena", arenaBytes != null && bytes(arenaBytes), `on ${report.backend}`],
    stateFigure(overview),
    ["Worst clipping", ...(report.hasRun ? clippingFigure() : [])],
  ];
  for (const [name, value, note] of figures.filter(([, each]) => each)) {
    byId("figures").append(html("div", "", html("dt", "", name), html("dd", "", html("b", "", value), " ", html("small", "", note))));
  }
}

function showOverview() {
  const { overview } = report;
  document.title = `${report.title} · featherlite`;
  byId("title").textContent = report.title;
  byId("about").textContent = joined([overview.quantization, overview.metadata.description]);
  showAlerts();
  byId("notes").append(...report.assumed.map((text) => html("p", "", `Assumed: ${text}`)));
  const [input, wanted] = report.promptTokens ? ["one token, repeated", "a prompt"] : ["random data", "a real input"];
  byId("random").textContent = `The input is ${input}, so ranges and clipping say little about real use. Give inspect ${wanted}.`;
  byId("random").hidden = !report.isRandom;
  if (report.promptTokens) byId("step").textContent = `in ${mainGraph.name}, at the end of a prompt of ${counted(report.promptTokens, "token")}`;
  byId("nodes").classList.toggle("unquantized", !everyRow.some((node) => node.mostClipped));
  const isUniform = report.graphs.length === 1 && mainGraph.rows.every((node) => node.index == null || node.backend === report.backend);
  byId("nodes").classList.toggle("one-backend", isUniform && report.hasRun); // the figures name it
  showFigures();
  drawTimeByOp();
  byId("arena-section").hidden = !report.arena;
  if (report.arena) {
    drawArena();
    showPeak();
  }
}
