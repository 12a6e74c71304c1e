// The list of cases, and the one that is shown. The list and the map are one tab stop each.
(async () => {
  const PAGE = 40;
  const draw = await makeView();
  const state = { found: [], page: 0, hidden: 0, shown: null };
  const linkTo = (n) => `#case=${encodeURIComponent(data.ids[n])}`;

  function show(n) {
    const when = data.at ? ` at hour ${short(data.at[n])}` : "";
    const [bias, sum] = [data.bias[n], data.logit[n]].map((x) => signed(x, data.digits));
    state.shown = n;
    byId("title").textContent = `Case ${data.ids[n]}${when}`;
    byId("link").setAttribute("href", linkTo(n));
    byId("target").textContent = data.targets[n];
    byId("summary").textContent =
      `${data.sentences[n]} From a baseline of ${bias}, the totals below lead to a ${data.scaleName} of ${sum}.`;
    for (const button of byId("list").children) {
      button.setAttribute("aria-selected", button.value === String(n));
      button.tabIndex = button.value === String(n) ? 0 : -1;
    }
    byId("notes").textContent = data.notes[n];
    for (const id of ["detail", "scale", "map"]) byId(id).replaceChildren();
    draw(byId("map"), n, byId("scale"));
    // A printed table repeats its head on every page, so no part of a map is without its id.
    const [columns, head] = [byId("map").rows[0], byId("map").createTHead()];
    add(add(head, "tr", "", { class: "whose" }), "th", byId("title").textContent, { colspan: 3 });
    head.append(columns);
    byId("map").querySelector("[tabindex]")?.setAttribute("tabindex", 0);
  }

  const groups = {
    all: () => true,
    confident: (n) => !data.declined[n],
    declined: (n) => data.declined[n],
    wrong: (n) => data.wrong[n],
    missed: (n) => data.missed[n],
    alarms: (n) => data.wrong[n] && !data.missed[n],
  };
  const orders = {
    falling: (a, b) => data.order[b] - data.order[a],
    rising: (a, b) => data.order[a] - data.order[b],
    id: (a, b) => data.ids[a].localeCompare(data.ids[b], "en", { numeric: true }),
  };

  function find() {
    const query = byId("search").value.trim().toLowerCase();
    const exact = (n) => data.ids[n].toLowerCase() === query;
    const matching = data.ids.map((_, n) => n).filter((n) => data.ids[n].toLowerCase().includes(query));
    state.found = matching
      .filter(groups[byId("group").value])
      .sort((a, b) => exact(b) - exact(a) || orders[byId("sort").value](a, b));
    state.hidden = query ? matching.length - state.found.length : 0;
    goTo(0);
  }

  // Shows the case at this place among those found, and lists its page.
  function goTo(place) {
    const { found, hidden } = state;
    const first = (state.page = Math.floor(place / PAGE)) * PAGE;
    const listed = found.slice(first, first + PAGE);
    const count = found.length > PAGE ? `${first + 1} to ${first + listed.length} of ${found.length} cases` : `${found.length} ${found.length === 1 ? "case" : "cases"}`;
    const note = hidden ? `; the filter hides ${hidden} that ${hidden === 1 ? "matches" : "match"} your search. Show all to see ${hidden === 1 ? "it" : "them"}` : "";
    byId("count").textContent = count + note;
    byId("previous").disabled = !first;
    byId("next").disabled = first + PAGE >= found.length;
    byId("link").hidden = !found.length;
    byId("list").replaceChildren();
    for (const n of listed) {
      add(byId("list"), "button", `${data.ids[n]} · ${data.captions[n]}`, { value: n, role: "option" }).onclick = () => show(n);
    }
    if (found.length) return show(found[place]);
    for (const id of ["summary", "notes", "detail", "scale", "map"]) byId(id).replaceChildren();
    byId("title").textContent = "No case matches";
  }

  byId("list").onkeydown = (event) => {
    const [place, last] = [state.found.indexOf(state.shown), state.found.length - 1];
    const steps = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, PageDown: PAGE, PageUp: -PAGE, End: last, Home: -last };
    if (!(event.key in steps)) return;
    event.preventDefault();
    goTo(Math.min(Math.max(place + steps[event.key], 0), last));
    byId("list").querySelector('[tabindex="0"]').focus();
  };

  byId("map").onkeydown = (event) => {
    const step = { ArrowRight: [0, 1], ArrowLeft: [0, -1], ArrowDown: [1, 0], ArrowUp: [-1, 0] }[event.key];
    if (!step) return;
    event.preventDefault();
    const rows = [...byId("map").rows].map((row) => [...row.querySelectorAll("[tabindex]")]).filter((row) => row.length);
    const at = rows.findIndex((row) => row.includes(event.target));
    const row = rows[at + step[0]] ?? rows[at];
    const target = row[Math.min(Math.max(rows[at].indexOf(event.target) + step[1], 0), row.length - 1)];
    for (const node of rows.flat()) node.setAttribute("tabindex", node === target ? 0 : -1);
    target.focus();
  };

  function follow() {
    const n = data.ids.findIndex((_, n) => new URL(linkTo(n), location.href).hash === location.hash);
    if (n < 0) return;
    [byId("group").value, byId("search").value] = ["all", ""];
    find();
    goTo(state.found.indexOf(n));
    byId("case").scrollIntoView();
  }

  byId("previous").onclick = () => goTo((state.page - 1) * PAGE);
  byId("next").onclick = () => goTo((state.page + 1) * PAGE);
  byId("group").onchange = byId("sort").onchange = byId("search").oninput = find;
  onhashchange = follow;
  find();
  follow();
})();
