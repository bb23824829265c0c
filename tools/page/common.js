"use strict";
// Names come from the model, so they only ever enter the page as text nodes.

const report = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const most = (numbers) => numbers.reduce((best, number) => Math.max(best, number), 0);

function html(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children.filter((child) => child != null));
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

function scaled(count, base, units) {
  const power = units.findLastIndex((_, k) => k === 0 || count >= base ** k);
  return (count / base ** power).toFixed(power ? 1 : 0) + units[power];
}

const bytes = (count) => scaled(count, 1024, [" B", " KiB", " MiB", " GiB"]);
const amount = (count) => scaled(count, 1000, ["", " k", " M", " G"]);
const brief = (number) => {
  const size = Math.abs(number);
  return size && (size < 1e-3 || size >= 1e6) ? number.toExponential(1) : String(Number(number.toPrecision(3)));
};
const duration = (ms) => (ms < 1 ? `${(ms * 1000).toFixed(ms < 0.01 ? 1 : 0)} µs` : `${brief(ms)} ms`);
const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${(share * 100).toFixed(1)}%`);
const typeOf = (tensor) => `${tensor.type}[${tensor.shape.join(", ")}]`;
const rangeOf = (tensor) => (tensor?.min == null ? "" : `${brief(tensor.min)} to ${brief(tensor.max)}`);

const MOVEMENT = /SHAPE|SLICE|PAD|CONCAT|TRANSPOSE$|SPLIT|PACK|GATHER|SQUEEZE|EXPAND|TILE|QUANTIZE|CAST|_TO_/;

// A node's colour. The graph's inputs and outputs count as nodes too, with no index.
function kindOf(node) {
  if (node.index == null) return "border";
  return node.multiplyAdds ? "weighted" : MOVEMENT.test(node.op) ? "movement" : "arithmetic";
}

// Gives a graph `rows`, and each tensor its `writer` and `readers`. Nodes that became constants get no row.
function connect(graph) {
  const border = (op, inputs, outputs) => ({ op, inputs, outputs, options: {}, calls: [] });
  const isFolded = (node) => !node.ms && node.outputs.length && node.outputs.every((k) => graph.tensors[k].constant);
  graph.rows = [
    ...graph.inputs.map((k) => border("input", [], [k])),
    ...graph.nodes.filter((node) => !isFolded(node)),
    ...graph.outputs.map((k) => border("output", [k], [])),
  ];
  for (const tensor of graph.tensors) tensor.readers = [];
  for (const node of graph.rows) {
    node.tensor = graph.tensors[node.outputs[0] ?? node.inputs[0]];
    node.clipped = node.tensor?.clipped;
    for (const k of node.outputs) graph.tensors[k].writer = node;
    for (const k of new Set(node.inputs)) graph.tensors[k].readers.push(node);
  }
}
