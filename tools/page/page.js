// Answers clicks and keys. All that the user has chosen is `view`, which the controls, the table and the address show.

let view; // { graph, find, order, isReversed, node, isPicked }. A node that the user has not picked is the table's first.

function viewInAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const graph = report.graphs[parseInt(given.get("subgraph"))] ?? mainGraph;
  const order = (given.get("sort") ?? "").replace(/^-/, "");
  const isKnown = Object.hasOwn(SORT_KEYS, order);
  const node = graph.everyRow.find((each) => each.id === given.get("node"));
  return { graph, find: given.get("find") ?? "", order: isKnown ? order : "run", isReversed: isKnown && given.get("sort")[0] === "-", node, isPicked: node != null };
}

// Following a link or going to another subgraph is a step that the browser's Back undoes.
function writeAddress(isNewStep = false) {
  const { graph, find, order, isReversed, node, isPicked } = view;
  const sort = (isReversed ? "-" : "") + order;
  const parts = { subgraph: graph !== mainGraph && String(graph.index), find, sort: sort !== "run" && sort, node: isPicked && node.id };
  const hash = `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => value))}`;
  if (hash !== location.hash) history[isNewStep ? "pushState" : "replaceState"](null, "", location.href.split("#")[0] + hash);
}

function show(newView) {
  view = newView;
  if (byId("search").value !== view.find) byId("search").value = view.find;
  byId("order").value = view.order;
  showRows(view);
  const { nodes } = table;
  if (view.isPicked && nodes.includes(view.node)) select(view.node);
  else select(table.hasEdges && nodes.includes(view.graph.first) ? view.graph.first : nodes[0], false);
}

function select(node, isPicked = true) {
  Object.assign(view, { node, isPicked, graph: node?.graph ?? view.graph });
  byId("subgraph").selectedIndex = view.graph.index;
  showDetails(node);
  const [scroller, height] = [byId("scroller"), pixels("--row")];
  const top = table.nodes.indexOf(node) * height; // the heading covers one row
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + 2 * height - scroller.clientHeight), top);
  redraw();
}

// Each row, edge and block of the arena lists the nodes that it belongs to.
function redraw() {
  drawRows();
  for (const element of document.querySelectorAll("tbody tr, #edges path, .block")) element.classList.toggle("chosen", element.nodes.includes(view.node));
}

const revealRow = () => document.querySelector("tr.chosen")?.scrollIntoView({ block: "nearest" });

function change(changes, isNewStep = false) {
  show({ ...view, ...changes });
  writeAddress(isNewStep);
  revealRow();
}

// The selection stays. A ranking is shown from its top, and the run order at the selected node.
function reorder(order, isReversed) {
  change({ order, isReversed });
  if (order === "run") return;
  byId("scroller").scrollTop = 0;
  redraw();
}

// In a narrow window the details are a sheet over the table, and only then does this change anything.
function openDetails(isOpen) {
  document.body.classList.toggle("details-open", isOpen);
  revealRow();
}

function choose(node, isNewStep = false) {
  select(node);
  writeAddress(isNewStep);
  openDetails(true);
}

function goTo(node) {
  const hadFocus = byId("details").contains(document.activeElement);
  if (!table.nodes.includes(node) || node.graph !== view.graph) show({ ...view, graph: node.graph, find: "" });
  choose(node, true);
  byId(hadFocus ? "details" : "scroller").focus({ preventScroll: true }); // the link itself may be gone
}

function moveByKey(event) {
  const { nodes } = table;
  const page = Math.max(1, Math.floor(byId("scroller").clientHeight / pixels("--row")) - 2);
  const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity }[event.key];
  if (!step || event.altKey || !nodes.length) return;
  event.preventDefault();
  select(nodes[Math.min(Math.max(nodes.indexOf(view.node) + step, 0), nodes.length - 1)]);
  revealRow();
  if (!event.repeat) writeAddress(); // browsers limit how often; a key that is held writes it when let go
}

function leaveDetails() {
  openDetails(false);
  byId("scroller").focus({ preventScroll: true });
}

function listen() {
  byId("subgraph").onchange = (event) => change({ graph: report.graphs[event.target.selectedIndex], find: "" }, true);
  byId("order").onchange = (event) => reorder(event.target.value, false);
  byId("search").oninput = ({ target }) => change({ find: target.value, isPicked: !target.value });
  byId("search").onkeydown = (event) => {
    if (event.key === "Enter") byId("scroller").focus();
    else if (event.key.startsWith("Arrow")) moveByKey(event);
  };
  for (const heading of document.querySelectorAll("th[data-order]")) {
    const { order } = heading.dataset;
    heading.onclick = () => reorder(order, order === view.order && !view.isReversed);
  }
  byId("scroller").onkeydown = (event) => {
    if (event.key !== "Enter" || event.target !== byId("scroller")) return moveByKey(event);
    event.preventDefault();
    openDetails(true);
    byId("details").focus();
  };
  byId("graph-section").onkeyup = (event) => /^(Arrow|Page)/.test(event.key) && writeAddress();
  byId("scroller").onscroll = window.onresize = redraw;
  byId("close").onclick = leaveDetails;
  document.onkeydown = (event) => {
    if (event.target === byId("search")) return;
    if (event.key === "Escape") leaveDetails();
    if (event.key === "/") {
      event.preventDefault();
      byId("search").select();
    }
  };
  // On coming back, a browser may put what it remembers in the controls.
  window.onpageshow = window.onhashchange = () => {
    show(viewInAddress());
    if (!view.isPicked) document.body.classList.remove("details-open");
    if (location.hash) document.querySelector("main").scrollIntoView();
  };
  matchMedia("(max-width: 600px)").onchange = () => show(view); // the rows change height there
}

byId("subgraph").append(...report.graphs.map((graph) => html("option", "", `Subgraph ${graph.index} ${graph.name}`)));
byId("subgraph").hidden = report.graphs.length < 2;
showOverview();
show(viewInAddress());
listen();
