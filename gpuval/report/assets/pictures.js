// Images side by side with a heat map of their difference. All the panes zoom and pan together.

const PANE = 512; // canvas pixels across
const MAX_ZOOM = 96;
const NOT_FINITE = [255, 0, 255];
const HEAT = [[70, 110, 255], [0, 200, 190], [255, 220, 40], [255, 60, 30]];
const CHANNELS = ["RGB", "R", "G", "B", "A"];

async function loadImage(image) {
  const planes = await unpack(image.blob);
  const bytes = new Uint8Array(planes.length);
  const count = planes.length / 16;
  for (let plane = 0; plane < 16; plane++) {
    for (let pixel = 0; pixel < count; pixel++) bytes[pixel * 16 + plane] = planes[plane * count + pixel];
  }
  return { ...image, values: new Float32Array(bytes.buffer) };
}

function texel(image, x, y) {
  const start = (y * image.width + x) * 4;
  return x < image.width && y < image.height ? image.values.subarray(start, start + 4) : null;
}

// The shortest text that reads back as this float32.
function floatText(value) {
  if (Object.is(value, -0)) return "-0";
  for (let digits = 1; digits <= 9; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(value);
}

// -1 where the two agree. Zeros of unlike sign differ by 0, and a NaN is infinitely far from a number.
function gap(a, b) {
  if (Object.is(a, b)) return -1;
  return Number.isNaN(a - b) ? Infinity : Math.abs(a - b);
}

function difference(first, second, width, height) {
  const spots = [];
  let [least, most, worst] = [Infinity, 0, null];
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const [a, b] = [texel(first, x, y), texel(second, x, y)];
      if (!a && !b) continue;
      const size = a && b ? Math.max(gap(a[0], b[0]), gap(a[1], b[1]), gap(a[2], b[2]), gap(a[3], b[3])) : Infinity;
      if (size < 0) continue;
      spots.push({ x, y, size });
      if (!worst || size > worst.size) worst = spots.at(-1);
      if (size > 0 && size < Infinity) [least, most] = [Math.min(least, size), Math.max(most, size)];
    }
  }
  // At least a decade, or nearly equal differences would get every colour.
  return { spots, least: Math.min(least, most / 10), most, worst };
}

// On a log scale, as one picture may hold both rounding and plain faults.
function heatColor(size, { least, most }) {
  if (size === Infinity) return NOT_FINITE;
  const share = size === 0 ? 0 : Math.log(size / least) / Math.log(most / least);
  const place = share * (HEAT.length - 1);
  const low = Math.min(Math.floor(place), HEAT.length - 2);
  return HEAT[low].map((part, index) => part + (HEAT[low + 1][index] - part) * (place - low));
}

function bitmap(width, height, fill) {
  const pixels = new ImageData(width, height);
  fill((x, y, color) => pixels.data.set([color[0], color[1], color[2], 255], (y * width + x) * 4));
  const canvas = el("canvas", { width, height });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

function shade(image, channel, [black, white]) {
  const picks = channel ? [channel - 1, channel - 1, channel - 1] : [0, 1, 2];
  return bitmap(image.width, image.height, (put) => {
    for (let pixel = 0; pixel < image.width * image.height; pixel++) {
      const color = picks.map((pick) => (255 * (image.values[pixel * 4 + pick] - black)) / (white - black));
      put(pixel % image.width, Math.floor(pixel / image.width), color.every(Number.isFinite) ? color : NOT_FINITE);
    }
  });
}

// From the 2nd to the 98th percentile: made-up inputs give a few huge values that would blacken the rest.
function fittedRange(images, channel) {
  const shown = (value, index) => Number.isFinite(value) && (channel ? index % 4 === channel - 1 : index % 4 < 3);
  const sorted = images.map((image) => image.values.filter(shown).sort()).filter((values) => values.length);
  const at = (share) => sorted.map((values) => values[Math.floor(share * (values.length - 1))]);
  const [black, white] = [Math.min(...at(0.02)), Math.max(...at(0.98))];
  return white > black ? [black, white] : [0, 1];
}

class Viewer {
  constructor(name, images) {
    this.images = images;
    this.width = Math.max(...images.map((image) => image.width));
    this.height = Math.max(...images.map((image) => image.height));
    const [original, rewrite, expected] = images;
    this.pairs = expected ? [[original, rewrite], [expected, rewrite], [expected, original]] : [[original, rewrite]];
    this.panes = [...images.map((image) => image.label), "difference"].map((label) => this.pane(label));
    this.legend = el("p", { className: "legend" });
    this.readout = el("div", { className: "readout" });
    this.channel = 0;
    const [black, white] = fittedRange(images, 0);
    this.fitted = white > 2 || black < -1 || white < 0.1;

    const pairs = choice("Difference between", this.pairs.map(([a, b]) => `${a.label} against ${b.label}`), (pair) => {
      this.compare(pair);
      this.draw();
    });
    const range = choice("Range", ["0 to 1", "fitted range"], (fitted) => this.restyle({ fitted }));
    range.selectedIndex = Number(this.fitted);
    const tools = el("div", { className: "tools" },
      el("h3", {}, name, el("small", {}, ` ${this.width} × ${this.height}`)),
      el("button", { onclick: () => this.zoom(2), ariaLabel: "Zoom in" }, "+"),
      el("button", { onclick: () => this.zoom(0.5), ariaLabel: "Zoom out" }, "−"),
      el("button", { onclick: () => this.fit() }, "Fit"),
      el("button", { onclick: () => this.visitWorst() }, "Largest difference"),
      choice("Channel", CHANNELS, (channel) => this.restyle({ channel })), range, expected && pairs);
    const panes = el("div", { className: "panes" }, this.panes.map((pane) => pane.figure));
    this.node = el("div", { className: "picture" }, tools, panes, this.legend, this.readout);

    // A golden that both modules miss alike would otherwise open on an empty heat map.
    for (const pair of [...this.pairs.keys(), 0]) {
      this.compare((pairs.selectedIndex = pair));
      if (this.heat.worst) break;
    }
    this.cursor = this.heat.worst ?? { x: 0, y: 0 };
    this.fit();
    this.restyle({});
  }

  pane(label) {
    const height = PANE * Math.max(0.25, Math.min(1, this.height / this.width));
    const canvas = el("canvas", { width: PANE, height });
    const ratio = () => PANE / canvas.clientWidth;
    const point = (event) => [event.offsetX * ratio(), event.offsetY * ratio()];
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.zoom(event.deltaY < 0 ? 1.25 : 0.8, point(event));
    };
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = canvas.onpointerup = (event) => {
      if (event.buttons) this.move(this.left + event.movementX * ratio(), this.top + event.movementY * ratio());
      const [x, y] = point(event).map((at, axis) => Math.floor((at - [this.left, this.top][axis]) / this.scale));
      if (x >= 0 && y >= 0 && x < this.width && y < this.height) this.cursor = { x, y };
      this.draw();
    };
    return { canvas, figure: el("figure", {}, canvas, el("figcaption", {}, label)) };
  }

  compare(pair) {
    this.pair = this.pairs[pair];
    const heat = (this.heat = difference(...this.pair, this.width, this.height));
    this.panes.at(-1).source = bitmap(this.width, this.height, (put) => {
      for (const spot of heat.spots) put(spot.x, spot.y, heatColor(spot.size, heat));
    });
    const scale = heat.most ? [heat.least.toPrecision(3), el("i", { className: "ramp" }), heat.most.toPrecision(3)] : [];
    this.legend.replaceChildren(
      el("b", {}, `${number(heat.spots.length)} of ${number(this.width * this.height)} pixels differ`),
      el("span", {}, scale),
      el("span", {}, el("i", { className: "not-finite" }), "NaN or infinity"));
  }

  restyle(change) {
    Object.assign(this, change);
    const range = this.fitted ? fittedRange(this.images, this.channel) : [0, 1];
    this.images.forEach((image, index) => (this.panes[index].source = shade(image, this.channel, range)));
    this.draw();
  }

  get view() {
    return this.panes[0].canvas;
  }

  get fitScale() {
    return Math.min(this.view.width / this.width, this.view.height / this.height);
  }

  move(left, top) {
    const within = (at, spare) => (spare > 0 ? spare / 2 : Math.max(spare, Math.min(0, at)));
    this.left = within(left, this.view.width - this.width * this.scale);
    this.top = within(top, this.view.height - this.height * this.scale);
  }

  fit() {
    this.scale = this.fitScale;
    this.move(0, 0);
    this.draw();
  }

  centre({ x, y }) {
    return [this.left + (x + 0.5) * this.scale, this.top + (y + 0.5) * this.scale];
  }

  zoom(factor, [x, y] = this.centre(this.cursor)) {
    const growth = Math.max(this.fitScale, Math.min(MAX_ZOOM, this.scale * factor)) / this.scale;
    this.scale *= growth;
    this.move(x - (x - this.left) * growth, y - (y - this.top) * growth);
    this.draw();
  }

  visitWorst() {
    const { x, y } = (this.cursor = this.heat.worst ?? this.cursor);
    this.scale = Math.max(this.scale, MAX_ZOOM / 3);
    this.move(this.view.width / 2 - (x + 0.5) * this.scale, this.view.height / 2 - (y + 0.5) * this.scale);
    this.draw();
  }

  draw() {
    for (const pane of this.panes) if (pane.source) this.drawPane(pane);
    this.showValues();
  }

  drawPane(pane) {
    const { left, top, scale } = this;
    const pen = pane.canvas.getContext("2d");
    pen.imageSmoothingEnabled = false;
    pen.clearRect(0, 0, pane.canvas.width, pane.canvas.height);
    pen.drawImage(pane.source, left, top, pane.source.width * scale, pane.source.height * scale);
    // In a large picture a lone pixel would fall between the screen's.
    if (pane === this.panes.at(-1) && scale < 4 && this.heat.spots.length <= 5000) {
      for (const spot of this.heat.spots) {
        pen.fillStyle = `rgb(${heatColor(spot.size, this.heat)})`;
        pen.fillRect(...this.centre(spot).map((at) => at - 2), 4, 4);
      }
    }
    const side = Math.max(scale, 8) + 6;
    const box = [...this.centre(this.cursor).map((at) => at - side / 2), side, side];
    for (const [strokeStyle, lineWidth] of [["black", 5], ["white", 2]]) {
      Object.assign(pen, { strokeStyle, lineWidth }).strokeRect(...box);
    }
  }

  showValues() {
    const { x, y } = this.cursor;
    const [a, b] = this.pair.map((image) => texel(image, x, y));
    const rows = this.images.map((image) => [image.label, ...[0, 1, 2, 3].map((channel) => {
      const value = texel(image, x, y)?.[channel];
      const differs = this.pair.includes(image) && !Object.is(a?.[channel], b?.[channel]);
      return el(differs ? "mark" : "span", {}, value === undefined ? "outside" : floatText(value));
    })]);
    this.readout.replaceChildren(table("grid values", [`pixel (${x}, ${y})`, "r", "g", "b", "a"], rows));
  }
}
