// The data lists layers and tensors as rows, which keeps a large report small.
function unpack() {
  report.layers = report.layers.map(([title, node, op, name, shape]) =>
    ({ title, node, op, name, shape, words: `${title} ${op} ${name}`.toLowerCase() }));
  for (const run of report.runs) {
    run.tensors = run.tensors.map(([layer, sqnr_db, cosine, max_abs_error, low, high, admitted, lost, casualties]) =>
      ({ layer, sqnr_db, cosine, max_abs_error, low, high, admitted, lost, casualties }));
  }
}

function table({ alignment, rows }, decorate = () => null) {
  const cell = (tag, [text, tone], column) =>
    html(tag, { class: `${alignment[column] === "<" ? "left" : ""} ${tone}` }, tag === "td" && column === 0 && decorate(text), text);
  return html("table", {}, rows.map((row, index) => html("tr", {}, row.map((entry, column) => cell(index ? "td" : "th", entry, column)))));
}

const runTable = () => table(report.outputs, (title) => title && swatch(report.runs.find((run) => run.title === title)));

const tableCard = (content) =>
  html("section", { class: "card" }, html("h2", {}, content.title, " ", html("small", {}, content.remark)), html("div", { class: "scrolls long" }, table(content)));

function commandLine(label, command) {
  const code = html("code", {}, command);
  const copy = ({ target }) => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(command).then(() => (target.textContent = "Copied"));
  };
  return command && html("div", { class: "command" }, html("span", { class: "faint" }, label), code, html("button", { onclick: copy }, "Copy"));
}

function findingCard(finding, run, isNote) {
  const others = finding.also_at;
  return html("article", { class: `card finding${isNote ? " note" : ""}` },
    html("h3", {}, html("span", { class: `badge ${isNote ? "warn" : "bad"}` }, finding.kind), finding.place, " ", report.runs.length > 1 && html("small", {}, `\u00b7 ${run.title}`)),
    html("p", {}, finding.evidence),
    commandLine("run", finding.command),
    commandLine("then", finding.check),
    others.length > 0 && html("p", {}, html("details", {}, html("summary", {}, "The other places"), others.join(", "))));
}

function findingList() {
  const runs = [...report.runs].reverse();
  const findings = runs.flatMap((run) => run.findings.map((finding) => findingCard(finding, run, false)));
  const notes = runs.flatMap((run) => run.notes.map((note) => findingCard(note, run, true)));
  const start = report.runs.at(-1).drift_start;
  const list = findings.length > 0 ? findings : [html("div", { class: "card" }, "No findings.", start && ` Drift starts ${start}.`, commandLine("run", report.search))];
  if (notes.length === 0) return list;
  return [...list, html("details", {}, html("summary", {}, `Hazards that these inputs did not trigger (${notes.length})`), notes)];
}

function detailPanels(detail, run) {
  const panel = (title, note, body) => html("div", {}, html("h3", {}, title, " ", html("small", {}, note)), body);
  return [
    panel("Magnitudes", "outline: the reference; red: out of range", histogramChart(detail, run)),
    ...detail.axes.map((axis) => panel(`Error along axis ${axis.axis}`, `of [${detail.shape.join(", ")}]`, axisChart(axis, run))),
  ];
}

function detailView(run) {
  const panels = html("div", { class: "panels" });
  const sample = html("small");
  const show = (index) => {
    sample.textContent = `by position and by channel, in sample '${run.details[index].sample}'`;
    panels.replaceChildren(...detailPanels(run.details[index], run));
  };
  const options = run.details.map((detail) => html("option", {}, `${decibels(detail.sqnr_db)} \u00b7 ${detail.title}`));
  const choice = html("select", { "aria-label": "Tensor", onchange: () => show(choice.selectedIndex) }, options);
  show(0);
  return [html("div", { class: "bar" }, html("h2", {}, "Inside a tensor", sample), choice), panels];
}

function timeBars() {
  const MOST = 12;
  const longest = new Map();
  for (const run of report.runs) {
    for (const [op, time] of run.operators) longest.set(op, Math.max(longest.get(op) ?? 0, time));
  }
  const ranked = [...longest].sort((a, b) => b[1] - a[1]).slice(0, MOST);
  const bar = (run, op) => {
    const time = run.operators.find(([name]) => name === op)?.[1] ?? 0;
    return html("div", { class: "length", style: colourOf(run) }, html("i", { style: `width: ${(85 * time) / ranked[0][1]}%` }), seconds(time));
  };
  return html("div", { class: "times" }, ranked.flatMap(([op]) => [html("span", {}, op), html("div", {}, report.runs.map((run) => bar(run, op)))]));
}

function section(id, isShown, content) {
  byId(id).hidden = !isShown;
  byId(id).replaceChildren(...(isShown ? content() : []));
}

function showRun(run) {
  report.runs.forEach((other, i) => byId("tabs").children[i].setAttribute("aria-pressed", other === run));
  section("details", run.details.length > 0, () => detailView(run));
  section("layers", run.tensors.length > 0, () => layerTable(run));
}

unpack();
document.title = `${report.passed ? "PASS" : "FAIL"} ${report.runs.at(-1).title}`;
byId("verdict").append(html("span", { class: `badge ${report.passed ? "good" : "bad"}` }, report.passed ? "PASS" : "FAIL"), report.verdict);
byId("runs").append(runTable());
byId("findings").append(...findingList());
byId("tables").append(...report.tables.map(tableCard));
byId("depth").hidden = report.layers.length === 0;
if (report.layers.length > 0) byId("depth").append(depthChart());
byId("tabs").hidden = report.runs.length === 1;
byId("tabs").append(...report.runs.map((run) => html("button", { style: colourOf(run), onclick: () => showRun(run) }, swatch(run), run.title)));
showRun([...report.runs].reverse().find((run) => run.findings.length > 0) ?? report.runs.at(-1));
byId("time").append(timeBars());
byId("assumed").append(
  ...report.warnings.map((warning) => html("p", {}, html("b", { class: "warn" }, "Warning: "), warning)),
  html("p", {}, `Assumed: ${report.assumed}`));
