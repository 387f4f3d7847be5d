// The annotated and predicted intervals of a recording, and their probabilities.

const LABEL_WIDTH = 84;
const BAND_HEIGHT = 20;
const BAND_GAP = 4;
const CURVE_HEIGHT = 72;
const AXIS_HEIGHT = 22;
const DETAIL_SECONDS = 20;

// Two canvases: the whole recording, and the frames around the current one. `seek` takes a frame.
class TimelineView {
  constructor(timeline, sequence, seek) {
    Object.assign(this, { timeline, sequence });
    this.binCount = timeline.isScored.length;
    this.classes = [...timeline.classNames.keys()];
    // Simultaneous classes need a lane each.
    this.hasLanes = [timeline.targets, timeline.predictions].some((values) =>
      timeline.isScored.some((_, bin) => this.listClasses(values, bin).length > 1));
    this.detailLength = DETAIL_SECONDS * sequence.playbackFps;
    const hasDetail = timeline.end - timeline.start > 2 * this.detailLength;
    this.overview = this.createStrip("Timeline of the whole recording", !hasDetail, seek);
    this.detail = hasDetail ? this.createStrip("Timeline around the current frame", true, seek) : null;
    this.status = createElement("p", { class: "status" });
    this.probabilityLabels = this.classes.map(() => createElement("span", { class: "probability" }));
    const entries = this.classes.map((index) =>
      createElement("li", {}, createSwatch(timeline.classColors[index]), timeline.classNames[index],
        this.probabilityLabels[index]));
    this.element = createElement("div", { class: "timelines" }, this.overview.canvas, this.detail?.canvas,
      createElement("div", { class: "toolbar" }, createElement("ul", { class: "legend" }, entries), this.status));
  }

  createStrip(label, hasCurves, seek) {
    const canvas = createElement("canvas", { role: "img", "aria-label": label });
    const strip = { canvas, hasCurves, start: this.timeline.start, end: this.timeline.end };
    canvas.style.height = `${2 * (BAND_HEIGHT + BAND_GAP) + hasCurves * (CURVE_HEIGHT + BAND_GAP) + AXIS_HEIGHT}px`;
    const scrub = (event) => {
      if (!canvas.hasPointerCapture(event.pointerId)) return;
      const fraction = clamp((event.offsetX - LABEL_WIDTH) / (canvas.clientWidth - LABEL_WIDTH), 0, 1);
      seek(Math.floor(strip.start + fraction * (strip.end - strip.start)));
    };
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      strip.isDragged = true;
      scrub(event);
    });
    canvas.addEventListener("pointermove", scrub);
    canvas.addEventListener("lostpointercapture", () => (strip.isDragged = false));
    return strip;
  }

  getBin(frame) {
    return clamp(Math.floor((frame - this.timeline.start) / this.timeline.stride), 0, this.binCount - 1);
  }

  listClasses(values, bin) {
    return this.classes.filter((index) => values[index * this.binCount + bin]);
  }

  isError(bin) {
    const { targets, predictions, isScored } = this.timeline;
    const differs = (index) => targets[index * this.binCount + bin] !== predictions[index * this.binCount + bin];
    return isScored[bin] && this.classes.some(differs);
  }

  // Returns the first frame of the next interval of errors in `direction`, which is 1 or -1.
  findError(frame, direction) {
    for (let bin = this.getBin(frame) + direction; bin >= 0 && bin < this.binCount; bin += direction) {
      if (this.isError(bin) && !this.isError(bin - 1)) return this.timeline.start + bin * this.timeline.stride;
    }
    return frame;
  }

  draw(frame) {
    const { timeline, detail } = this;
    // The detail's range is fixed while it is dragged, so that it does not move under the pointer.
    if (detail && !detail.isDragged) {
      detail.start = clamp(frame - this.detailLength / 2, timeline.start, timeline.end - this.detailLength);
      detail.end = detail.start + this.detailLength;
    }
    this.drawStrip(this.overview, frame);
    if (detail) this.drawStrip(detail, frame);
    const bin = this.getBin(frame);
    const formatClasses = (values) =>
      this.listClasses(values, bin).map((index) => timeline.classNames[index]).join(" + ") || "background";
    const label = timeline.isScored[bin] ? `Labeled ${formatClasses(timeline.targets)}` : "Not labeled";
    this.status.textContent = `${label}, predicted ${formatClasses(timeline.predictions)}`;
    this.status.classList.toggle("error", Boolean(this.isError(bin)));
    this.probabilityLabels.forEach((element, index) => {
      element.textContent = `${timeline.probabilities[index * this.binCount + bin]}%`;
    });
  }

  drawStrip(strip, frame) {
    const { context, width, height } = resetCanvas(strip.canvas);
    if (width <= LABEL_WIDTH) return;
    const getX = (position) =>
      LABEL_WIDTH + ((position - strip.start) / (strip.end - strip.start)) * (width - LABEL_WIDTH);
    // Only the cursor changes between most frames, so the rest is cached.
    const key = [strip.start, strip.end, strip.canvas.width].join();
    if (strip.cacheKey !== key) {
      this.drawContent(context, strip, getX, width, height);
      strip.cacheKey = key;
      strip.cache = new OffscreenCanvas(strip.canvas.width, strip.canvas.height);
      strip.cache.getContext("2d").drawImage(strip.canvas, 0, 0);
    } else {
      context.drawImage(strip.cache, 0, 0, width, height);
    }
    if (strip === this.overview && this.detail) {
      const [left, right] = [this.detail.start, this.detail.end].map(getX);
      context.fillStyle = "#1c243022";
      context.fillRect(left, 0, right - left, height - AXIS_HEIGHT);
    }
    context.fillStyle = "#1c2430";
    context.fillRect(getX(Math.floor(frame) + 0.5) - 1, 0, 2, height - AXIS_HEIGHT);
  }

  drawContent(context, strip, getX, width, height) {
    const { timeline } = this;
    const bins = { first: this.getBin(strip.start), last: this.getBin(strip.end) };
    bins.getX = (bin) => clamp(getX(timeline.start + bin * timeline.stride), LABEL_WIDTH, width);
    Object.assign(context, { font: "12px system-ui", textBaseline: "middle" });
    const drawBackground = (label, top, bandHeight) => {
      context.fillStyle = "#5d6673";
      context.fillText(label, 0, top + bandHeight / 2);
      context.fillStyle = "#f3f5f7";
      context.fillRect(LABEL_WIDTH, top, width - LABEL_WIDTH, bandHeight);
    };
    const laneHeight = BAND_HEIGHT / (this.hasLanes ? this.classes.length : 1);
    [["Labeled", timeline.targets], ["Predicted", timeline.predictions]].forEach(([label, values], band) => {
      const top = band * (BAND_HEIGHT + BAND_GAP);
      drawBackground(label, top, BAND_HEIGHT);
      for (const index of this.classes) {
        context.fillStyle = timeline.classColors[index];
        const isActive = (bin) => values[index * this.binCount + bin];
        this.drawIntervals(context, bins, isActive, top + this.hasLanes * index * laneHeight, laneHeight);
      }
    });
    context.fillStyle = "#fff";
    this.drawIntervals(context, bins, (bin) => !timeline.isScored[bin], 0, BAND_HEIGHT);
    if (strip.hasCurves) {
      const top = 2 * (BAND_HEIGHT + BAND_GAP);
      drawBackground("Probability", top, CURVE_HEIGHT);
      this.drawCurves(context, bins, top);
    }
    this.drawAxis(context, strip, getX, width, height - AXIS_HEIGHT / 2);
  }

  drawIntervals(context, bins, isActive, top, height) {
    for (let bin = bins.first; bin <= bins.last; bin++) {
      if (!isActive(bin)) continue;
      const left = bins.getX(bin);
      while (bin < bins.last && isActive(bin + 1)) bin++;
      context.fillRect(left, top, Math.max(bins.getX(bin + 1) - left, 0.7), height);
    }
  }

  drawCurves(context, bins, top) {
    context.lineWidth = 1.5;
    for (const index of this.classes) {
      context.strokeStyle = this.timeline.classColors[index];
      context.beginPath();
      for (let bin = bins.first; bin <= bins.last; bin++) {
        const probability = this.timeline.probabilities[index * this.binCount + bin] / 100;
        context.lineTo(bins.getX(bin + 0.5), top + 1 + (1 - probability) * (CURVE_HEIGHT - 2));
      }
      context.stroke();
    }
  }

  drawAxis(context, strip, getX, width, y) {
    const { sequence } = this;
    const getTime = (frame) => (sequence.fps ? sequence.getSeconds(frame) : sequence.firstFrame + frame);
    const [start, end] = [strip.start, strip.end].map(getTime);
    const unit = sequence.fps && end - start > 300 ? 60 : 1;
    const ticks = listTicks(start / unit, end / unit, Math.max(width / 100, 2)).map((tick) => tick * unit);
    const decimals = ticks.every(Number.isInteger) ? 0 : 2;
    Object.assign(context, { fillStyle: "#5d6673", textAlign: "center" });
    for (const tick of ticks) {
      const x = getX(strip.start + (tick - start) * (sequence.fps ?? 1));
      if (x < width - 16) context.fillText(sequence.fps ? formatSeconds(tick, decimals) : tick, x, y);
    }
  }
}
