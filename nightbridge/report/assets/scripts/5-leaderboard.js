// The leaderboard. The address holds all that the reader has chosen, and the controls and rows are drawn from it,
// so a link, a reload and Back agree. It looks like #trial-12, or #trial-12?text=family%3Dmlp&sort=lr.
const FIRST_ROWS = 15, MORE_ROWS = 100;
const MENUS = ["family", "source", "arm", "status"];
const MINOR_COLUMNS = ["source", "arm", "variant", "seconds"];
let state;

function readAddress() {
  const [place, query] = location.hash.slice(1).split("?");
  const given = new URLSearchParams(query);
  const linked = /^trial-(\d+)$/.exec(place);
  return {
    ...Object.fromEntries(["text", "meets", "sort", "reversed", ...MENUS].map((name) => [name, given.get(name) ?? ""])),
    rows: Number(given.get("rows")) || FIRST_ROWS,
    added: given.getAll("column").filter((name) => fields.has(name)),
    open: [...given.getAll("open"), ...(linked ? [linked[1]] : [])].map(Number), // the latest comes last
  };
}

function address({ open, added, rows, ...plain }) {
  const query = new URLSearchParams(Object.entries(plain).filter(([, value]) => value));
  if (rows !== FIRST_ROWS) query.set("rows", rows);
  for (const name of added) query.append("column", name);
  for (const trial of open.slice(0, -1)) query.append("open", trial);
  const place = open.length ? `#trial-${open.at(-1)}` : "#leaderboard";
  return query.size ? `${place}?${query}` : place;
}

// Opening or closing a trial is a step that Back undoes. Typing and sorting change the present step.
function change(changes) {
  state = { ...state, ...changes };
  draw();
  if ("open" in changes) history.pushState(null, "", address(state));
  else history.replaceState(null, "", address(state));
}

function columns() {
  const special = {
    trial: { text: (row) => html("button", { "aria-expanded": state.open.includes(row.trial) }, row.title) },
    family: { text: (row) => row.label, key: (row) => row.label },
    seconds: { title: "time", text: (row) => row.time },
    meets: { text: (row) => (row.status !== "complete" ? row.status : row.meets ? "yes" : "no") },
  };
  const names = new Set(["trial", "source", "arm", "family", "variant", ...data.shown, ...state.added, "meets", "seconds"]);
  return [...names].map((name) => {
    const field = fields.get(name) ?? { name };
    const isMinor = MINOR_COLUMNS.includes(name) && !state.added.includes(name);
    const looks = [field.kind === "word" ? "left" : "", isMinor ? "minor" : ""];
    const usual = { title: name, text: (row) => textOf(row, field), key: (row) => valueOf(row, field) };
    return { ...field, ...usual, ...special[name], look: looks.join(" ").trim() };
  });
}

function matches() {
  const tests = readFilter(state.text);
  for (const name of MENUS) {
    if (state[name]) tests.push((row) => valueOf(row, fields.get(name)) === state[name]);
  }
  if (state.meets) tests.push((row) => row.meets);
  return data.trials.filter((row) => tests.every((test) => test(row)));
}

const isAscending = (column) => Boolean(column.ascending) !== Boolean(state.reversed);

// Equal rows stay best first, and a row without a value comes last either way.
function sorted(rows, column) {
  if (!column) return rows;
  const direction = isAscending(column) ? 1 : -1;
  const order = (a, b) => (column.key(a) > column.key(b)) - (column.key(a) < column.key(b));
  const valued = rows.filter((row) => column.key(row) !== null).sort((a, b) => direction * order(a, b));
  return [...valued, ...rows.filter((row) => column.key(row) === null)];
}

function cell(tag, column, content) {
  return html(tag, { class: column.look, "data-column": column.name, "data-label": column.title }, content);
}

function heading(column) {
  const button = html("button", { id: `sort-${column.name}` }, column.title.replace(/^retention_/, "retention\n"));
  const element = cell("th", column, button);
  const isSorted = state.sort === column.name;
  if (isSorted) element.setAttribute("aria-sort", isAscending(column) ? "ascending" : "descending");
  element.onclick = () => change({ sort: column.name, reversed: isSorted && !state.reversed ? "1" : "" });
  return element;
}

function trialRows(row, shown) {
  const isOpen = state.open.includes(row.trial);
  const cells = shown.map((column) => cell("td", column, column.text(row)));
  const element = html("tr", { class: "trial", id: `trial-${row.trial}` }, ...cells);
  element.classList.toggle("winner", row.trial === data.winner);
  element.classList.toggle("open", isOpen);
  element.querySelector("button").id = `open-${row.trial}`;
  const others = state.open.filter((trial) => trial !== row.trial);
  element.onclick = () => change({ open: isOpen ? others : [...others, row.trial] });
  return isOpen ? [element, detail(row, shown.length)] : [element];
}

function referenceRow(reference, shown) {
  const text = (column) => ("place" in column ? textOf(reference, column) : column.name === "family" ? reference.system : "");
  return html("tr", {}, ...shown.map((column) => cell("td", column, text(column))));
}

function draw() {
  const board = byId("board"), shown = columns(), focused = document.activeElement?.id;
  let rows = [], problem = "";
  try {
    rows = sorted(matches(), shown.find((column) => column.name === state.sort));
  } catch (error) {
    if (!(error instanceof FilterError)) throw error;
    problem = error.message;
  }
  const visible = rows.filter((row, place) => place < state.rows || state.open.includes(row.trial));
  board.tHead.replaceChildren(html("tr", {}, ...shown.map(heading)));
  board.tBodies[0].replaceChildren(...visible.flatMap((row) => trialRows(row, shown)));
  board.tFoot.replaceChildren(...data.references.map((reference) => referenceRow(reference, shown)));
  byId("problem").textContent = problem;
  byId("text").setAttribute("aria-invalid", Boolean(problem));
  byId("count").textContent = `${visible.length} shown; ${rows.length} of ${data.trials.length} trials match.`;
  byId("more").hidden = visible.length === rows.length;
  fitTable(board);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function followAddress() {
  state = readAddress();
  for (const name of ["text", ...MENUS]) byId(name).value = state[name];
  byId("meets").checked = Boolean(state.meets);
  draw();
  const trial = state.open.at(-1);
  byId(`trial-${trial}`)?.scrollIntoView();
  byId(`open-${trial}`)?.focus({ preventScroll: true });
}

function addColumn(name) {
  const companions = name === "cosine" && fields.has("cosine_constant") ? ["cosine_constant"] : [];
  change({ added: [...new Set([...state.added, name, ...companions])], sort: name, reversed: "" });
}

function showMore() {
  const buttons = () => [...byId("board").querySelectorAll(".trial button")];
  const before = new Set(buttons().map((button) => button.id));
  change({ rows: state.rows + MORE_ROWS });
  buttons().find((button) => !before.has(button.id))?.focus();
}

const options = (values) => values.map((value) => html("option", { value }, value));
for (const name of MENUS) {
  const present = new Set(data.trials.map((row) => valueOf(row, fields.get(name))));
  byId(name).append(...options([...present].sort()));
}
for (const name of ["text", ...MENUS]) byId(name).oninput = () => change({ [name]: byId(name).value, rows: FIRST_ROWS });
for (const [label, belongs] of [["parameters", (field) => field.isParameter], ["metrics", (field) => "place" in field]]) {
  byId("column").append(html("optgroup", { label }, ...options(data.fields.filter(belongs).map((field) => field.name))));
}
byId("column").onchange = (event) => {
  if (event.target.value) addColumn(event.target.value);
  event.target.value = "";
};
byId("meets").oninput = (event) => change({ meets: event.target.checked ? "1" : "", rows: FIRST_ROWS });
byId("more").onclick = showMore;
addEventListener("popstate", followAddress); // also a link or a typed address within the page
addEventListener("pageshow", followAddress); // after the browser has put back what it remembers of the controls
followAddress();
fitTables();
