// Creating elements and formatting values. Strings become text nodes, and are never parsed as HTML.

function appendContent(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

// A function among `attributes` is an event listener.
function createElement(tag, attributes = {}, ...children) {
  return appendContent(document.createElement(tag), attributes, children);
}

function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return appendContent(element, attributes, children);
}

function createSwatch(color) {
  const swatch = createElement("span", { class: "swatch" });
  swatch.style.background = color;
  return swatch;
}

// Clears `canvas` at the display's resolution, and returns a context that uses CSS pixels.
function resetCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return { context, width, height };
}

// Calls `advance(elapsedSeconds)` before every repaint, until `element` leaves the document.
function startAnimation(element, advance) {
  let previousTime;
  requestAnimationFrame(function step(time) {
    if (!element.isConnected) return;
    advance(Math.min((time - (previousTime ?? time)) / 1000, 0.25));
    previousTime = time;
    requestAnimationFrame(step);
  });
}

function clamp(value, minimum, maximum) {
  return Math.min(Math.max(value, minimum), maximum);
}

function formatCount(count, unit) {
  return `${count.toLocaleString("en")} ${unit}${count === 1 ? "" : "s"}`;
}

function formatSeconds(seconds, decimals) {
  const magnitude = Number(Math.abs(seconds).toFixed(decimals));
  const remainder = (magnitude % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return `${seconds < 0 ? "-" : ""}${Math.floor(magnitude / 60)}:${remainder}`;
}

// Returns about `count` round values between `minimum` and `maximum`.
function listTicks(minimum, maximum, count, factors = [1, 2, 5, 10]) {
  const minimumStep = (maximum - minimum) / count;
  const power = 10 ** Math.floor(Math.log10(minimumStep));
  const step = power * factors.find((factor) => factor * power >= minimumStep);
  const first = Math.ceil(minimum / step);
  const length = Math.floor(maximum / step) - first + 1;
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}
