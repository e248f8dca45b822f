const ROW_HEIGHT = 28; // as --row
const ROWS_DRAWN = 24;

const layerOf = (tensor) => report.layers[tensor.layer];
const COLUMNS = [
  { title: "#", key: (t) => t.layer, text: (t) => String(t.layer) },
  { title: "layer", key: (t) => layerOf(t).title },
  { title: "operator", key: (t) => layerOf(t).op },
  { title: "SQNR", key: (t) => t.sqnr_db ?? Infinity, text: (t) => decibels(t.sqnr_db), judged: true },
  { title: "cosine", key: (t) => t.cosine, text: (t) => t.cosine.toFixed(6) },
  { title: "max error", key: (t) => t.max_abs_error, text: (t) => figure(t.max_abs_error), falling: true },
  { title: "range", key: (t) => Math.max(-t.low, t.high), text: (t) => (t.low === null ? "" : `${figure(t.low)} to ${figure(t.high)}`), falling: true },
  { title: "lost values", key: (t) => t.lost, text: (t) => t.casualties, falling: true },
];

// What the reader has chosen stays when they pick another run.
const sheet = { column: COLUMNS[0], falling: false, filter: "" };

function layerRow(tensor, place) {
  const layer = layerOf(tensor);
  const cells = COLUMNS.map((column) =>
    html("span", { class: column.judged && !tensor.admitted ? "bad" : "" }, (column.text ?? column.key)(tensor)));
  const title = `${layer.title}\n${layer.name} [${layer.shape.join(", ")}]\n${tensor.casualties}`;
  return html("div", { class: "row", role: "row", style: `top: ${place * ROW_HEIGHT}px`, title }, cells);
}

// Only the rows in view exist, so a table of any length scrolls, sorts and filters at once.
function layerTable(run) {
  const head = html("div", { class: "row head", role: "row" });
  const rows = html("div", { class: "rows" });
  const viewport = html("div", { class: "viewport", role: "table", tabindex: 0 }, head, rows);
  const count = html("small");
  let shown = [];

  const drawRows = () => {
    const first = Math.max(0, Math.floor(viewport.scrollTop / ROW_HEIGHT) - 4);
    rows.replaceChildren(...shown.slice(first, first + ROWS_DRAWN).map((tensor, i) => layerRow(tensor, first + i)));
  };
  const refresh = () => {
    const words = sheet.filter.toLowerCase().split(/\s+/);
    const { key } = sheet.column;
    const sign = sheet.falling ? -1 : 1;
    shown = run.tensors.filter((tensor) => words.every((word) => layerOf(tensor).words.includes(word)));
    shown.sort((a, b) => sign * (key(a) < key(b) ? -1 : key(a) > key(b) ? 1 : 0));
    COLUMNS.forEach((column, i) => {
      head.children[i].textContent = column.title + (column !== sheet.column ? "" : sheet.falling ? " \u25be" : " \u25b4");
    });
    count.textContent = `${shown.length} of ${run.tensors.length}; ${run.unpaired} without a partner`;
    rows.style.height = `${shown.length * ROW_HEIGHT}px`;
    viewport.scrollTop = 0;
    drawRows();
  };
  const sortBy = (column) => {
    sheet.falling = column === sheet.column ? !sheet.falling : Boolean(column.falling);
    sheet.column = column;
    refresh();
  };
  const filterBy = (event) => {
    sheet.filter = event.target.value;
    refresh();
  };

  head.append(...COLUMNS.map((column) => html("button", { role: "columnheader", onclick: () => sortBy(column) })));
  viewport.addEventListener("scroll", drawRows);
  refresh();
  const placeholder = "Filter by name, module or operator";
  const filter = html("input", { type: "search", placeholder, "aria-label": placeholder, value: sheet.filter, oninput: filterBy });
  return [
    html("div", { class: "bar" }, html("h2", {}, "Layers", count), filter),
    html("div", { class: "scrolls" }, html("div", { class: "sheet" }, viewport)),
  ];
}
