// The heading, the figures and the charts, which never change.

function showFigures() {
  const { overview } = report;
  const everyNode = report.graphs.flatMap((graph) => graph.nodes);
  const time = sum(mainGraph.nodes.map((node) => node.ms ?? 0));
  const hasLoops = report.graphs.some((graph) => graph.turns > 1);
  const work = report.hasRun ? sum(everyNode.map((node) => node.allMultiplyAdds)) : overview.multiply_adds;
  const figures = [
    ["Time in ops", time && duration(time), `on ${report.backend}`],
    ["Ops", everyNode.length, report.graphs.length > 1 ? `in ${report.graphs.length} subgraphs` : ""],
    ["Multiply-adds", amount(work), hasLoops ? "of all turns" : ""],
    ["Weights", bytes(overview.weight_bytes), "as stored"],
    ["Arena", overview.arena_bytes != null && bytes(overview.arena_bytes), `on ${report.backend}`],
    ["State", overview.stateful ? "stateful" : Object.keys(overview.state_inputs).length ? "in inputs" : "none", ""],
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
  const alerts = [overview.problem && `Cannot run: ${overview.problem}`, ...report.warnings].filter(Boolean);
  byId("alerts").append(...alerts.map((text) => html("p", "notice", text)));
  byId("notes").append(...report.assumed.map((text) => html("p", "", `Assumed: ${text}`)));
  byId("random").hidden = !(report.hasRun && report.isRandom);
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
