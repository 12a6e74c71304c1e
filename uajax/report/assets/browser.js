// The list of cases, and the one that is shown. The address holds all of that, so that a link, a
// reload and Back give what was seen: #case=ID&show=declined&sort=id&search=TEXT&section=NAME.
const PAGE = 40;
const cases = data.rows.map(([id, caption, order, kind, block, place]) => ({ id, caption, order, kind, block, place }));
const named = new Map(cases.map((row) => [row.id, row]));
const controls = { show: byId("group"), sort: byId("sort"), search: byId("search") };
const defaults = { show: "all", sort: "falling", search: "" };
const state = { found: [], hidden: 0, first: 0, row: null, typing: false, moved: 0 };

const compareIds = new Intl.Collator("en", { numeric: true }).compare;
const orders = {
  falling: (a, b) => b.order - a.order,
  rising: (a, b) => a.order - b.order,
  id: (a, b) => compareIds(a.id, b.id),
};

function find() {
  const [query, show] = [controls.search.value.trim().toLowerCase(), controls.show.value];
  const isExact = (row) => row.id.toLowerCase() === query;
  const isShown = (row) => show === "all" || (show === "confident" ? row.kind !== "declined" : row.kind === show);
  const matching = cases.filter((row) => row.id.toLowerCase().includes(query));
  state.found = matching.filter(isShown).sort((a, b) => isExact(b) - isExact(a) || orders[controls.sort.value](a, b));
  state.hidden = query ? matching.length - state.found.length : 0;
}

function addressOf(id, section) {
  const changed = Object.keys(controls).filter((name) => controls[name].value !== defaults[name]);
  const parts = [["case", id], ...changed.map((name) => [name, controls[name].value]), ["section", section]];
  return `#${parts.filter(([, value]) => value != null).map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&")}`;
}

function list() {
  const { found, hidden, row } = state;
  const first = (state.first = PAGE * Math.floor(Math.max(found.indexOf(row), 0) / PAGE));
  const listed = found.slice(first, first + PAGE);
  const count = found.length > PAGE ? `${first + 1} to ${first + listed.length} of ${found.length} cases` : `${found.length} ${found.length === 1 ? "case" : "cases"}`;
  const note = hidden ? `; the filter hides ${hidden} that ${hidden === 1 ? "matches" : "match"} your search. Show all to see ${hidden === 1 ? "it" : "them"}` : "";
  const hadFocus = byId("list").contains(document.activeElement);
  byId("count").textContent = count + note;
  // A disabled button would lose the keyboard's focus.
  byId("previous").setAttribute("aria-disabled", !first);
  byId("next").setAttribute("aria-disabled", first + PAGE >= found.length);
  byId("list").replaceChildren();
  for (const item of listed) {
    const attributes = { value: item.id, role: "option", "aria-selected": item === row, tabindex: item === (row ?? listed[0]) ? 0 : -1 };
    add(byId("list"), "button", `${item.id} · ${item.caption}`, attributes).onclick = () => go(item);
  }
  if (hadFocus) byId("list").querySelector('[tabindex="0"]')?.focus();
}

// Nothing of another case stays in view while this one is opened.
async function show(row, otherwise) {
  state.row = row;
  list();
  for (const id of ["summary", "path", "notes", "scale", "map"]) byId(id).replaceChildren();
  byId("title").textContent = row ? `Case ${row.id}` : otherwise;
  byId("link").hidden = byId("told").hidden = !row;
  byId("case").setAttribute("aria-busy", Boolean(row));
  if (!row) return;
  byId("link").setAttribute("href", `#case=${encodeURIComponent(row.id)}`);
  const opening = (state.opening = openCase(row));
  const opened = await opening;
  if (state.row !== row || state.opening !== opening) return;
  byId("title").append(opened.when);
  drawCase(opened);
  byId("case").setAttribute("aria-busy", false);
}

// Typing a search takes one step in the history, however many letters it has.
function go(row, typing = false) {
  const address = addressOf(row?.id);
  if (new URL(address, location.href).hash !== location.hash) {
    history[typing && state.typing ? "replaceState" : "pushState"]("seen", "", address);
  }
  state.typing = typing;
  show(row, "No case matches");
}

async function follow() {
  const isNew = history.state === null; // else the browser restores the place on the page
  const asked = new URLSearchParams(location.hash.slice(1));
  const anchor = byId(location.hash.slice(1));
  const [id, section] = anchor ? [state.row?.id, anchor.id] : [asked.get("case"), asked.get("section")];
  for (const [name, control] of anchor ? [] : Object.entries(controls)) {
    control.value = asked.get(name) ?? defaults[name];
    if (!control.value) control.value = defaults[name];
  }
  find();
  if (named.has(id) && !state.found.includes(named.get(id))) {
    [controls.show.value, controls.search.value] = [defaults.show, defaults.search];
    find();
  }
  const row = id == null ? state.found[0] : named.get(id);
  history.replaceState("seen", "", addressOf(id ?? row?.id, section));
  state.typing = false;
  await show(row, id == null ? "No case matches" : `This page has no case with the id “${id}”`);
  if (isNew) (section ? byId(section) : id != null && byId("case"))?.scrollIntoView?.();
}

function move(step) {
  const place = Math.max(state.found.indexOf(state.row), 0) + step;
  go(state.found[Math.min(Math.max(place, 0), state.found.length - 1)]);
}

byId("list").onkeydown = (event) => {
  const all = state.found.length;
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, PageDown: PAGE, PageUp: -PAGE, End: all, Home: -all }[event.key];
  if (!step || event.altKey || event.metaKey) return;
  event.preventDefault();
  // Browsers refuse more than about 20 changes of the address in a second.
  if (event.repeat && event.timeStamp - state.moved < 100) return;
  state.moved = event.timeStamp;
  move(step);
};
for (const [id, step] of [["previous", -PAGE], ["next", PAGE]]) {
  byId(id).onclick = () => state.found[state.first + step] && go(state.found[state.first + step]);
}
for (const control of Object.values(controls)) {
  control[control === controls.search ? "oninput" : "onchange"] = () => {
    find();
    go(state.found[0], control === controls.search);
  };
}
onpopstate = follow;
follow();
