// Answers clicks and keys. All that the user has chosen is `view`, which the controls, the table and the address show.

let view; // { graph, find, order, isReversed, node }
let shown = []; // the nodes in the table
let marked = []; // the elements that show which node is selected

function viewInAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const graph = report.graphs[parseInt(given.get("subgraph"))] ?? mainGraph;
  const order = (given.get("sort") ?? "").replace(/^-/, "");
  const isKnown = Object.hasOwn(SORT_KEYS, order);
  const node = graph.everyRow.find((each) => each.id === given.get("node"));
  return { graph, find: given.get("find") ?? "", order: isKnown ? order : "run", isReversed: isKnown && given.get("sort")[0] === "-", node };
}

// Going to another subgraph is a step that the browser's Back undoes.
function writeAddress(isNewStep = false) {
  const { graph, find, order, isReversed, node } = view;
  const sort = (isReversed ? "-" : "") + order;
  const parts = { subgraph: graph !== mainGraph && String(graph.index), find, sort: sort !== "run" && sort, node: node?.id };
  const hash = `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => value))}`;
  if (hash !== location.hash) history[isNewStep ? "pushState" : "replaceState"](null, "", location.href.split("#")[0] + hash);
}

// Without a node that is in the table, it selects the first.
function show(newView) {
  view = newView;
  if (byId("search").value !== view.find) byId("search").value = view.find;
  byId("order").value = view.order;
  shown = showRows(view);
  const isPlain = shown === view.graph.rows;
  select(shown.includes(view.node) ? view.node : isPlain && shown.includes(view.graph.first) ? view.graph.first : shown[0]);
}

function select(node) {
  Object.assign(view, { node, graph: node?.graph ?? view.graph });
  byId("subgraph").selectedIndex = view.graph.index;
  for (const element of marked) element.classList.remove("chosen");
  marked = node ? [node.element, ...(node.edges ?? []), ...node.outputs.map((tensor) => tensor.block)].filter(Boolean) : [];
  for (const element of marked) element.classList.add("chosen");
  showDetails(node);
  if (!node) return;
  const scroller = byId("scroller");
  const [top, height] = [node.element.offsetTop, node.element.offsetHeight];
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + height - scroller.clientHeight), top - height); // the heading takes a row
}

const revealRow = () => view.node?.element.scrollIntoView({ block: "nearest" });

function change(changes) {
  const isNewStep = changes.graph != null && changes.graph !== view.graph;
  show({ ...view, node: null, ...changes });
  writeAddress(isNewStep);
  revealRow();
}

// In a narrow window the details are a sheet over the table, and only then does this change anything.
function openDetails(isOpen) {
  document.body.classList.toggle("details-open", isOpen);
  revealRow();
}

function choose(node) {
  select(node);
  writeAddress();
  openDetails(true);
}

function goTo(node) {
  const hadFocus = byId("details").contains(document.activeElement);
  if (shown.includes(node) && node.graph === view.graph) choose(node);
  else change({ graph: node.graph, find: "", node });
  byId(hadFocus ? "details" : "scroller").focus({ preventScroll: true }); // the link itself may be gone
}

function moveByKey(event) {
  const page = Math.max(1, Math.floor(byId("scroller").clientHeight / pixels("--row")) - 2);
  const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity }[event.key];
  if (!step || event.altKey || !shown.length) return;
  event.preventDefault();
  select(shown[Math.min(Math.max(shown.indexOf(view.node) + step, 0), shown.length - 1)]);
  revealRow();
  if (!event.repeat) writeAddress(); // browsers limit how often; a key that is held writes it when let go
}

function leaveDetails() {
  openDetails(false);
  byId("scroller").focus({ preventScroll: true });
}

function listen() {
  byId("subgraph").onchange = (event) => change({ graph: report.graphs[event.target.selectedIndex], find: "" });
  byId("order").onchange = (event) => change({ order: event.target.value, isReversed: false });
  byId("search").oninput = ({ target }) => change({ find: target.value, node: target.value ? null : view.node });
  byId("search").onkeydown = (event) => {
    if (event.key === "Enter") byId("scroller").focus();
    else if (event.key.startsWith("Arrow")) moveByKey(event);
  };
  for (const heading of document.querySelectorAll("th[data-order]")) {
    const { order } = heading.dataset;
    heading.onclick = () => change({ order, isReversed: order === view.order && !view.isReversed });
  }
  byId("scroller").onkeydown = (event) => {
    if (event.key !== "Enter" || event.target !== byId("scroller")) return moveByKey(event);
    event.preventDefault();
    openDetails(true);
    byId("details").focus();
  };
  byId("graph-section").onkeyup = (event) => /^(Arrow|Page)/.test(event.key) && writeAddress();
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
    if (location.hash) document.querySelector("main").scrollIntoView();
  };
  matchMedia("(max-width: 600px)").onchange = () => show(view); // the rows change height there
}

byId("subgraph").append(...report.graphs.map((graph) => html("option", "", `Subgraph ${graph.index} ${graph.name}`)));
byId("subgraph").hidden = report.graphs.length < 2;
showOverview();
show(viewInAddress());
listen();
