// The list of cases, and the one that is shown.
(async () => {
  const LISTED = 200;
  const draw = await makeView();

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
    byId("notes").textContent = data.notes[n];
    byId("map").replaceChildren();
    draw(byId("map"), n);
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
    for (const id of ["summary", "notes", "detail", "map"]) byId(id).replaceChildren();
    byId("title").textContent = "No case matches";
  }

  byId("group").onchange = byId("search").oninput = list;
  list();
})();
