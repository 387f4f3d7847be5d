// The sections of the page.

const PAGE_SIZE = 6;
// A short interval is played with the frames around it, up to this duration.
const MIN_EXAMPLE_SECONDS = 1;

function createSection(id, title, hint, ...children) {
  const paragraph = hint && createElement("p", { class: "hint" }, hint);
  return createElement("section", { id }, createElement("h2", {}, title), paragraph, ...children);
}

function createHeader() {
  const facts = Object.entries(content.facts).map(([name, value]) =>
    createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value)));
  const scores = content.scores.map(({ name, value, detail }) =>
    createElement("div", {}, createElement("dt", {}, name), createElement("dd", { class: "value" }, value),
      detail && createElement("dd", { class: "hint" }, detail)));
  return createElement("header", {}, createElement("h1", {}, content.title),
    createElement("dl", { class: "facts" }, facts),
    content.warning && createElement("p", { class: "warning" }, content.warning),
    createElement("dl", { class: "scores" }, scores));
}

// Returns a button that loops `example`, and the function that advances it.
async function createCard(example) {
  const sequence = await loadSequence(example.sequence);
  const length = (example.end ?? sequence.frameCount) - example.start;
  const padding = Math.max(Math.round((MIN_EXAMPLE_SECONDS * sequence.playbackFps - length) / 2), 0);
  const start = Math.max(example.start - padding, 0);
  const end = Math.min(example.start + length + padding, sequence.frameCount);
  const view = new SkeletonView(sequence, start, end, content.timelines?.[example.timeline].track);
  const interval = example.end !== null && `${sequence.formatTime(example.start)}, ${formatCount(length, "frame")}`;
  const name = formatSequenceName(example.sequence, example.timeline);
  const element = createElement("button", { class: "card", click: () => openExample(example) }, view.canvas,
    createElement("span", { class: "caption" }, example.caption),
    createElement("span", { class: "hint" }, name), interval && createElement("span", { class: "hint" }, interval));
  let offset = prefersAutoplay ? 0 : (end - start) / 2;
  let drawnKey;
  const advance = (seconds) => {
    offset = (offset + seconds * sequence.playbackFps) % (end - start);
    const frame = start + Math.floor(offset);
    const key = `${frame} ${view.canvas.clientWidth}`;
    if (key !== drawnKey) view.draw(frame);
    drawnKey = key;
  };
  return { element, advance };
}

// The examples of the selected cell, one page at a time.
class Gallery {
  constructor() {
    this.cards = [];
    this.isPlaying = prefersAutoplay;
    this.heading = createElement("h3");
    this.summary = createElement("p", { class: "hint", "aria-live": "polite" });
    this.grid = createElement("div", { class: "cards" });
    this.previousButton = createElement("button", { click: () => this.showPage(this.first - PAGE_SIZE) }, "Previous");
    this.nextButton = createElement("button", { click: () => this.showPage(this.first + PAGE_SIZE) }, "Next");
    const getLabel = () => (this.isPlaying ? "Pause" : "Play");
    const toggle = (event) => {
      this.isPlaying = !this.isPlaying;
      event.target.textContent = getLabel();
    };
    const toolbar = createElement("div", { class: "toolbar" }, createElement("div", {}, this.heading, this.summary),
      createSideLegend(), createElement("button", { class: "play", click: toggle }, getLabel()),
      this.previousButton, this.nextButton);
    this.element = createElement("div", { class: "gallery" }, toolbar, this.grid);
    startAnimation(this.element, (seconds) => {
      for (const card of this.cards) card.advance(this.isPlaying ? seconds : 0);
    });
  }

  showCell(cell, title) {
    this.cell = cell;
    this.heading.textContent = title;
    this.showPage(0);
  }

  async showPage(first) {
    const { cell } = this;
    if (first < 0 || (first && first >= cell.examples.length)) return;
    this.first = first;
    const cards = await Promise.all(cell.examples.slice(first, first + PAGE_SIZE).map(createCard));
    if (cell !== this.cell || first !== this.first) return; // A later selection has replaced this one.
    this.cards = cards;
    this.grid.replaceChildren(...cards.map((card) => card.element));
    const { unit, order } = content.matrix;
    const range = `${first + 1} to ${first + cards.length} of the ${cell.examples.length} in this file, ${order}.`;
    const fallback = cell.count ? "This file has no example of them." : "";
    this.summary.textContent = `${formatCount(cell.count, unit)}. ${cards.length ? `Examples ${range}` : fallback}`;
    // A disabled button would lose the keyboard focus.
    this.previousButton.ariaDisabled = first === 0;
    this.nextButton.ariaDisabled = first + PAGE_SIZE >= cell.examples.length;
  }
}

function createErrorSection() {
  const { matrix } = content;
  const gallery = new Gallery();
  let selectedButton;
  const select = (cell, title, button) => {
    selectedButton?.removeAttribute("aria-current");
    selectedButton = button;
    button.setAttribute("aria-current", "true");
    gallery.showCell(cell, title);
  };
  const selectErrors = () => select(matrix.errors, "All errors", errorsButton);
  const errorsButton = createElement("button", { click: selectErrors }, "All errors");
  const table = createElement("div", { class: "scroll" }, createMatrix(matrix, select));
  const firstCellButton = matrix.errors.count ? null : table.querySelector("button");
  (firstCellButton ?? errorsButton).click();
  const panel = createElement("div", { class: "selector" }, errorsButton, table);
  const hint = `Counts of ${matrix.unit}s, shaded by their fraction of the row. Select a cell to play its examples.`;
  return createSection("errors", matrix.title, hint, createElement("div", { class: "split" }, panel, gallery.element));
}

function createRecordingSection() {
  const options = Object.entries(content.timelines).map(([index, { sequence, errorFraction }]) =>
    new Option(`${formatSequenceName(sequence, index)}: ${(100 * errorFraction).toFixed(1)}% of frames wrong`, index));
  const container = createElement("div");
  const showRecording = async () => {
    const index = select.value;
    const player = await createPlayer(content.timelines[index].sequence, index);
    if (index !== select.value) return;
    container.replaceChildren(player.element);
    player.run(null, false);
  };
  const select = createElement("select", { "aria-label": "Recording", change: showRecording }, options);
  showRecording();
  const toolbar = createElement("div", { class: "toolbar" }, select, createSideLegend());
  return createSection("recordings", "Recordings", "Drag along a timeline to scrub.", toolbar, container);
}

function createChartSection(id, title, hint, charts) {
  return charts?.length ? createSection(id, title, hint, createElement("div", { class: "charts" }, charts)) : null;
}

function createNoteSection() {
  const notes = content.notes.length ? content.notes : ["Nothing was sampled: every pose and every example is included."];
  const items = notes.map((note) => createElement("li", {}, note));
  return createSection("notes", "What this file includes", null, createElement("ul", {}, items));
}

document.title = `${content.title}: report`;
document.body.append(createElement("main", {},
  createHeader(),
  createErrorSection(),
  Object.keys(content.timelines ?? {}).length > 0 && createRecordingSection(),
  createChartSection("scatter", "Predictions", "Select a large point to play its clip.",
    content.scatterPlots?.map(createScatterPlot)),
  createSection("metrics", "Metrics", null, content.tables.map(createTable)),
  createChartSection("curves", "Training", content.facts.Folds && "One curve per fold.", content.charts.map(createLineChart)),
  createNoteSection()));
