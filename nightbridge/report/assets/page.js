"use strict";
// The leaderboard. Text from the run reaches the page only through `append`, so it is never read as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const byKeyboard = (click) => click.detail === 0;
const FIRST_ROWS = 15, MORE_ROWS = 100, CHOICES = ["family", "source", "arm", "status"];
const state = { measures: [...data.shown], sort: null, direction: 1, limit: FIRST_ROWS, open: new Set() };

function fill(element, attributes, ...children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, ...rest) => fill(document.createElement(tag), ...rest);
const svg = (tag, ...rest) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), ...rest);

function columns() {
  const word = (name) => ({ name, look: `left ${name}`, text: (row) => row[name] ?? "", key: (row) => row[name] ?? "" });
  const measure = (name) => {
    const place = data.measures.indexOf(name);
    return { name, place, text: (row) => row.scores[place], key: (row) => parseFloat(row.scores[place]) };
  };
  const meets = (row) => (row.status !== "complete" ? row.status : row.meets ? "yes" : "no");
  const number = (row) => `${row.trial} ${row.mark.replace("*", "★")}`.trim();
  return [
    { name: "trial", text: (row) => html("button", { "aria-expanded": state.open.has(row.trial) }, number(row)), key: (row) => row.trial },
    ...["source", "arm", "family", "variant"].map(word),
    ...state.measures.map(measure),
    { name: "meets", text: meets, key: (row) => Number(row.meets) },
    { name: "seconds", title: "time", text: (row) => row.time, key: (row) => row.seconds },
  ];
}

function matches() {
  const words = byId("text").value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const chosen = CHOICES.map((name) => [name, byId(name).value]).filter(([, value]) => value);
  const meets = byId("meets").checked;
  const says = (row) => {
    const text = ` ${row.trial} ${row.source} ${row.arm} ${row.status} ${row.config} ${row.reasoning} ${row.error} `.toLowerCase();
    return words.every((word) => text.includes(word.includes("=") ? ` ${word}` : word));
  };
  return data.trials.filter(
    (row) => chosen.every(([name, value]) => row[name] === value) && (!meets || row.meets) && (!words.length || says(row)),
  );
}

// Equal rows stay best first, and a row without the measure comes last either way.
function sorted(rows, column) {
  if (!column) return rows;
  const compare = (a, b) => Number.isNaN(a) - Number.isNaN(b) || state.direction * ((a > b) - (a < b));
  return rows.map((row) => [column.key(row), row]).sort(([a], [b]) => compare(a, b)).map(([, row]) => row);
}

function sortBy(column) {
  const first = column.look || data.ascending.includes(column.name) ? 1 : -1;
  state.direction = state.sort === column.name ? -state.direction : first;
  state.sort = column.name;
  draw();
}

function curve(row, place, title) {
  const points = row.curve.filter((point) => point[place] !== null);
  if (points.length < 2) return "";
  const values = points.map((point) => point[place]), low = Math.min(...values), high = Math.max(...values);
  const first = row.curve[0][0], last = row.curve.at(-1)[0];
  const x = (point) => 52 + (196 * (point[0] - first)) / (last - first);
  const y = (point) => 125 - (100 * (point[place] - low)) / (high - low || 1);
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
  return svg(
    "svg", { viewBox: "0 0 260 150", role: "img", "aria-label": `${title} by epoch` },
    label(52, 12, "start", title), label(46, 29, "end", high > low ? high : ""), label(46, 129, "end", low),
    label(52, 145, "middle", first), label(150, 145, "middle", "epoch"), label(248, 145, "middle", last),
    svg("path", { d: "M52 20V131H248" }),
    svg("polyline", { points: points.map((point) => `${x(point)},${y(point)}`).join(" ") }),
    ...points.filter((point) => point[0] === row.best).map((point) => svg("circle", { cx: x(point), cy: y(point), r: 3.5 })),
  );
}

function detail(row, width) {
  const part = (title, text) => (text ? [html("h3", {}, title), html("p", {}, text)] : []);
  const values = (items) => html("span", { class: "values" }, ...items.map((item) => html("span", {}, item)));
  const measures = data.measures.flatMap((name, place) => (row.scores[place] === "-" ? [] : `${name} ${row.scores[place]}`));
  const curves = row.curve.length > 1
    ? [html("h3", {}, "Curve"), curve(row, 2, `${data.objective}, %`), curve(row, 1, "training loss"), html("p", { class: "quiet" }, "The dot is the epoch that was kept.")]
    : part("Curve", row.curve.length ? "It was scored once, so it has no curve." : "");
  const left = html(
    "div", {},
    ...part("Error", row.error),
    ...part(row.source === "llm" ? "The LLM's reasoning" : "Reasoning", row.reasoning),
    ...part("Configuration", values(row.config.split(/ (?=\w+=)/))),
    html("p", { class: "quiet" }, row.about),
    measures.length ? html("details", {}, html("summary", {}, "Every measure"), values(measures)) : "",
  );
  return html("tr", { class: "detail" }, html("td", { colspan: width }, html("div", { class: "pair" }, left, html("div", {}, ...curves))));
}

function heading(column) {
  const title = (column.title ?? column.name).replace(/^retention_/, "retention\n");
  const cell = html("th", { class: column.look ? "left" : "", "data-column": column.name }, html("button", {}, title));
  if (state.sort === column.name) cell.setAttribute("aria-sort", state.direction > 0 ? "ascending" : "descending");
  cell.onclick = (event) => {
    sortBy(column);
    if (byKeyboard(event)) byId("board").querySelector("[aria-sort] button").focus();
  };
  return cell;
}

function line(row, shown) {
  const open = state.open.has(row.trial), look = `trial${row.mark === "*" ? " winner" : ""}${open ? " open" : ""}`;
  const cells = shown.map((column) => html("td", { class: column.look ?? "", "data-column": column.name }, column.text(row)));
  const element = html("tr", { class: look, id: `trial-${row.trial}` }, ...cells);
  element.onclick = (event) => {
    if (!state.open.delete(row.trial)) state.open.add(row.trial);
    draw();
    if (byKeyboard(event)) byId(element.id).querySelector("button").focus();
  };
  return open ? [element, detail(row, shown.length)] : [element];
}

function draw() {
  const shown = columns(), board = byId("board"), names = shown.findIndex((column) => "place" in column);
  const rows = sorted(matches(), shown.find((column) => column.name === state.sort));
  const visible = rows.filter((row, place) => place < state.limit || state.open.has(row.trial));
  const reference = ([system, scores]) =>
    html("tr", {}, html("td", { colspan: names }, system), ...shown.slice(names).map((column) => html("td", {}, scores[column.place] ?? "")));
  board.tHead.replaceChildren(html("tr", {}, ...shown.map(heading)));
  board.tBodies[0].replaceChildren(...visible.flatMap((row) => line(row, shown)));
  board.tFoot.replaceChildren(...data.references.map(reference));
  byId("count").textContent = `${visible.length} shown; ${rows.length} of ${data.trials.length} trials match.`;
  byId("more").hidden = visible.length === rows.length;
}

function openLinked(link) {
  const found = /#trial-(\d+)$/.exec(link);
  if (!found) return;
  for (const name of ["text", ...CHOICES]) byId(name).value = "";
  byId("meets").checked = false;
  state.open.add(Number(found[1]));
  draw();
  byId(`trial-${found[1]}`)?.scrollIntoView();
}

const options = (id, values) => byId(id).append(...values.map((value) => html("option", { value }, value)));
for (const name of CHOICES) options(name, [...new Set(data.trials.map((row) => row[name]))].sort());
options("measure", data.measures.filter((name) => !data.shown.includes(name)));
byId("filters").oninput = () => {
  const added = byId("measure").value;
  byId("measure").value = "";
  state.limit = FIRST_ROWS;
  if (!added || state.measures.includes(added)) return draw();
  state.measures = [...new Set([...state.measures, added, ...(added === "cosine" ? ["cosine_constant"] : [])])];
  sortBy({ name: added });
};
byId("more").onclick = () => {
  state.limit += MORE_ROWS;
  draw();
};
for (const link of document.querySelectorAll("a")) link.onclick = () => openLinked(link.hash);
draw();
openLinked(location.hash);
