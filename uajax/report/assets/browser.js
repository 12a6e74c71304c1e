"use strict";
// The case browser. `cases.py` writes its data. Users' text only ever goes into text nodes.
(async () => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("data").textContent);
  const steps = data.hours.length - 1;
  const width = data.features.length;
  const LISTED = 200;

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

  async function terms({ scale, codes }) {
    const bytes = new Int8Array(await unpack(codes));
    const plane = bytes.length / 4;
    return (n, k) => {
      const code = (p) => bytes[p * plane + (n * plane) / scale.length + k];
      const [mean, low, high] = [0, 1, 2].map((p) => (scale[n] * code(p) * Math.abs(code(p))) / 127 ** 2);
      return { mean, low, high, share: code(3) / 100, sure: low > 0 || high < 0 };
    };
  }

  const [cell, total] = await Promise.all([data.cells, data.totals].map(terms));
  const [values, attention, sigma] = await Promise.all([data.values, data.attention, data.sigma].map(floats));

  const percent = (x) => `${(100 * x).toFixed(x > 0 && x < 0.1 ? 1 : 0)}%`;
  const signed = (x, digits) => (x < 0 ? "−" : "+") + Math.abs(x).toFixed(digits);
  const interval = (t, d) => `${signed(t.mean, d)} (${signed(t.low, d)} to ${signed(t.high, d)})`;
  const short = (x) => String(Math.abs(x) >= 100 && Math.abs(x) < 1e4 ? Math.round(x) : +x.toPrecision(3));
  const span = (t) => [t, t + 1].map((k) => short(data.hours[k])).join(data.hours[t] < 0 ? " to " : "–") + " h";

  function add(parent, tag, text = "", attributes = {}) {
    const node = parent.appendChild(document.createElement(tag));
    node.textContent = text;
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  }

  function tile(row, term, largest, text, what, columns = 1) {
    const node = add(row, "td", text, { class: "tile", colspan: columns, tabindex: -1 });
    const strength = Math.min(Math.abs(term.mean) / largest, 1) * 0.85;
    const full = term.mean > 0 ? [213, 94, 0] : [0, 114, 178];
    const colour = `rgb(${full.map((c) => Math.round(239 + (c - 239) * strength))})`;
    const side = term.sure ? 100 : 20 + 50 * Math.max(2 * term.share - 1, 0);
    node.style.backgroundImage = `linear-gradient(${colour}, ${colour})`;
    node.style.backgroundSize = `${side}% ${side}%`;
    node.onmouseenter = node.onfocus = () => {
      byId("detail").textContent =
        `${what}. Contribution ${interval(term, data.digits + 1)}; the sign holds in ${percent(term.share)} of samples.`;
    };
  }

  function seriesTiles(row, n, f, largest, first) {
    let latest = NaN;
    for (let t = first; t < steps; t++) {
      const value = values[(n * steps + t) * width + f];
      const measured = !Number.isNaN(value);
      if (measured) latest = value;
      const amount = `${+latest.toPrecision(4)} ${data.units[f]}`.trim();
      const absent = Number.isNaN(latest) ? "not measured so far" : `not measured; earlier ${amount}`;
      const what = `${data.features[f]}, ${span(t)}: ${measured ? `mean ${amount}` : absent}`;
      tile(row, cell(n, t * width + f), largest, !measured ? "" : steps - first <= 12 ? short(value) : "·", what);
    }
  }

  function drawMap(n) {
    const map = byId("map");
    map.replaceChildren();
    const names = [...data.features, ...data.static.map(([name]) => name)];
    const sizes = names.map((_, k) =>
      k < width
        ? Array.from({ length: steps }, (_, t) => Math.abs(cell(n, t * width + k).mean))
        : [Math.abs(total(n, k).mean)],
    );
    const largest = sizes.flat().reduce((a, b) => Math.max(a, b), 1e-6);
    const sums = sizes.map((own) => own.reduce((a, b) => a + b));

    const head = add(map, "tr");
    add(head, "th");
    // A per-step prediction early in its segment is padded at the start.
    const padded = data.at ? attention.slice(n * steps, (n + 1) * steps).findIndex((a) => a > 0) : 0;
    const first = Math.max(padded, 0);
    const every = Math.ceil((steps - first) / 12);
    for (let t = first; t < steps; t += every) {
      const text = every === 1 ? span(t) : `${short(data.hours[t])} h`;
      add(head, "th", text, { scope: "col", colspan: Math.min(every, steps - t) });
    }
    add(head, "th", `total (${percent(data.level)} interval)`, { scope: "col" });
    for (const [name, source] of [["attention", attention], ["its doubt, σ", sigma]]) {
      const row = add(map, "tr");
      add(row, "th", name, { scope: "row" });
      for (let t = first; t < steps; t += every) {
        const own = source.slice(n * steps + t, n * steps + Math.min(t + every, steps));
        const sum = own.reduce((a, b) => a + b);
        const text = source === sigma ? (sum / own.length).toFixed(2) : percent(sum);
        add(row, "td", text, { colspan: own.length });
      }
    }
    for (const k of names.map((_, k) => k).sort((a, b) => sums[b] - sums[a])) {
      const row = add(map, "tr");
      add(row, "th", data.units[k] ? `${names[k]} (${data.units[k]})` : names[k], { scope: "row" });
      if (k < width) {
        seriesTiles(row, n, k, largest, first);
      } else {
        const value = data.static[k - width][1][n];
        tile(row, total(n, k), largest, value, `${names[k]}: ${value}`, steps - first);
      }
      add(row, "td", interval(total(n, k), data.digits), { class: total(n, k).sure ? "n sure" : "n" });
    }
  }

  function show(n) {
    const when = data.at ? ` at hour ${short(data.at[n])}` : "";
    const [bias, sum] = [data.bias[n], data.logit[n]].map((x) => signed(x, data.digits));
    byId("title").textContent = `Case ${data.ids[n]}${when}`;
    byId("target").textContent = data.targets[n];
    byId("summary").textContent =
      `${data.sentences[n]} From a baseline of ${bias}, the totals below lead to a ${data.scaleName} of ${sum}.`;
    byId("detail").textContent = "";
    for (const button of byId("list").children) {
      button.setAttribute("aria-pressed", button.value === String(n));
    }
    drawMap(n);
  }

  const answered = (n) => !data.declined[n];
  const groups = {
    all: () => true,
    confident: answered,
    declined: (n) => !answered(n),
    wrong: (n) => data.wrong[n],
  };

  function list() {
    const query = byId("search").value.trim().toLowerCase();
    const exact = (n) => data.ids[n].toLowerCase() === query;
    const found = data.ids
      .map((_, n) => n)
      .filter((n) => groups[byId("group").value](n) && data.ids[n].toLowerCase().includes(query))
      .sort((a, b) => exact(b) - exact(a) || data.order[b] - data.order[a]);
    const rest = found.length > LISTED ? `; the ${LISTED} highest are listed` : "";
    byId("count").textContent = `${found.length} ${found.length === 1 ? "case" : "cases"}${rest}`;
    byId("list").replaceChildren();
    for (const n of found.slice(0, LISTED)) {
      const text = `${data.ids[n]} · ${data.captions[n]}`;
      add(byId("list"), "button", text, { value: n }).onclick = () => show(n);
    }
    if (found.length) return show(found[0]);
    for (const id of ["summary", "detail", "map"]) byId(id).replaceChildren();
    byId("title").textContent = "No case matches";
  }

  byId("group").onchange = byId("search").oninput = list;
  list();
})();
