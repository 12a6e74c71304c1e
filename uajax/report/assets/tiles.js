// A case as a map of tiles, one for each variable and step.
async function makeView() {
  const steps = data.hours.length - 1;
  const [cell, total] = await Promise.all([data.cells, data.totals].map(terms));
  const [values, attention, sigma] = await Promise.all([data.values, data.attention, data.sigma].map(floats));
  const span = (t) => [t, t + 1].map((k) => short(data.hours[k])).join(data.hours[t] < 0 ? " to " : "–") + " h";

  function colourOf(mean, largest) {
    const strength = Math.min(Math.abs(mean) / largest, 1) * 0.85;
    const full = mean > 0 ? [213, 94, 0] : [0, 114, 178];
    return `rgb(${full.map((c) => Math.round(239 + (c - 239) * strength))})`;
  }

  function tile(row, term, largest, text, what, columns = 1) {
    const node = add(row, "td", text, { class: "tile", colspan: columns });
    const colour = colourOf(term.mean, largest);
    const side = term.sure ? 100 : 20 + 50 * Math.max(2 * term.share - 1, 0);
    node.style.backgroundImage = `linear-gradient(${colour}, ${colour})`;
    node.style.backgroundSize = `${side}% ${side}%`;
    tell(node, what, term);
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

  return (map, n, scale) => {
    const names = [...data.features, ...data.static.map(([name]) => name)];
    const sizes = names.map((_, k) =>
      k < width
        ? Array.from({ length: steps }, (_, t) => Math.abs(cell(n, t * width + k).mean))
        : [Math.abs(total(n, k).mean)],
    );
    const largest = sizes.flat().reduce((a, b) => Math.max(a, b), 1e-6);
    const sums = sizes.map((own) => own.reduce((a, b) => a + b));
    addScale(scale, largest, (item, mean) => (add(item, "span", "", { class: "swatch" }).style.background = colourOf(mean, largest)));

    const head = add(map, "tr");
    add(head, "th");
    // A per-step prediction early in its segment is padded at the start.
    const padded = data.at ? attention.slice(n * steps, (n + 1) * steps).findIndex((a) => a !== 0) : 0;
    const first = Math.max(padded, 0);
    const every = Math.ceil((steps - first) / 12);
    for (let t = first; t < steps; t += every) {
      const text = every === 1 ? span(t) : `${short(data.hours[t])} h`;
      add(head, "th", text, { scope: "col", colspan: Math.min(every, steps - t) });
    }
    add(head, "th", `total (${percent(data.level)} interval)`, { scope: "col" });
    for (const [name, source] of [["attention", attention], ["its doubt, σ", sigma]]) {
      if (!source.some((x) => x > 0)) continue; // the model has none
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
      add(row, "th", withUnit(names[k], k), { scope: "row" });
      if (k < width) {
        seriesTiles(row, n, k, largest, first);
      } else {
        const value = data.static[k - width][1][n];
        tile(row, total(n, k), largest, value, `${names[k]}: ${value}`, steps - first);
      }
      addTotal(row, total(n, k));
    }
  };
}
