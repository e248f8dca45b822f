const MARGIN = { left: 40, right: 8, top: 14, bottom: 22 };

function ticks(low, high, most) {
  const rough = Math.max((high - low) / most, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  const values = [];
  for (let value = Math.ceil(low / step) * step; value <= high; value += step) values.push(value);
  return values;
}

// A chart that is drawn again at its width whenever that changes. `draw` gets the scales, and `describe` an x.
function chart({ height, x: [left, right], y: [bottom, top], xLabel = String, yLabel = String, draw, describe, hint }) {
  const canvas = svg("svg", { height, role: "img" });
  const readout = html("div", { class: "readout" }, hint);
  const cursor = svg("line", { class: "cursor", y1: MARGIN.top, y2: height - MARGIN.bottom, visibility: "hidden" });
  let width = 0;
  const x = (value) => MARGIN.left + ((value - left) / (right - left || 1)) * width;
  const y = (value) => {
    const share = (Math.min(top, Math.max(bottom, value)) - bottom) / (top - bottom);
    return height - MARGIN.bottom - share * (height - MARGIN.top - MARGIN.bottom);
  };
  const redraw = () => {
    const room = Math.floor(canvas.getBoundingClientRect().width) - MARGIN.left - MARGIN.right;
    if (room <= 0 || room === width) return;
    width = room;
    const rows = ticks(bottom, top, height / 34).flatMap((value) => [
      svg("line", { class: "grid", x1: MARGIN.left, x2: MARGIN.left + width, y1: y(value), y2: y(value) }),
      svg("text", { x: MARGIN.left - 6, y: y(value) + 4, "text-anchor": "end" }, yLabel(value)),
    ]);
    const columns = ticks(left, right, width / 70).map((value) =>
      svg("text", { x: x(value), y: height - 6, "text-anchor": "middle" }, xLabel(value)));
    canvas.replaceChildren(...rows, ...columns, ...draw({ x, y, width }).flat(), cursor);
  };
  canvas.addEventListener("pointermove", (event) => {
    const share = Math.min(1, Math.max(0, (event.clientX - canvas.getBoundingClientRect().left - MARGIN.left) / width));
    const at = MARGIN.left + share * width;
    fill(cursor, { x1: at, x2: at, visibility: "visible" }, []);
    readout.replaceChildren(...describe(left + share * (right - left), (right - left) / width));
  });
  canvas.addEventListener("pointerleave", () => {
    cursor.setAttribute("visibility", "hidden");
    readout.replaceChildren(hint);
  });
  const figure = html("div", {}, canvas, readout);
  new ResizeObserver(redraw).observe(figure);
  queueMicrotask(redraw);
  return figure;
}

// Room for the finite figures and the gate. Whatever is beyond it is drawn at the edge.
function decibelRange(values) {
  let low = report.min_sqnr_db ?? Infinity;
  let high = report.min_sqnr_db ?? -Infinity;
  for (const value of values) {
    if (value === null) continue;
    low = Math.min(low, Math.max(value, -20));
    high = Math.max(high, Math.min(value, 150));
  }
  if (low > high) return [0, 100];
  return [Math.floor(Math.max(low, -20) / 10 - 0.1) * 10, Math.ceil(Math.max(high, 0) / 10 + 0.1) * 10];
}

function gateLine({ y, width }) {
  if (report.min_sqnr_db === null) return [];
  const at = y(report.min_sqnr_db);
  return [
    svg("line", { class: "limit", x1: MARGIN.left, x2: MARGIN.left + width, y1: at, y2: at }),
    svg("text", { class: "alarm", x: MARGIN.left + 4, y: at - 4 }, "gate"),
  ];
}

// Through the worst point of each pixel column, so that no dip is hidden.
function series(points, { x, y }, run) {
  const lowest = new Map();
  for (const [at, db] of points) {
    const column = Math.round(x(at));
    lowest.set(column, Math.max(lowest.get(column) ?? 0, y(db ?? Infinity)));
  }
  const path = [...lowest].map(([column, row]) => `${column},${row.toFixed(1)}`).join("L");
  return svg("path", { class: "series", style: colourOf(run), d: `M${path}h0` });
}

function depthChart() {
  // Single numbers, such as a scale, would only add spikes.
  const isDrawn = (tensor) => !tensor.admitted || report.layers[tensor.layer].shape.some((size) => size > 1);
  const runs = report.runs.filter((run) => run.tensors.some(isDrawn));
  const lookups = runs.map((run) => new Map(run.tensors.filter(isDrawn).map((tensor) => [tensor.layer, tensor.sqnr_db])));
  // A run in float32 lies far above the others, and would flatten them.
  const narrow = runs.filter((run) => !run.is_plain);
  const range = decibelRange((narrow.length > 0 ? narrow : runs).flatMap((run) => run.tensors.filter(isDrawn).map((t) => t.sqnr_db)));
  const marks = (run, { x, y }) =>
    run.findings.flatMap((finding) => {
      const tensor = run.tensors.find((t) => report.layers[t.layer].node === finding.node);
      if (!tensor) return [];
      const [cx, cy] = [x(tensor.layer), y(tensor.sqnr_db ?? Infinity)];
      return [
        svg("circle", { class: "alarm", cx, cy, r: 4 }),
        svg("text", { class: "alarm", x: cx, y: cy + 17, "text-anchor": cx < 2 * MARGIN.left ? "start" : "end" }, finding.kind),
      ];
    });
  return chart({
    height: 220,
    x: [0, report.layers.length - 1],
    y: range,
    hint: `${report.layers.length} tensors in the order in which they are computed. Figures above ${range[1]} dB lie on the top edge.`,
    draw: (scales) => [lookups.map((points, i) => series(points, scales, runs[i])), gateLine(scales), runs.flatMap((run) => marks(run, scales))],
    describe(at, perPixel) {
      const worstAt = (index) => Math.min(...lookups.map((points) => points.get(index) ?? Infinity));
      let layer = Math.round(at);
      for (let index = Math.ceil(at - perPixel / 2); index <= at + perPixel / 2; ++index) {
        if (worstAt(index) < worstAt(layer)) layer = index;
      }
      const figures = lookups.flatMap((points, i) => (points.has(layer) ? [swatch(runs[i]), decibels(points.get(layer))] : []));
      return [report.layers[layer].title, ...figures];
    },
  });
}

function axisChart(axis, run) {
  const bucket = axis.size / axis.sqnr_db.length;
  const points = axis.sqnr_db.map((db, index) => [Math.floor(index * bucket), db]);
  return chart({
    height: 170,
    x: [0, axis.size - 1],
    y: decibelRange(axis.sqnr_db),
    hint: bucket > 1.5 ? `SQNR in dB, about ${Math.round(bucket)} indices to a point` : "SQNR in dB at each index",
    draw: (scales) => [series(points, scales, run), gateLine(scales)],
    describe(at) {
      const [index, db] = points[Math.min(points.length - 1, Math.round(at / bucket))];
      return [`index ${index}: ${decibels(db)}`];
    },
  });
}

// Bins are powers of two, and heights are logarithms: a single outlier can set a scale.
function histogramChart(detail, run) {
  const { own, reference } = detail;
  const bins = [...own.bins, ...reference.bins];
  const exponents = bins.map(([exponent]) => exponent);
  const NEAR = 16; // a limit further off than this many octaves would only squeeze the picture
  let left = bins.length > 0 ? Math.min(...exponents) : 0;
  let right = bins.length > 0 ? Math.max(...exponents) + 1 : 1;
  const limits = detail.format ? [Math.log2(detail.smallest), Math.log2(detail.largest)] : [-Infinity, Infinity];
  left = Math.floor(limits[0] > left - NEAR ? Math.min(left, limits[0]) : left) - 1;
  right = Math.ceil(limits[1] < right + NEAR ? Math.max(right, limits[1]) : right) + 1;
  const heightOf = (count) => Math.log10(count);
  const FLOOR = -0.5;
  const top = Math.max(1, Math.ceil(Math.max(0, ...bins.map(([, count]) => heightOf(count)))));
  const countAt = (side, exponent) => side.bins.find(([e]) => e === exponent)?.[1] ?? 0;
  const span = detail.format ? `${detail.format} spans ${figure(detail.smallest)} to ${figure(detail.largest)}` : "float32";
  return chart({
    height: 170,
    x: [left, right],
    y: [FLOOR, top],
    xLabel: (exponent) => figure(2 ** exponent),
    yLabel: (power) => (power < 4 ? String(10 ** power) : `1e${power}`),
    hint: `${span}; ${own.zeros} zero, ${own.nonfinite} not finite`,
    draw({ x, y }) {
      const box = (from, to, height, attributes) =>
        svg("rect", { x: x(from), width: x(to) - x(from), y: y(height), height: y(FLOOR) - y(height), ...attributes });
      const beyond = [[left, Math.min(limits[0], right)], [Math.max(limits[1], left), right]].filter(([from, to]) => from < to);
      const steps = [];
      for (let e = left; e < right; ++e) steps.push(`V${y(heightOf(countAt(reference, e)))}H${x(e + 1)}`);
      return [
        beyond.map(([from, to]) => box(from, to, top, { class: "beyond" })),
        own.bins.map(([e, count]) => box(e + 0.06, e + 0.94, heightOf(count), { class: "column", style: colourOf(run) })),
        svg("path", { class: "outline", d: `M${x(left)},${y(FLOOR)}${steps.join("")}` }),
        limits.filter((at) => at >= left && at <= right).map((at) => svg("line", { class: "limit", x1: x(at), x2: x(at), y1: y(top), y2: y(FLOOR) })),
      ];
    },
    describe(at) {
      const e = Math.floor(at);
      return [`${figure(2 ** e)} to ${figure(2 ** (e + 1))}: ${countAt(own, e)}, reference ${countAt(reference, e)}`];
    },
  });
}
