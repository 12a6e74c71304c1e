// A case as its real readings on a time axis, each marked by its contribution.
async function makeView() {
  const [WIDE, HIGH, EDGE] = [560, 46, 9];
  const [reading, total] = await Promise.all([data.cells, data.totals].map(terms));
  const columns = [data.times, data.values, data.variables, data.doubted];
  const [times, values, variables, doubted] = await Promise.all(columns.map(floats));
  const extreme = (numbers, pick) => numbers.reduce((a, b) => pick(a, b));
  const radiusOf = (mean, largest) => 8 * Math.sqrt(Math.abs(mean) / largest);
  const canvas = (cell, high) => add(cell, "svg", "", { viewBox: `0 0 ${WIDE + 60} ${high}` });

  function band(svg, f, own, x, largest) {
    const trusted = own.filter((r) => !r.doubted);
    const span = [...data.usual[f], ...trusted.map((r) => r.value)];
    const [low, high] = [Math.min, Math.max].map((pick) => extreme(span, pick));
    const share = (v) => (high > low ? Math.min(Math.max((v - low) / (high - low), -0.1), 1.1) : 0.5);
    const y = (v) => HIGH - EDGE - (HIGH - 2 * EDGE) * share(v);
    const median = y(data.usual[f][1]);
    add(svg, "line", "", { x2: WIDE, y1: median, y2: median, class: "median" });
    add(svg, "text", short(data.usual[f][1]), { x: WIDE + 28, y: median, class: "faint" });
    add(svg, "polyline", "", { points: trusted.map((r) => `${x(r.time)},${y(r.value)}`).join(" ") });
    const strongest = extreme(own, (a, b) => (Math.abs(b.mean) > Math.abs(a.mean) ? b : a));
    for (const r of own) {
      const [cx, cy, radius] = [x(r.time), y(r.value), radiusOf(r.mean, largest)];
      const look = radius < 1.3 ? "slight" : `${r.mean > 0 ? "up" : "down"} ${r.sure ? "full" : ""}`;
      const mark = r.doubted
        ? add(svg, "text", "×", { x: cx, y: cy, class: "mark cross" })
        : add(svg, "circle", "", { cx, cy, r: Math.max(radius, 1.3), class: `mark ${look}` });
      const amount = `${+r.value.toPrecision(4)} ${data.units[f]}`.trim();
      tell(mark, `${data.features[f]} ${amount} at hour ${short(r.time)}${r.doubted ? ", doubted" : ""}`, r);
      if (r === strongest) add(svg, "text", short(r.value), { x: cx + radius + 4, y: cy, class: "value" });
    }
  }

  return (map, n, scale) => {
    const [first, next] = data.cells.starts.slice(n, n + 2);
    const all = Array.from({ length: next - first }, (_, k) => {
      const i = first + k;
      return { ...reading(n, k), time: times[i], value: values[i], f: variables[i], doubted: doubted[i] };
    });
    const end = data.at ? data.at[n] : data.hours.at(-1);
    const start = data.at ? extreme([end - 1, ...all.map((r) => r.time)], Math.min) : data.hours[0];
    const x = (time) => EDGE + ((WIDE - 2 * EDGE) * (time - start)) / (end - start);
    const largest = extreme([1e-6, ...all.map((r) => Math.abs(r.mean))], Math.max);
    if (all.length) {
      addScale(scale, largest, (item, mean) => {
        const svg = add(item, "svg", "", { viewBox: "-9 -9 18 18" });
        add(svg, "circle", "", { r: radiusOf(mean, largest), class: `full ${mean > 0 ? "up" : "down"}` });
      });
    }

    const head = add(map, "tr");
    add(head, "th");
    const axis = canvas(add(head, "th", "", { class: "band" }), 16);
    for (const time of [0, 1, 2, 3, 4].map((k) => start + (k * (end - start)) / 4)) {
      add(axis, "text", `${short(time)} h`, { x: x(time) - 6, y: 8 });
    }
    add(head, "th", `total (${percent(data.level)} interval)`, { scope: "col" });

    const rows = data.static.map(([name, own], g) => [withUnit(name, width + g), total(n, width + g), own[n]]);
    data.features.forEach((name, f) => {
      const own = all.filter((r) => r.f === f);
      if (own.length) rows.push([withUnit(name, f), total(n, f), (svg) => band(svg, f, own, x, largest)]);
      const text = ["never measured", "measured once"][own.length] ?? `measured ${own.length} times`;
      rows.push([`${name}, being measured`, total(n, width + data.static.length + f), text]);
    });
    for (const [name, term, content] of rows.sort((a, b) => Math.abs(b[1].mean) - Math.abs(a[1].mean))) {
      const row = add(map, "tr", "", { class: "term" });
      add(row, "th", name, { scope: "row" });
      if (typeof content === "string") add(row, "td", content);
      else content(canvas(add(row, "td"), HIGH));
      addTotal(row, term);
    }
  };
}
