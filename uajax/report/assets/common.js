"use strict";
// What the case browser and its two views share. `cases.py` writes the data. Users' text only ever
// goes into text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

async function floats(text) {
  const planes = new Uint8Array(await unpack(text).arrayBuffer());
  const n = planes.length / 3;
  const bits = new Uint32Array(n);
  for (let i = 0; i < n; i++) {
    bits[i] = (planes[i] << 8) | (planes[n + i] << 16) | (planes[2 * n + i] << 24);
  }
  return new Float32Array(bits.buffer);
}

// A case's texts, its model and, if the page holds its record, the arrays of its block.
async function openCase({ block, place }) {
  const { model: number, texts, numbers } = data.blocks[block];
  const model = data.models[number];
  const arrays = await Promise.all(Object.entries(numbers ?? {}).map(async ([name, text]) => [name, await floats(text)]));
  const columns = Object.fromEntries(arrays);
  function term(name, i) {
    const [mean, low, high] = ["Mean", "Low", "High"].map((end) => columns[name + end][i] / 10 ** (model.digits + 1));
    return { mean, low, high, sure: low > 0 || high < 0 };
  }
  const told = (await unpack(texts).json())[place];
  // What was observed in the cases that share an extreme of variable k, if an effect goes against it.
  // A single reading counts only if it lies on the extreme's side of the usual value.
  function observedAgainst(k, effect, value) {
    const isOnSide = (side) => value === undefined || side * (value - model.usual[k][1]) >= 0;
    return told.extremes.find(([variable, side, sign]) => variable === k && sign * effect < 0 && isOnSide(side))?.[3];
  }
  return { ...told, model, place, columns, term, observedAgainst };
}

const percent = (x) => `${(100 * x).toFixed(x > 0 && x < 0.1 ? 1 : 0)}%`;
const signed = (x, digits) => (+x.toFixed(digits) ? (x < 0 ? "−" : "+") : "") + Math.abs(x).toFixed(digits);
const interval = (t, d) => `${signed(t.mean, d)} (${signed(t.low, d)} to ${signed(t.high, d)})`;
const short = (x) => String(Math.abs(x) >= 100 && Math.abs(x) < 1e6 ? Math.round(x) : +x.toPrecision(3));
const amount = (model, f, value) => `${+value.toPrecision(4)} ${model.units[f]}`.trim();
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const direction = (term) => `${term.offsets ? "offset" : term.mean > 0 ? "up" : "down"}${term.sure ? " full" : ""}`;

function add(parent, tag, text = "", attributes = {}) {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const node = parent.appendChild(document.createElementNS(space, tag));
  node.textContent = text;
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// Makes a chart one tab stop, within which the arrow keys and the pointer choose a mark. What the
// mark stands for is written under the chart, where it hides nothing.
function explore(chart, name, marks, digits) {
  const detail = add(chart.parentNode, "p", "", { class: "detail", role: "status" });
  let place = marks.reduce((best, mark, i) => (Math.abs(mark.mean) > Math.abs(marks[best].mean) ? i : best), 0);
  function choose(i) {
    marks[place].node.classList.remove("chosen");
    const mark = marks[(place = Math.min(Math.max(i, 0), marks.length - 1))];
    mark.node.classList.add("chosen");
    detail.textContent = `${mark.what}. Contribution ${interval(mark, digits + 1)}.`;
  }
  chart.tabIndex = 0;
  chart.setAttribute("role", "group");
  chart.setAttribute("aria-label", `${name}; choose with the arrow keys`);
  chart.onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowLeft: -1, End: marks.length, Home: -marks.length }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(place + step);
  };
  marks.forEach((mark, i) => (mark.node.onpointerenter = () => choose(i)));
  choose(place);
}

function addAxis(parent, start, end, unit) {
  const axis = add(parent, "div", "", { class: "axis", "aria-hidden": true });
  for (const share of [0, 0.25, 0.5, 0.75, 1]) {
    add(axis, "span", short(start + share * (end - start)) + (share === 1 ? ` ${unit}` : ""));
  }
}

// A key to the marks' scale: `mark` draws the one for a contribution.
function addScale(parent, largest, digits, mark) {
  add(parent, "span", "Scale: ");
  for (const share of [-1, -0.25, 0.25, 1]) {
    const item = add(parent, "span", "", { class: "step" });
    mark(item, share * largest);
    add(item, "span", signed(share * largest, digits + (largest < 0.2)));
  }
}
