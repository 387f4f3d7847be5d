// The report's content. Poses and timelines are decoded when they are shown; see encoding.py.

const content = JSON.parse(document.getElementById("content").textContent);
const DEFAULT_FPS = 30;

async function decodeIntegers(text) {
  const binary = atob(text);
  const compressed = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) compressed[index] = binary.charCodeAt(index);
  const stream = new Response(compressed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = bytes.length / 4;
  const values = new Int32Array(count);
  let value = 0;
  for (let index = 0; index < count; index++) {
    let code = 0;
    for (let plane = 0; plane < 4; plane++) code |= bytes[plane * count + index] << (8 * plane);
    value += (code >>> 1) ^ -(code & 1);
    values[index] = value;
  }
  return values;
}

async function decodeFields(encoded, names) {
  const arrays = await Promise.all(names.map((name) => decodeIntegers(encoded[name])));
  return { ...encoded, ...Object.fromEntries(names.map((name, index) => [name, arrays[index]])) };
}

// A clip or a recording. `points` is [joints, 2, rows], and a row is one track's pose in one frame.
class Sequence {
  constructor(fields) {
    Object.assign(this, fields);
    this.playbackFps = this.fps ?? DEFAULT_FPS;
    this.rowsByFrame = Map.groupBy(this.frames.keys(), (row) => this.frames[row]);
  }

  getRows(frame) {
    return this.rowsByFrame.get(Math.floor(frame / this.stride) * this.stride) ?? [];
  }

  // Returns [x, y] with y up, or null for a missing joint.
  getPoint(row, joint) {
    const index = 2 * joint * this.frames.length + row;
    return this.points[index] ? [this.points[index], this.points[index + this.frames.length]] : null;
  }

  getFrameNumber(frame) {
    const offset = this.frameOffsets[Math.floor(frame / this.stride)];
    return this.firstFrame + offset + (Math.floor(frame) % this.stride);
  }

  getSeconds(frame) {
    return this.startSeconds + frame / this.fps;
  }

  formatTime(frame) {
    const number = `frame ${this.getFrameNumber(frame)}`;
    return this.fps ? `${formatSeconds(this.getSeconds(Math.floor(frame)), 2)}, ${number}` : number;
  }
}

const sequenceCache = new Map();
const MAX_CACHED_SEQUENCES = 24;

function loadSequence(index) {
  if (!sequenceCache.has(index)) {
    const names = ["frameOffsets", "frames", "tracks", "points"];
    const fields = decodeFields(content.sequences[index], names);
    sequenceCache.set(index, fields.then((decoded) => new Sequence(decoded)));
    if (sequenceCache.size > MAX_CACHED_SEQUENCES) {
      sequenceCache.delete(sequenceCache.keys().next().value);
    }
  }
  return sequenceCache.get(index);
}

// `isScored` is [bins], and the other arrays are [classes, bins]. A bin has `stride` frames.
function loadTimeline(index) {
  const names = ["targets", "predictions", "probabilities", "isScored"];
  return decodeFields(content.timelines[index], names);
}
