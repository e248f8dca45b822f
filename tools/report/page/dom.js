// Strings become text nodes or attribute values, never markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

const report = JSON.parse(byId("data").textContent);

// The last run is the candidate, and keeps its colour however many there are.
const colourOf = (run) => `--colour: var(--run${run === report.runs.at(-1) ? 2 : [0, 1, 3][report.runs.indexOf(run) % 3]})`;
const swatch = (run) => html("span", { class: "swatch", style: run ? colourOf(run) : "" });

// An SQNR of null is an exact match, and LOST stands for minus infinity.
const LOST = -999;
const decibels = (db) => (db === null ? "exact" : db <= LOST ? "-inf dB" : `${db.toFixed(1)} dB`);
const seconds = (time) => (time >= 1 ? `${time.toFixed(2)} s` : `${figure(time * 1000)} ms`);

function figure(value) {
  if (value === null) return "";
  const size = Math.abs(value);
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}
