"use strict";
// What the case browser and its two views share. `cases.py` writes the data. Users' text only ever
// goes into text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const width = data.features.length;

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

async function floats(text) {
  const planes = new Uint8Array(await unpack(text));
  const n = planes.length / 3;
  const bits = new Uint32Array(n);
  for (let i = 0; i < n; i++) {
    bits[i] = (planes[i] << 8) | (planes[n + i] << 16) | (planes[2 * n + i] << 24);
  }
  return new Float32Array(bits.buffer);
}

async function terms({ scale, starts, codes }) {
  const bytes = new Int8Array(await unpack(codes));
  const plane = bytes.length / 4;
  return (n, k) => {
    const code = (p) => bytes[p * plane + starts[n] + k];
    const [mean, low, high] = [0, 1, 2].map((p) => (scale[n] * code(p) * Math.abs(code(p))) / 127 ** 2);
    return { mean, low, high, share: code(3) / 100, sure: low > 0 || high < 0 };
  };
}

const percent = (x) => `${(100 * x).toFixed(x > 0 && x < 0.1 ? 1 : 0)}%`;
const signed = (x, digits) => (x < 0 ? "−" : "+") + Math.abs(x).toFixed(digits);
const interval = (t, d) => `${signed(t.mean, d)} (${signed(t.low, d)} to ${signed(t.high, d)})`;
const short = (x) => String(Math.abs(x) >= 100 && Math.abs(x) < 1e4 ? Math.round(x) : +x.toPrecision(3));

function add(parent, tag, text = "", attributes = {}) {
  const node = parent.appendChild(document.createElementNS(tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI, tag));
  node.textContent = text;
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function tell(node, what, term) {
  node.setAttribute("tabindex", -1);
  node.setAttribute("aria-label", what);
  node.onmouseenter = node.onfocus = () => {
    byId("detail").textContent =
      `${what}. Contribution ${interval(term, data.digits + 1)}; the sign holds in ${percent(term.share)} of samples.`;
  };
}

const withUnit = (name, k) => (data.units[k] ? `${name} (${data.units[k]})` : name);

function addTotal(row, term) {
  const cell = add(row, "td", interval(term, data.digits), { class: term.sure ? "n sure" : "n" });
  tell(cell, `${row.firstChild.textContent}, in total`, term);
}

// A key to the marks' scale: `mark` draws the one for a contribution.
function addScale(parent, largest, mark) {
  add(parent, "span", "Scale: ");
  for (const share of [-1, -0.25, 0.25, 1]) {
    const item = add(parent, "span", "", { class: "step" });
    mark(item, share * largest);
    add(item, "span", signed(share * largest, data.digits + (largest < 0.2)));
  }
}
