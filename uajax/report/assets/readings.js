// A variable as its real readings on a time axis, each marked by its contribution.
function makeView({ model, place, columns, term, at, observedAgainst }, scale) {
  const [HIGH, EDGE, SLIGHT] = [64, 11, 1.6];
  const first = columns.count.slice(0, place).reduce((a, b) => a + b, 0);
  const all = Array.from({ length: columns.count[place] }, (_, k) => {
    const [i, flags] = [first + k, columns.flags[first + k]];
    const reading = { f: columns.variable[i], time: columns.time[i], value: columns.value[i] };
    const mark = term("mark", i);
    return { ...mark, ...reading, offsets: observedAgainst(reading.f, mark.mean, reading.value), doubted: flags & 1, ignored: flags & 2, inTrend: flags & 4 };
  });
  const end = at ?? model.steps.at(-1);
  const start = least([end + model.steps[0] - model.steps.at(at === null ? -1 : 1), ...all.map((r) => r.time)]);
  const x = (time) => (100 * (time - start)) / (end - start || 1);
  const largest = most([1e-6, ...all.map((r) => Math.abs(r.mean))]);
  const radiusOf = (mean) => 9 * Math.sqrt(Math.abs(mean) / largest);
  if (all.length) {
    addScale(scale, largest, model.digits, (item, mean) => {
      const svg = add(item, "svg", "", { viewBox: "-10 -10 20 20" });
      add(svg, "circle", "", { r: radiusOf(mean), class: direction({ mean, sure: true }) });
    });
  }

  function describe(r) {
    const doubt = r.ignored ? ", doubted and mostly ignored" : r.doubted ? ", possibly wrong but mostly believed" : "";
    const trend = r.inTrend ? ", which counts only as the start of the trend" : r.offsets ? ", which is an offset" : "";
    return `${model.titles[r.f]} ${amount(model, r.f, r.value)} at ${model.timeUnit.slice(0, -1)} ${short(r.time)}${doubt}${trend}`;
  }

  // From the readings that start the trend to the late ones, coloured by what all of them add.
  function addTrend(svg, believed, y, total) {
    const [from, to] = [believed[0].time, believed.at(-1).time];
    const [early, late] = [(r) => r.time <= from + (to - from) / 4, (r) => r.time >= to - (to - from) / 4].map((part) => {
      const values = believed.filter(part).map((r) => r.value);
      return y(values.reduce((a, b) => a + b) / values.length);
    });
    add(svg, "line", "", { x1: `${x(from)}%`, x2: `${x(to)}%`, y1: early, y2: late, class: `trend ${direction(total)}` });
  }

  function draw(parent, f, total) {
    const readings = all.filter((r) => r.f === f);
    if (!readings.length) return;
    const believed = readings.filter((r) => !r.ignored);
    const span = [...model.usual[f], ...believed.map((r) => r.value)];
    const [low, high] = [least(span), most(span)];
    const share = (v) => (high > low ? Math.min(Math.max((v - low) / (high - low), -0.1), 1.1) : 0.5);
    const y = (v) => HIGH - EDGE - (HIGH - 2 * EDGE) * share(v);
    const chart = add(parent, "div", "", { class: "chart" });
    const svg = add(chart, "svg", "", { height: HIGH, "aria-hidden": true });
    const median = y(model.usual[f][1]);
    add(svg, "line", "", { x2: "100%", y1: median, y2: median, class: "median" });
    add(svg, "text", short(model.usual[f][1]), { x: "100%", dx: 12, y: median, class: "faint" });
    const stretched = add(svg, "svg", "", { viewBox: `0 0 100 ${HIGH}`, preserveAspectRatio: "none" });
    add(stretched, "polyline", "", { points: believed.map((r) => `${x(r.time)},${y(r.value)}`).join(" ") });
    if (believed.some((r) => r.inTrend && radiusOf(r.mean) >= SLIGHT)) addTrend(svg, believed, y, total);
    const strongest = most(readings.map((r) => (r.inTrend ? 0 : Math.abs(r.mean))));
    let labelled = false;
    for (const r of readings) {
      const [cx, cy, radius] = [`${x(r.time)}%`, y(r.value), r.inTrend || r.ignored ? 0 : radiusOf(r.mean)];
      r.what = describe(r);
      r.node = add(svg, "circle", "", { cx, cy, r: Math.max(radius, SLIGHT), class: `mark ${radius < SLIGHT ? "slight" : direction(r)}` });
      if (r.doubted) add(svg, "text", r.ignored ? "×" : "?", { x: cx, y: cy, dx: r.ignored ? 0 : -radius - 5, class: "doubt" });
      if (!labelled && !r.inTrend && Math.abs(r.mean) === strongest) {
        const side = x(r.time) > 80 ? -1 : 1;
        add(svg, "text", short(r.value), { x: cx, y: cy, dx: side * (radius + 4 + 9 * (side < 0 && r.doubted)), class: side < 0 ? "value left" : "value" });
        labelled = true;
      }
    }
    addAxis(chart, start, end, model.timeUnit);
    explore(chart, `Readings of ${model.titles[f]}`, readings, model.digits);
  }

  return { draw, count: (f) => all.filter((r) => r.f === f).length };
}
