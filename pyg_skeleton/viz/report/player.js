// Playback of one sequence: its skeletons, its video and its timeline, on one clock.

const SPEEDS = [0.25, 0.5, 1, 2, 4];

class Player {
  constructor(sequence, timeline) {
    this.sequence = sequence;
    this.start = timeline?.start ?? 0;
    this.end = timeline?.end ?? sequence.frameCount;
    this.position = this.start;
    this.speed = 1;
    this.isPlaying = false;
    this.skeleton = new SkeletonView(sequence, this.start, this.end, timeline?.track);
    this.timeline = timeline && new TimelineView(timeline, sequence, (frame) => this.seek(frame));
    // Without a frame rate, a frame has no position in the video.
    this.video = sequence.video && sequence.fps ? this.createVideo() : null;
    const stage = createElement("div", { class: "stage" }, this.skeleton.canvas, this.video);
    this.element = createElement("div", { class: "player" }, stage, this.createControls(), this.timeline?.element);
    new ResizeObserver(() => this.draw()).observe(this.skeleton.canvas);
  }

  createVideo() {
    const video = createElement("video", {
      src: this.sequence.video,
      preload: "metadata",
      playsinline: "",
      "aria-label": "Video",
      loadedmetadata: () => this.seek(this.position),
      error: () => {
        const message = `The video ${this.sequence.video} is missing, or this browser cannot decode it.`;
        video.replaceWith(createElement("p", { class: "placeholder" }, message));
        this.video = null;
      },
    });
    video.muted = true;
    return video;
  }

  createControls() {
    const toggle = () => this.setPlaying(!this.isPlaying);
    this.playButton = createElement("button", { class: "play", click: toggle }, "Play");
    this.slider = createElement("input", {
      type: "range",
      min: this.start,
      max: this.end - 1,
      "aria-label": "Frame",
      input: () => this.seek(this.slider.valueAsNumber),
      keydown: (event) => {
        if (event.key !== " ") return;
        event.preventDefault();
        toggle();
      },
    });
    this.time = createElement("span", { class: "time" });
    const setSpeed = (event) => {
      this.speed = Number(event.target.value);
      if (this.video) this.video.playbackRate = this.speed;
    };
    const speedSelect = createElement("select", { "aria-label": "Speed", change: setSpeed },
      SPEEDS.map((speed) => new Option(`${speed}×`, speed, false, speed === 1)));
    const setFollowing = (event) => {
      this.skeleton.isFollowing = event.target.checked;
      this.draw();
    };
    const followCheckbox = createElement("input", { type: "checkbox", change: setFollowing });
    followCheckbox.checked = this.skeleton.isFollowing;
    const errorButtons = [["Previous error", -1], ["Next error", 1]].map(([label, direction]) =>
      createElement("button", { click: () => this.seek(this.timeline.findError(this.position, direction)) }, label));
    return createElement("div", { class: "toolbar" }, this.playButton, this.slider, this.time, speedSelect,
      createElement("label", {}, followCheckbox, "Follow"), this.timeline && errorButtons);
  }

  // Call this once `element` is in the document.
  run(frame, isPlaying) {
    this.seek(frame ?? this.start);
    this.setPlaying(isPlaying);
    startAnimation(this.element, (seconds) => this.advance(seconds));
  }

  setPlaying(isPlaying) {
    this.isPlaying = isPlaying;
    this.playButton.textContent = isPlaying ? "Pause" : "Play";
    if (!isPlaying) this.video?.pause();
    this.seek(this.position);
  }

  seek(frame) {
    this.position = clamp(Math.floor(frame), this.start, this.end - 1);
    if (this.video) {
      // The middle of a frame's interval selects that frame despite rounding.
      this.video.currentTime = this.sequence.getSeconds(this.position + 0.5);
      // A later pause rejects the promise, and the error event reports an unplayable file.
      if (this.isPlaying && !this.video.ended) this.video.play().catch(() => {});
    }
    this.draw();
  }

  advance(seconds) {
    if (!this.isPlaying) return;
    const { video, sequence } = this;
    // The video is the clock while it plays, since it can stall.
    if (video && !video.paused) {
      this.position = Math.max((video.currentTime - sequence.startSeconds) * sequence.fps, this.start);
    } else {
      this.position += seconds * sequence.playbackFps * this.speed;
    }
    if (this.position >= this.end) this.seek(this.start);
    else this.draw();
  }

  draw() {
    const frame = Math.floor(this.position);
    this.slider.value = frame;
    this.time.textContent = this.sequence.formatTime(frame);
    this.slider.setAttribute("aria-valuetext", this.time.textContent);
    this.skeleton.draw(frame);
    this.timeline?.draw(frame);
  }
}

async function createPlayer(sequenceIndex, timelineIndex) {
  const timeline = timelineIndex === null ? null : await loadTimeline(timelineIndex);
  return new Player(await loadSequence(sequenceIndex), timeline);
}

function formatSequenceName(sequenceIndex, timelineIndex) {
  const { name, subject } = content.sequences[sequenceIndex];
  const person = content.timelines?.[timelineIndex]?.person;
  return [name, person && `track ${person}`, subject && `subject ${subject}`].filter(Boolean).join(", ");
}

const prefersAutoplay = !matchMedia("(prefers-reduced-motion: reduce)").matches;

async function openExample({ sequence, timeline = null, start = 0, caption }) {
  const player = await createPlayer(sequence, timeline);
  const title = formatSequenceName(sequence, timeline);
  const heading = createElement("div", {}, createElement("h3", {}, title), createElement("p", {}, caption));
  const closeButton = createElement("button", { click: () => dialog.close() }, "Close");
  const dialog = createElement("dialog", { "aria-label": title, close: () => dialog.remove() },
    createElement("header", {}, heading, createSideLegend(), closeButton), player.element);
  document.body.append(dialog);
  dialog.showModal();
  player.slider.focus();
  player.run(start, prefersAutoplay);
}
