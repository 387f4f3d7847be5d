// Tables, line charts, scatter plots and the confusion matrix.

const CHART_WIDTH = 340;
const CHART_MARGIN = { left: 54, right: 14, top: 8, bottom: 38 };
const MAX_SPACIOUS_COLUMNS = 12;
const MAX_NUMBERED_COLUMNS = 30;
const MAX_OPEN_TABLE_ROWS = 12;

function createTable({ title, columns, rows }) {
  const createRow = ([name, ...values]) =>
    createElement("tr", {}, createElement("th", { scope: "row" }, name),
      values.map((value) => createElement("td", {}, value)));
  const header = createElement("tr", {}, columns.map((name) => createElement("th", { scope: "col" }, name)));
  const table = createElement("table", { class: "metrics" },
    createElement("thead", {}, header), createElement("tbody", {}, rows.map(createRow)));
  const details = createElement("details", {}, createElement("summary", {}, title),
    createElement("div", { class: "scroll", tabindex: 0 }, table));
  details.open = rows.length <= MAX_OPEN_TABLE_ROWS;
  return details;
}

function measureRange(values) {
  const [minimum, maximum] = [getQuantile(values, 0) ?? 0, getQuantile(values, 1) ?? 1];
  const padding = 0.04 * (maximum - minimum || Math.abs(maximum) || 1);
  return [minimum - padding, maximum + padding];
}

// Each axis has a `title` and a `range`. `createMarks` takes the function from data to pixels.
function createChart(title, height, xAxis, yAxis, createMarks) {
  const { left, right, top, bottom } = CHART_MARGIN;
  const normalize = (value, [minimum, maximum]) => (value - minimum) / (maximum - minimum);
  const getX = (value) => left + normalize(value, xAxis.range) * (CHART_WIDTH - left - right);
  const getY = (value) => height - bottom - normalize(value, yAxis.range) * (height - top - bottom);
  const createText = (text, x, y, anchor, attributes) =>
    createSvgElement("text", { x, y, "text-anchor": anchor, ...attributes }, text);
  const xTicks = listTicks(...xAxis.range, 6).filter((tick) => !xAxis.isInteger || Number.isInteger(tick));
  const svg = createSvgElement("svg", { viewBox: `0 0 ${CHART_WIDTH} ${height}`, role: "img", "aria-label": title },
    listTicks(...yAxis.range, 6).flatMap((tick) => [
      createSvgElement("path", { class: "grid", d: `M${left},${getY(tick)}H${CHART_WIDTH - right}` }),
      createText(tick, left - 6, getY(tick) + 4, "end"),
    ]),
    xTicks.map((tick) => createText(tick, getX(tick), height - bottom + 16, "middle")),
    createText(xAxis.title, (left + CHART_WIDTH - right) / 2, height - 4, "middle"),
    createText(yAxis.title, (bottom - top - height) / 2, 11, "middle", { transform: "rotate(-90)" }),
    createMarks(([x, y]) => [getX(x), getY(y)]));
  return createElement("figure", {}, createElement("figcaption", {}, title), svg);
}

function createLineChart({ title, curves }) {
  const [xRange, yRange] = [0, 1].map((axis) => measureRange(curves.flat().map((point) => point[axis])));
  const xAxis = { title: "Epoch", range: xRange, isInteger: true };
  const opacity = curves.length > 1 ? 0.55 : 1;
  // Repeating the first point draws a curve of one epoch as a dot.
  return createChart(title, 200, xAxis, { range: yRange }, (project) => curves.map((curve) =>
    createSvgElement("polyline", { opacity, points: [curve[0], ...curve].map(project).join(" ") })));
}

function createScatterPlot({ title, points }) {
  const range = measureRange(points.flatMap((point) => point.slice(0, 2)));
  const createPoint = (project, [target, value, sequence]) => {
    const [cx, cy] = project([target, value]);
    if (!content.sequences[sequence]) return createSvgElement("circle", { cx, cy, r: 2 });
    const caption = `${title}: labeled ${+target.toPrecision(4)}, predicted ${+value.toPrecision(4)}`;
    const click = () => openExample({ sequence, caption });
    return createSvgElement("circle", { cx, cy, r: 3.5, class: "playable", click },
      createSvgElement("title", {}, content.sequences[sequence].name));
  };
  return createChart(title, 320, { title: "Label", range }, { title: "Prediction", range }, (project) => [
    createSvgElement("path", { class: "diagonal", d: `M${range.map((value) => project([value, value])).join("L")}` }),
    ...points.map((point) => createPoint(project, point)),
  ]);
}

// Only one cell is in the tab order. The arrow keys move to the nearest cell that is not empty.
function moveMatrixFocus(event, buttons) {
  const steps = { ArrowLeft: ["column", -1], ArrowRight: ["column", 1], ArrowUp: ["row", -1], ArrowDown: ["row", 1] };
  const origin = buttons.get(event.target);
  if (!origin || !steps[event.key]) return;
  event.preventDefault();
  const [axis, direction] = steps[event.key];
  const otherAxis = axis === "row" ? "column" : "row";
  const getOffset = (cell) => (cell[axis] - origin[axis]) * direction;
  const getDistance = (cell) => {
    const sideways = Math.abs(cell[otherAxis] - origin[otherAxis]);
    // Vertical moves visit every row, and horizontal moves stay in theirs, so all cells are reachable.
    return axis === "row" ? 1000 * getOffset(cell) + sideways : getOffset(cell) + 1000 * sideways;
  };
  const candidates = [...buttons].filter(([, cell]) => getOffset(cell) > 0);
  const [next] = candidates.sort(([, a], [, b]) => getDistance(a) - getDistance(b))[0] ?? [];
  if (!next) return;
  for (const button of buttons.keys()) button.tabIndex = button === next ? 0 : -1;
  next.focus();
}

// `select` is called with a clicked cell, its description and its button.
function createMatrix({ rows, columns, cells, rowTitle, columnTitle, unit }, select) {
  const rowTotals = rows.map(() => 0);
  for (const cell of cells) rowTotals[cell.row] += cell.count;
  const grid = rows.map(() => columns.map(() => createElement("td")));
  const buttons = new Map();
  for (const cell of cells) {
    const title = `${rowTitle}: ${rows[cell.row]}. ${columnTitle}: ${columns[cell.column]}`;
    const label = `${title}. ${formatCount(cell.count, unit)}`;
    const button = createElement("button", {
      title: label,
      "aria-label": label,
      tabindex: buttons.size ? -1 : 0,
      class: cell.isError ? "error" : "correct",
      click: () => select(cell, title, button),
    }, columns.length <= MAX_NUMBERED_COLUMNS && cell.count.toLocaleString("en"));
    button.style.setProperty("--intensity", Math.sqrt(cell.count / rowTotals[cell.row]));
    grid[cell.row][cell.column].append(button);
    buttons.set(button, cell);
  }
  const createHeader = (name, scope) => createElement("th", { scope, title: name }, createElement("span", {}, name));
  const density = columns.length > MAX_NUMBERED_COLUMNS ? "dense" : columns.length > MAX_SPACIOUS_COLUMNS ? "compact" : "";
  const corner = createElement("td", { class: "corner" }, `${columnTitle} →`, createElement("br"), `${rowTitle} ↓`);
  const attributes = {
    class: `matrix ${density} ${columns.length > 4 ? "rotated" : ""}`,
    keydown: (event) => moveMatrixFocus(event, buttons),
  };
  return createElement("table", attributes,
    createElement("tr", {}, corner, columns.map((name) => createHeader(name, "col"))),
    rows.map((name, row) => createElement("tr", {}, createHeader(name, "row"), grid[row])));
}
