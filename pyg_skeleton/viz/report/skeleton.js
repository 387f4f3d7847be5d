// Drawing the poses of a frame.

// Indexed by a joint's side: neither, left, right.
const SIDE_COLORS = content.skeleton.colors;
const ALL_JOINTS = [...content.skeleton.sides.keys()];
// A joint without a bone is usually a landmark of the scene, such as the corner of an arena.
const BODY_JOINTS = content.skeleton.bones.length
  ? [...new Set(content.skeleton.bones.flat())]
  : ALL_JOINTS;
const MAX_MEASURED_FRAMES = 300;
// The camera follows by default if the scene is this many times as large as the subject.
const FOLLOW_RATIO = 2.5;
const SMOOTHING_RADIUS = 6;
const OUTLIER_FRACTION = 0.05;

function getQuantile(values, fraction) {
  return values.toSorted((a, b) => a - b)[Math.round(fraction * (values.length - 1))];
}

// Returns the bounding box of `points`, without the `trim` fraction of outliers on each side.
function measureBox(points, trim = 0) {
  const [[left, right], [bottom, top]] = [0, 1].map((axis) => {
    const values = points.map((point) => point[axis]);
    return [getQuantile(values, trim), getQuantile(values, 1 - trim)];
  });
  const [width, height] = [Math.max(right - left, 1), Math.max(top - bottom, 1)];
  return { x: (left + right) / 2, y: (bottom + top) / 2, width, height };
}

// A canvas for the frames [start, end) of `sequence`. If `track` is set, other tracks are faint.
class SkeletonView {
  constructor(sequence, start, end, track = null) {
    Object.assign(this, { sequence, track });
    this.canvas = createElement("canvas", { class: "skeleton", role: "img", "aria-label": "Skeleton" });
    const step = Math.ceil((end - start) / MAX_MEASURED_FRAMES);
    const scenePoints = [];
    const sizes = [];
    for (let frame = start; frame < end; frame += step) {
      scenePoints.push(this.listPoints(sequence.getRows(frame), ALL_JOINTS));
      const box = this.measureSubject(frame);
      if (box) sizes.push(Math.max(box.width, box.height));
    }
    const points = scenePoints.flat();
    this.scene = measureBox(points.length ? points : [[0, 0]], 0.002);
    const sceneSize = Math.max(this.scene.width, this.scene.height);
    const subjectSize = getQuantile(sizes, 0.5) ?? 1;
    this.subjectSize = subjectSize > 1 ? subjectSize : sceneSize;
    this.isFollowing = sceneSize > FOLLOW_RATIO * this.subjectSize;
  }

  isSubject(row) {
    return this.track === null || this.sequence.tracks[row] === this.track;
  }

  listPoints(rows, joints) {
    return rows.flatMap((row) => joints.map((joint) => this.sequence.getPoint(row, joint))).filter(Boolean);
  }

  measureSubject(frame, trim) {
    const rows = this.sequence.getRows(frame).filter((row) => this.isSubject(row));
    const points = this.listPoints(rows, BODY_JOINTS);
    return points.length ? measureBox(points, trim) : null;
  }

  getCamera(frame) {
    if (!this.isFollowing) return this.scene;
    const boxes = [];
    for (let offset = -SMOOTHING_RADIUS; offset <= SMOOTHING_RADIUS; offset++) {
      const box = this.measureSubject(frame + offset, OUTLIER_FRACTION);
      if (box) boxes.push(box);
    }
    if (!boxes.length) return this.scene;
    const [x, y] = ["x", "y"].map((axis) => boxes.reduce((sum, box) => sum + box[axis], 0) / boxes.length);
    return { x, y, width: 1.4 * this.subjectSize, height: 1.4 * this.subjectSize };
  }

  draw(frame) {
    const { context, width, height } = resetCanvas(this.canvas);
    const camera = this.getCamera(frame);
    const scale = 0.86 * Math.min(width / camera.width, height / camera.height);
    const project = ([x, y]) => [width / 2 + (x - camera.x) * scale, height / 2 - (y - camera.y) * scale];
    this.drawGrid(context, project([0, 0]), (scale * this.subjectSize) / 3, width, height);
    context.lineCap = "round";
    context.lineWidth = clamp((scale * this.subjectSize) / 70, 1.5, 3.5);
    const rows = this.sequence.getRows(frame);
    for (const row of rows) {
      context.globalAlpha = this.isSubject(row) ? 1 : 0.25;
      const points = ALL_JOINTS.map((joint) => this.sequence.getPoint(row, joint));
      this.drawPose(context, points.map((point) => point && project(point)));
    }
    if (!rows.length) {
      Object.assign(context, { fillStyle: "#5d6673", font: "13px system-ui", textAlign: "center" });
      context.fillText("No pose in this frame", width / 2, height / 2);
    }
  }

  // The grid is fixed in the scene, so that it shows the motion of a subject who is followed.
  drawGrid(context, [originX, originY], spacing, width, height) {
    if (!(spacing > 8)) return;
    context.fillStyle = "#e9ecf0";
    for (let x = originX % spacing; x < width; x += spacing) context.fillRect(x, 0, 1, height);
    for (let y = originY % spacing; y < height; y += spacing) context.fillRect(0, y, width, 1);
  }

  drawPose(context, points) {
    const { bones, boneSides, sides } = content.skeleton;
    for (const [bone, [source, target]] of bones.entries()) {
      if (!points[source] || !points[target]) continue;
      context.strokeStyle = SIDE_COLORS[boneSides[bone]];
      context.beginPath();
      context.moveTo(...points[source]);
      context.lineTo(...points[target]);
      context.stroke();
    }
    points.forEach((point, joint) => {
      if (!point) return;
      context.fillStyle = SIDE_COLORS[sides[joint]];
      context.beginPath();
      context.arc(...point, context.lineWidth, 0, 2 * Math.PI);
      context.fill();
    });
  }
}

function createSideLegend() {
  if (!content.skeleton.sides.some(Boolean)) return null;
  const entries = [createSwatch(SIDE_COLORS[1]), "left", createSwatch(SIDE_COLORS[2]), "right"];
  return createElement("span", { class: "sides" }, entries);
}
