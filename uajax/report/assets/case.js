// One case: the path to its risk, and then its record by groups of inputs.
function drawCase(opened) {
  byId("summary").textContent = opened.summary;
  for (const [words, figure] of opened.path) {
    const step = add(byId("path"), "li");
    add(step, "span", words);
    add(step, "strong", figure);
  }
  for (const note of opened.notes ?? []) add(byId("notes"), "li", note);
  byId("command").textContent = opened.command ?? "";
  byId("elsewhere").hidden = !opened.command;
  byId("record").hidden = Boolean(opened.command);
  if (!opened.command) drawRecord(opened);
}

function drawRecord(opened) {
  const { model, place, term } = opened;
  const [variables, view] = [model.usual.length, makeView(opened, byId("scale"))];
  const groups = model.groups.map((name, g) => ({ name, members: model.members[g], ...term("group", place * model.groups.length + g) }));
  const largest = most([1e-6, ...groups.flatMap((group) => [-group.low, group.high])]);
  byId("target").textContent = opened.target;
  if (opened.at === null && model.steps.at(-1) <= 0) add(byId("scale"), "span", "Times count back from the prediction.");

  function addTerm(parent, name, figure, isNews = true) {
    const named = add(parent, "span", name, { class: "name" });
    if (figure.offsets && isNews) add(named, "span", `${figure.offsets}.`, { class: "observed" });
    add(parent, "span", interval(figure, model.digits), { class: `figure ${figure.offsets ? "offset" : figure.sure ? "sure" : ""}` });
  }

  function addBar(parent, group) {
    const svg = add(parent, "svg", "", { class: "bar", "aria-hidden": true });
    const x = (value) => `${50 + (46 * value) / largest}%`;
    add(svg, "line", "", { x1: "50%", x2: "50%", y2: "100%", class: "zero" });
    add(svg, "line", "", { x1: x(group.low), x2: x(group.high), y1: "50%", y2: "50%", class: direction(group) });
    add(svg, "circle", "", { cx: x(group.mean), cy: "50%", r: 4, class: direction(group) });
  }

  // An input's terms, each with its name and perhaps a chart.
  function termsOf(k) {
    const [title, unit] = [model.titles[k], model.units[k]];
    if (k >= variables) {
      const text = opened.static[k - variables];
      return [{ name: `${title}: ${text} ${text === "unknown" ? "" : unit}`.trim(), ...term("static", place * opened.static.length + k - variables) }];
    }
    const values = { name: unit ? `${title} (${unit})` : title, input: k, chart: k, ...term("values", place * variables + k) };
    values.offsets = opened.observedAgainst(k, values.mean);
    if (!view.count) return [values];
    const isCode = model.usual[k].every((value) => value === 1); // which has no value
    const verb = isCode ? "recorded" : "measured";
    const often = [`never ${verb}`, `${verb} once`][view.count(k)] ?? `${verb} ${view.count(k)} times`;
    const measured = { input: k, name: `That ${title} was ${often}`, ...term("measured", place * variables + k) };
    if (isCode) measured.offsets = opened.observedAgainst(k, measured.mean);
    return view.count(k) || values.mean ? [values, measured] : [measured];
  }

  const total = (terms) => terms.reduce((sum, { mean }) => sum + mean, 0);
  groups.sort((a, b) => Math.abs(b.mean) - Math.abs(a.mean));
  let unfolded = 0;
  for (const group of groups) {
    const details = add(byId("map"), "details");
    const summary = add(details, "summary", "", { "data-whose": byId("title").textContent });
    const members = group.members.map(termsOf).sort((a, b) => (total(b) - total(a)) * group.mean);
    // A group is a mere offset if all the members that push it notably are.
    const pushing = members.filter((terms) => total(terms) / total(members[0]) > 0.25);
    const offsets = pushing.map((terms) => opened.observedAgainst(terms[0].input, group.mean));
    group.offsets = offsets.every(Boolean) ? offsets[0] : undefined;
    const hasParts = members.flat().length > 1 || "chart" in members[0][0];
    addTerm(summary, hasParts ? group.name : members[0][0].name, group);
    if (!hasParts) {
      summary.tabIndex = -1;
      summary.className = "whole";
    }
    addBar(summary, group);
    details.fill = () => {
      if (!hasParts || details.children.length > 1) return;
      if (members.length > 1) add(details, "p", "These move together, so their parts are less well known than their sum.", { class: "key" });
      for (const part of members.flat()) {
        const member = add(details, "div", "", { class: "member" });
        addTerm(add(member, "div", "", { class: "term" }), part.name, part, part.offsets !== group.offsets);
        if ("chart" in part) view.draw(member, part.chart, part);
      }
    };
    details.ontoggle = details.fill;
    // A lone variable has no parts that could mislead, so the strongest ones start open.
    if (members.length === 1 && "chart" in members[0][0] && unfolded++ < 3) unfold(details);
  }
}

function unfold(details) {
  details.fill();
  details.open = true;
}

byId("unfold").onclick = onbeforeprint = () => [...byId("map").children].forEach(unfold);
