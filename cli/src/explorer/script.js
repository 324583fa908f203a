// Pointing at the columns of a chart, choosing a window among them, and staying live. All else is links.

/** The least time between two refreshes. A view that is slow to make waits ten times as long as it took. */
const PAUSE_MS = 2000;
const HELP = "Drag, or use the arrow keys with Shift and then Enter, to choose a window.";

/**
 * What is pointed at in one chart.
 * @typedef {object} Pointer
 * @property {HTMLElement} plot
 * @property {number} at The number of a column.
 * @property {number | null} from The column at which a selection began.
 */

/** @type {Pointer | null} */
let pointer = null;

/**
 * @param {HTMLElement} plot
 * @returns {SVGRectElement[]}
 */
function columnsOf(plot) {
  return [...plot.querySelectorAll(".columns > rect")].filter((it) => it instanceof SVGRectElement);
}

/**
 * @param {Event} event
 * @returns {HTMLElement | null} The chart that it happened in, if that has any column.
 */
function plotOf(event) {
  const plot = event.target instanceof Element ? event.target.closest(".plot") : null;
  return plot instanceof HTMLElement && columnsOf(plot).length > 0 ? plot : null;
}

/**
 * @param {HTMLElement} plot
 * @param {number} x
 * @returns {number} The column that is nearest to it.
 */
function columnAt(plot, x) {
  const boxes = columnsOf(plot).map((column) => column.getBoundingClientRect());
  const distances = boxes.map((box) => Math.max(box.left - x, x - box.right));
  return distances.indexOf(Math.min(...distances));
}

/**
 * @param {Pointer} pointed
 * @returns {[SVGRectElement, SVGRectElement]} The first and the last column of its selection.
 */
function ends({ plot, at, from }) {
  const columns = columnsOf(plot);
  return [columns[Math.min(at, from ?? at)], columns[Math.max(at, from ?? at)]];
}

/** @param {Pointer | null} pointed */
function point(pointed) {
  pointer = pointed;
  document.querySelectorAll(".selection, .tip").forEach((it) => it.remove());
  if (!pointed) return;
  const whole = pointed.plot.getBoundingClientRect();
  const [first, last] = ends(pointed).map((column) => column.getBoundingClientRect());
  const selection = Object.assign(document.createElement("div"), { className: "selection" });
  selection.style.left = `${first.left - whole.left}px`;
  selection.style.width = `${last.right - first.left}px`;

  const column = columnsOf(pointed.plot)[pointed.at];
  const tip = Object.assign(document.createElement("div"), { className: "tip", role: "status" });
  tip.textContent = column.textContent;
  const box = column.getBoundingClientRect();
  if (box.left - whole.left < whole.right - box.right) tip.style.left = `${box.right - whole.left + 12}px`;
  else tip.style.right = `${whole.right - box.left + 12}px`;
  pointed.plot.append(selection, tip);
}

/** @param {Pointer} pointed */
function choose(pointed) {
  const [first, last] = ends(pointed);
  const address = new URLSearchParams(location.search);
  for (const key of ["last", "at", "from", "to", "execution", "incident", "against", "more"]) address.delete(key);
  for (const [key, column] of Object.entries({ since: first, until: last })) {
    address.set(key, new Date(1000 * Number(column.dataset[key])).toISOString().replace(".000", ""));
  }
  location.search = address.toString().replaceAll("%3A", ":");
}

document.addEventListener("pointerdown", (event) => {
  const plot = plotOf(event);
  if (!plot || event.button !== 0) return;
  const at = columnAt(plot, event.clientX);
  plot.setPointerCapture(event.pointerId);
  point({ plot, at, from: at });
});

document.addEventListener("pointermove", (event) => {
  const plot = plotOf(event);
  const from = event.buttons && pointer?.plot === plot ? pointer.from : null;
  point(plot && { plot, at: columnAt(plot, event.clientX), from });
});

document.addEventListener("pointerup", () => {
  if (pointer && pointer.from !== null) choose(pointer);
});

document.addEventListener("pointercancel", () => point(null));
document.documentElement.addEventListener("pointerleave", () => point(null));
document.addEventListener("focusout", (event) => {
  if (pointer?.plot === event.target) point(null);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return point(null);
  const plot = plotOf(event);
  if (!plot || event.altKey || event.ctrlKey || event.metaKey) return;
  const last = columnsOf(plot).length - 1;
  const now = pointer?.plot === plot ? pointer : { plot, at: last, from: null };
  if (event.key === "Enter") return choose(now);
  const by = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -last, End: last }[event.key];
  if (by === undefined) return;
  event.preventDefault();
  point({ plot, at: Math.max(0, Math.min(last, now.at + by)), from: event.shiftKey ? (now.from ?? now.at) : null });
});

function prepare() {
  for (const plot of document.querySelectorAll(".plot")) {
    Object.assign(plot, { tabIndex: 0, role: "application", ariaLabel: HELP });
  }
}

/** @returns {boolean} Whether a new page would take something out of the user's hands. */
function isBusy() {
  const isTyping = document.activeElement instanceof HTMLInputElement;
  return document.hidden || pointer !== null || isTyping || getSelection()?.isCollapsed === false;
}

/** @returns {HTMLElement[]} */
function controls() {
  return [...document.querySelectorAll("a, button, .plot")].filter((it) => it instanceof HTMLElement);
}

/**
 * Keeps the focus on the same link, or else in the same place.
 * @param {HTMLElement} body
 */
function replaceWith(body) {
  const place = controls().findIndex((it) => it === document.activeElement);
  const link = document.activeElement?.getAttribute("href");
  document.body.replaceWith(body);
  prepare();
  const same = controls().find((it) => link && it.getAttribute("href") === link);
  (same ?? controls()[place])?.focus({ preventScroll: true });
}

async function stayLive() {
  let pause = PAUSE_MS;
  while ("live" in document.body.dataset) {
    await new Promise((resume) => setTimeout(resume, pause));
    if (isBusy()) continue;
    const start = performance.now();
    const answer = await fetch(location.href).then((it) => (it.ok ? it.text() : null)).catch(() => null);
    pause = Math.max(PAUSE_MS, 10 * (performance.now() - start));
    if (answer === null) document.getElementById("lost")?.removeAttribute("hidden");
    else if (!isBusy()) replaceWith(new DOMParser().parseFromString(answer, "text/html").body);
  }
}

prepare();
void stayLive();
