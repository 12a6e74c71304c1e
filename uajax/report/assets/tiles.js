// A variable as a row of tiles, one for each step.
function makeView({ model, place, columns, term, at }, scale) {
  const [steps, width] = [model.steps.length - 1, model.usual.length];
  const ofCase = (column) => column.slice(place * steps, (place + 1) * steps);
  const [attention, sigma] = [columns.attention, columns.sigma].map(ofCase);
  // A per-step prediction early in its segment is padded at the start.
  const first = at === null ? 0 : Math.max(attention.findIndex((a) => a !== 0), 0);
  const shown = Array.from({ length: steps - first }, (_, k) => first + k);
  const index = (t, f) => (place * steps + t) * width + f;
  const timeOf = (t) => model.steps[t] + (at ?? 0);
  const largest = most([1e-6, ...shown.flatMap((t) => model.usual.map((_, f) => Math.abs(term("mark", index(t, f)).mean)))]);

  function colourOf(mean) {
    const strength = Math.min(Math.abs(mean) / largest, 1) * 0.85;
    const full = mean > 0 ? [213, 94, 0] : [0, 114, 178];
    return `rgb(${full.map((c) => Math.round(239 + (c - 239) * strength))})`;
  }
  addScale(scale, largest, model.digits, (item, mean) => (add(item, "span", "", { class: "swatch" }).style.background = colourOf(mean)));

  function describe(t, f, latest) {
    const value = columns.value[index(t, f)];
    const absent = Number.isNaN(latest) ? "not measured so far" : `not measured; earlier ${amount(model, f, latest)}`;
    const weight = attention[t] > 0 ? `; the step’s attention is ${percent(attention[t])}` : "";
    const doubt = sigma[t] > 0 ? `, with σ ${sigma[t].toFixed(2)}` : "";
    const span = `${model.timeUnit} ${short(timeOf(t))} to ${short(timeOf(t + 1))}`;
    return `${model.titles[f]}, ${span}: ${Number.isNaN(value) ? absent : `mean ${amount(model, f, value)}`}${weight}${doubt}`;
  }

  function draw(parent, f) {
    const chart = add(parent, "div", "", { class: "chart" });
    const row = add(chart, "div", "", { class: "tiles" });
    let latest = NaN;
    const marks = shown.map((t) => {
      const [mark, value] = [term("mark", index(t, f)), columns.value[index(t, f)]];
      if (!Number.isNaN(value)) latest = value;
      const node = add(row, "span", Number.isNaN(value) ? "" : shown.length <= 12 ? short(value) : "·", { class: "tile" });
      node.style.backgroundImage = `linear-gradient(${colourOf(mark.mean)}, ${colourOf(mark.mean)})`;
      node.style.backgroundSize = mark.sure ? "100% 100%" : "50% 50%";
      return { ...mark, node, what: describe(t, f, latest) };
    });
    addAxis(chart, timeOf(first), timeOf(steps), model.timeUnit);
    explore(chart, `Steps of ${model.titles[f]}`, marks, model.digits);
  }

  return { draw };
}
