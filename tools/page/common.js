"use strict";
// Names come from the model, so they only ever enter the page as text nodes.

const report = JSON.parse(document.getElementById("data").textContent);
const mainGraph = report.graphs[report.main];
const byId = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const most = (numbers) => numbers.reduce((best, number) => Math.max(best, number), 0);

function html(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  for (const child of children) if (child != null) element.append(child);
  return element;
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function bar(kind, width) {
  const element = html("span", `bar ${kind}`);
  element.style.width = width;
  return element;
}

// A button that leads to a node, in whichever graph.
function link(text, node) {
  const button = html("button", "", text);
  button.onclick = (event) => {
    event.stopPropagation();
    goTo(node);
  };
  return button;
}

// A long list of links shows the first few, and opens to show the rest.
function links(nodes, preposition, count = 12) {
  const buttons = (some) => some.map((node) => link(`${preposition} ${title(node)}`.trim(), node));
  if (nodes.length <= count) return buttons(nodes);
  const rest = html("details", "", html("summary", "", `and ${nodes.length - count} more`));
  for (const button of buttons(nodes.slice(count))) rest.append(button);
  return [...buttons(nodes.slice(0, count)), rest];
}

function scaled(count, base, units) {
  const power = units.findLastIndex((_, k) => k === 0 || count >= base ** k);
  const digits = power ? 1 : 0; // rounded as Python rounds, so that the page agrees with the terminal
  return (count / base ** power).toLocaleString("en-US", { roundingMode: "halfEven", minimumFractionDigits: digits, maximumFractionDigits: digits, useGrouping: false }) + units[power];
}

const bytes = (count) => scaled(count, 1024, [" B", " KiB", " MiB", " GiB"]);
const amount = (count) => scaled(count, 1000, ["", " k", " M", " G"]);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const joined = (parts) => parts.filter(Boolean).join(" · ");
const brief = (number) => {
  const size = Math.abs(number);
  return size && (size < 1e-3 || size >= 1e6) ? number.toExponential(1) : String(Number(number.toPrecision(3)));
};
const duration = (ms) => (ms < 1e-4 ? "<0.1 µs" : ms < 1 ? `${(ms * 1000).toFixed(ms < 0.01 ? 1 : 0)} µs` : `${brief(ms)} ms`);
const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${(share * 100).toFixed(1)}%`);
const typeOf = (tensor) => `${tensor.type}[${tensor.shape.join(", ")}]`;
const sizeOf = (tensor) => tensor.shape.reduce((size, side) => size * side, 1);
const rangeOf = (tensor) => (tensor?.min == null ? "" : tensor.min === tensor.max ? brief(tensor.min) : `${brief(tensor.min)} to ${brief(tensor.max)}`);

const MOVEMENT = /SHAPE|SLICE|PAD|CONCAT|TRANSPOSE$|SPLIT|PACK|GATHER|SQUEEZE|EXPAND|TILE|QUANTIZE|CAST|_TO_/;

// A node's colour. The graph's inputs and outputs count as nodes too, with no index.
function kindOf(node) {
  if (node.index == null) return "border";
  return node.multiplyAdds ? "weighted" : MOVEMENT.test(node.op) ? "movement" : "arithmetic";
}
