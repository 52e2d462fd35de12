// An opened trial: its reasoning, configuration, metrics and curves.
const EPOCH = 0, LOSS = 1, SCORE = 2; // the parts of a curve's point

function curve(row, part, title) {
  const points = row.curve.filter((point) => point[part] !== null);
  if (points.length < 2) return "";
  const values = points.map((point) => point[part]);
  const low = Math.min(...values), high = Math.max(...values);
  const first = row.curve[0][EPOCH], last = row.curve.at(-1)[EPOCH];
  const x = (point) => 52 + (196 * (point[EPOCH] - first)) / (last - first);
  const y = (point) => 125 - (100 * (point[part] - low)) / (high - low || 1);
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
  const kept = points.filter((point) => point[EPOCH] === row.best);
  return svg(
    "svg", { viewBox: "0 0 260 150", role: "img", "aria-label": `${title} by epoch` },
    label(52, 12, "start", title), label(46, 29, "end", high > low ? high : ""), label(46, 129, "end", low),
    label(52, 145, "middle", first), label(150, 145, "middle", "epoch"), label(248, 145, "middle", last),
    svg("path", { d: "M52 20V131H248" }),
    svg("polyline", { points: points.map((point) => `${x(point)},${y(point)}`).join(" ") }),
    ...kept.map((point) => svg("circle", { cx: x(point), cy: y(point), r: 3.5 })),
  );
}

// Real spaces part the items, so that a copy of them can be pasted into a command.
const chips = (items) => html("span", { class: "values" }, ...items.flatMap((item) => [html("span", {}, item), " "]));
const titled = (title, content) => (content ? [html("h3", {}, title), html("p", {}, content)] : []);

function curves(row) {
  if (row.curve.length < 2) return titled("Curve", row.curve.length ? "It was scored once, so it has no curve." : "");
  return [
    html("h3", {}, "Curve"),
    curve(row, SCORE, `${data.objective}, %`),
    curve(row, LOSS, "training loss"),
    html("p", { class: "quiet" }, "The dot is the epoch that was kept."),
  ];
}

function detail(row, width) {
  const settings = Object.entries(row.config).map(([name, value]) => `${name}=${value}`);
  const recorded = data.fields.filter((field) => "place" in field && valueOf(row, field) !== null);
  const metrics = chips(recorded.map((field) => `${field.name} ${textOf(row, field)}`));
  const facts = html(
    "div", {},
    ...titled("Error", row.error),
    ...titled(row.source === "llm" ? "The LLM's reasoning" : "Reasoning", row.reasoning),
    ...titled("Measured", row.effect),
    ...titled("Configuration", chips(settings)),
    html("p", { class: "quiet" }, row.about),
    recorded.length ? html("details", {}, html("summary", {}, "Every metric"), metrics) : "",
  );
  const content = html("div", { class: "pair" }, facts, html("div", {}, ...curves(row)));
  return html("tr", { class: "detail" }, html("td", { colspan: width }, content));
}
