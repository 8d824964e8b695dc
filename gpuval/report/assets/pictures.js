// Images side by side with a heat map of their difference. All the panes of one viewer zoom and pan together.

const PANE = 512; // canvas pixels across
const MAX_ZOOM = 96;
const DRAG = 4; // screen pixels, up to which a press is a click
const NEAR_RANGE = 4; // a sparse image's range grows up to this many times, so that its greatest values look apart
const NOT_FINITE = [255, 0, 255];
const DISCARDED = [150, 95, 40];
const NOT_COUNTED = [84, 90, 100];
const HEAT = [[70, 110, 255], [0, 200, 190], [255, 220, 40], [255, 60, 30]];

const short = (value, digits) => String(Number(value.toPrecision(digits)));

// The pixels in which two images are unequal. Those of the finding are "spots"; the others were let pass.
function difference(first, second, marks) {
  const [spots, others] = [[], []];
  let [least, most, worst] = [Infinity, 0, null];
  marks.forEach((mark, pixel) => {
    let [size, unequal] = [-1, false];
    for (let channel = 0; channel < first.channels; channel++) {
      const gap = first.gap(second, pixel * first.channels + channel);
      unequal ||= gap >= 0;
      if ((mark >> channel) & 1) size = Math.max(size, gap);
    }
    if (size < 0) return unequal && others.push(pixel);
    const discarded = [first, second].some((image) => image.isDiscarded(pixel * first.channels));
    if (discarded) size = Infinity;
    spots.push({ pixel, size, discarded });
    if (!worst || size > worst.size) worst = spots.at(-1);
    if (size > 0 && size < Infinity) [least, most] = [Math.min(least, size), Math.max(most, size)];
  });
  // The scale spans at least a decade, or nearly equal differences would get every colour. No integer's is under 1.
  const coolest = Math.max(Math.min(least, most / 10), first.isFloat ? 0 : 1);
  return { spots, others, coolest, hottest: most && Math.max(most, coolest * 10), worst };
}

// On a log scale, as one picture may hold both rounding and plain faults.
function heatColor({ size, discarded }, { coolest, hottest }) {
  if (discarded) return DISCARDED;
  if (size === Infinity) return NOT_FINITE;
  const share = size === 0 ? 0 : Math.log(size / coolest) / Math.log(hottest / coolest);
  const place = share * (HEAT.length - 1);
  const low = Math.min(Math.floor(place), HEAT.length - 2);
  return HEAT[low].map((part, index) => part + (HEAT[low + 1][index] - part) * (place - low));
}

function bitmap({ width, height }, fill) {
  const pixels = new ImageData(width, height);
  fill((pixel, color) => pixels.data.set([color[0], color[1], color[2], 255], pixel * 4));
  const canvas = el("canvas", { width, height });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

// `picks` are the channels to show as red, green and blue. One that the image lacks is black.
function shade(picture, image, picks, [black, white]) {
  const { values, channels } = image;
  const level = (pixel, pick) => (pick < channels ? (255 * (Number(values[pixel * channels + pick]) - black)) / (white - black) : 0);
  return bitmap(picture, (put) => {
    for (let pixel = 0; pixel < picture.width * picture.height; pixel++) {
      const color = picks.map((pick) => level(pixel, pick));
      if (image.isDiscarded(pixel * channels)) put(pixel, DISCARDED);
      else put(pixel, color.every(Number.isFinite) ? color : NOT_FINITE);
    }
  });
}

// From the 2nd to the 98th percentile, since made-up inputs give a few huge values that would blacken the rest.
// In a sparse image those two are equal. Each distinct value then counts once, and the two least are always apart.
function fittedRange(images, picks) {
  const sorted = images.map((image) => image.sortedValues(picks)).filter((values) => values.length);
  const percentile = (values, share) => values[Math.floor(share * (values.length - 1))];
  const black = Math.min(...sorted.map((values) => percentile(values, 0.02)));
  const white = Math.max(...sorted.map((values) => percentile(values, 0.98)));
  if (white > black) return [black, white];
  const distinct = Float64Array.from(new Set(sorted.flatMap((values) => [...new Set(values)]))).sort();
  if (distinct.length < 2) return [0, images[0].white];
  const [low, high] = [percentile(distinct, 0.02), Math.max(percentile(distinct, 0.98), distinct[1])];
  return [low, distinct.findLast((value) => value - low <= NEAR_RANGE * (high - low))];
}

class Viewer {
  static async load(picture, title, legend) {
    const images = await Promise.all(picture.images.map((image) => Texels.load(picture, image)));
    const [marks, places] = await Promise.all([picture.marks, picture.places].map(unpack));
    return new Viewer({ ...picture, images, marks, places: new Uint16Array(places.buffer) }, title, legend);
  }

  constructor(picture, title, count) {
    Object.assign(this, { picture, count, images: picture.images, width: picture.width, height: picture.height });
    const { original, rewrite, expected } = Object.fromEntries(this.images.map((image) => [image.side, image]));
    this.pairs = [[original, rewrite], [expected, rewrite], [expected, original]].filter((pair) => pair.every(Boolean));
    this.panes = [...this.images.map((image) => image.label), "difference"].map((label) => this.pane(label));
    this.legend = el("p", { className: "legend" });
    this.readout = el("div", { className: "readout" });
    this.letters = picture.depthLevels ? ["depth"] : picture.isAlpha ? ["a"] : [..."rgba".slice(0, picture.channels)];
    const alone = this.letters.map((letter, pick) => [letter.toUpperCase(), [pick, pick, pick]]);
    const colours = picture.channels > 1 ? [["RGB".slice(0, picture.channels), [0, 1, 2]], ...alone] : alone;
    // A finding that is only in alpha would not show in the colours.
    const channel = picture.channels === 4 && picture.marks.every((mark) => !(mark & 0b111)) ? colours.length - 1 : 0;
    this.picks = colours[channel][1];
    const [black, white] = fittedRange(this.images, this.picks).map((end) => end / original.white);
    // Depths crowd together, most often just under 1.
    this.fitted = white > 2 || black < -1 || white < 0.1 || Boolean(picture.depthLevels);
    this.scaleNote = el("small", { className: "scale" });

    const pairs = choice("Difference between", this.pairs.map(([a, b]) => `${a.label} against ${b.label}`), (pair) => {
      this.compare(pair);
      this.draw();
    });
    const plain = `0 to ${picture.depthLevels ? 1 : original.white > 65535 ? "the largest" : original.white}`;
    const range = choice("Range", [plain, "fitted range"], (fitted) => this.restyle({ fitted }));
    range.selectedIndex = Number(this.fitted);
    const channels = choice("Channel", colours.map(([name]) => name), (at) => this.restyle({ picks: colours[at][1] }));
    channels.selectedIndex = channel;
    const tools = el("div", { className: "tools" }, title,
      el("button", { onclick: () => this.zoom(2), ariaLabel: "Zoom in" }, "+"),
      el("button", { onclick: () => this.zoom(0.5), ariaLabel: "Zoom out" }, "−"),
      el("button", { onclick: () => this.fit() }, "Fit"),
      el("button", { onclick: () => this.visitWorst() }, "Largest difference"),
      colours.length > 1 && channels, range, this.pairs.length > 1 && pairs);
    const panes = el("div", { className: "panes" }, this.panes.map((pane) => pane.figure));
    this.node = el("div", { className: "viewer" }, tools, panes, this.scaleNote, this.legend, this.readout);

    // It opens on the pair that shows the most of the finding: both modules may miss a golden alike.
    const counts = this.pairs.map((pair) => difference(...pair, picture.marks).spots.length);
    this.compare((pairs.selectedIndex = counts.indexOf(Math.max(...counts))));
    this.cursor = this.heat.worst?.pixel ?? 0;
    this.pinned = false;
    this.fit();
    this.restyle({});
  }

  pane(label) {
    const height = PANE * Math.max(0.25, Math.min(1, this.height / this.width));
    const canvas = el("canvas", { width: PANE, height });
    const point = (event) => {
      const box = canvas.getBoundingClientRect();
      return [event.clientX - box.left, event.clientY - box.top].map((at) => (at * PANE) / box.width);
    };
    let press = null;
    canvas.onwheel = (event) => {
      if (event.deltaY > 0 && this.scale <= this.fitScale) return; // so that the page can scroll on
      event.preventDefault();
      this.zoom(event.deltaY < 0 ? 1.25 : 0.8, point(event));
    };
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      press = { event, at: point(event), left: this.left, top: this.top, dragged: false };
    };
    canvas.onpointermove = (event) => {
      const [x, y] = point(event);
      if (press) {
        press.dragged ||= Math.hypot(event.clientX - press.event.clientX, event.clientY - press.event.clientY) > DRAG;
        if (press.dragged) this.move(press.left + x - press.at[0], press.top + y - press.at[1]);
      } else if (!this.pinned) this.cursor = this.pixelAt(x, y) ?? this.cursor;
      this.draw();
    };
    canvas.onpointerup = (event) => {
      const pixel = press && !press.dragged ? this.pixelAt(...point(event)) : null;
      if (pixel !== null) [this.pinned, this.cursor] = [!(this.pinned && pixel === this.cursor), pixel];
      press = null;
      this.draw();
    };
    canvas.onpointercancel = () => (press = null);
    return { canvas, figure: el("figure", {}, canvas, el("figcaption", {}, label)) };
  }

  pixelAt(across, down) {
    const [x, y] = [across - this.left, down - this.top].map((at) => Math.floor(at / this.scale));
    return x >= 0 && y >= 0 && x < this.width && y < this.height ? y * this.width + x : null;
  }

  placeOf(pixel) {
    return [pixel % this.width, Math.floor(pixel / this.width)];
  }

  // Where one of these pixels is in the output.
  outputPlaceOf(pixel) {
    const { corner, step, places } = this.picture;
    const within = step > 1 ? [places[pixel] % step, Math.floor(places[pixel] / step)] : [0, 0];
    return this.placeOf(pixel).map((at, axis) => corner[axis] + at * step + within[axis]);
  }

  compare(pair) {
    this.pair = this.pairs[pair];
    const heat = (this.heat = difference(...this.pair, this.picture.marks));
    this.panes.at(-1).source = bitmap(this, (put) => {
      for (const pixel of heat.others) put(pixel, NOT_COUNTED);
      for (const spot of heat.spots) put(spot.pixel, heatColor(spot, heat));
    });
    const key = (className, text) => el("span", {}, el("i", { className }), text);
    const sizeText = (size) => short(size * this.images[0].unit, 3);
    this.legend.replaceChildren(...[
      el("b", {}, this.count),
      !heat.spots.length && el("span", {}, "none of them between these two"),
      heat.hottest > 0 && el("span", {}, sizeText(heat.coolest), key("ramp", sizeText(heat.hottest))),
      heat.spots.some((spot) => spot.size === Infinity && !spot.discarded) && key("not-finite", "NaN or infinity"),
      this.images.some((image) => image.values.some((_, index) => image.isDiscarded(index))) && key("discarded", "discarded"),
      heat.others.length > 0 && key("not-counted", "unequal, but not counted"),
    ].filter(Boolean));
  }

  restyle(change) {
    Object.assign(this, change);
    const range = this.fitted ? fittedRange(this.images, this.picks) : [0, this.images[0].white];
    const [black, white] = range.map((end) => short(end * this.images[0].unit, 6));
    this.scaleNote.textContent = this.fitted ? `Black is ${black}, and white is ${white}.` : "";
    this.images.forEach((image, index) => (this.panes[index].source = shade(this, image, this.picks, range)));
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

  centre(pixel) {
    const [x, y] = this.placeOf(pixel);
    return [this.left + (x + 0.5) * this.scale, this.top + (y + 0.5) * this.scale];
  }

  zoom(factor, [x, y] = this.centre(this.cursor)) {
    const scale = Math.max(this.fitScale, Math.min(MAX_ZOOM, this.scale * factor));
    const growth = scale / this.scale;
    this.scale = scale;
    this.move(x - (x - this.left) * growth, y - (y - this.top) * growth);
    this.draw();
  }

  visitWorst() {
    const [x, y] = this.placeOf((this.cursor = this.heat.worst?.pixel ?? this.cursor));
    this.scale = Math.max(this.scale, MAX_ZOOM / 3);
    this.move(this.view.width / 2 - (x + 0.5) * this.scale, this.view.height / 2 - (y + 0.5) * this.scale);
    this.draw();
  }

  // Frames the part of the output that another picture covers.
  frame({ corner, size }) {
    this.framed = [...corner, ...size].map((at) => at / this.picture.step);
    this.draw();
  }

  draw() {
    for (const pane of this.panes) if (pane.source) this.drawPane(pane);
    this.showValues();
  }

  drawPane(pane) {
    const { left, top, scale } = this;
    const pen = pane.canvas.getContext("2d");
    pane.canvas.classList.toggle("zoomed", scale > this.fitScale);
    pen.imageSmoothingEnabled = false;
    pen.clearRect(0, 0, pane.canvas.width, pane.canvas.height);
    pen.drawImage(pane.source, left, top, pane.source.width * scale, pane.source.height * scale);
    // In a large picture a lone pixel would fall between the screen's.
    if (pane === this.panes.at(-1) && scale < 4 && this.heat.spots.length <= 5000) {
      for (const spot of this.heat.spots) {
        pen.fillStyle = `rgb(${heatColor(spot, this.heat)})`;
        pen.fillRect(...this.centre(spot.pixel).map((at) => at - 2), 4, 4);
      }
    }
    const outline = (box, colour) => {
      for (const [strokeStyle, lineWidth] of [["black", 5], [colour, 2]]) Object.assign(pen, { strokeStyle, lineWidth }).strokeRect(...box);
    };
    if (this.framed) outline(this.framed.map((at, part) => at * scale + ([left, top][part] ?? 0)), "#85b6ff");
    const side = Math.max(scale, 8) + 6;
    outline([...this.centre(this.cursor).map((at) => at - side / 2), side, side], this.pinned ? "#ffdc28" : "white");
  }

  showValues() {
    const [a, b] = this.pair;
    const rows = this.images.map((image) => [image.label, ...this.letters.map((_, channel) => {
      const index = this.cursor * image.channels + channel;
      const counted = (this.picture.marks[this.cursor] >> channel) & 1;
      return el(counted && this.pair.includes(image) && a.gap(b, index) >= 0 ? "mark" : "span", {}, image.text(index));
    })]);
    const place = `pixel (${this.outputPlaceOf(this.cursor).join(", ")})${this.pinned ? ", pinned" : ""}`;
    this.readout.replaceChildren(table("grid values channels", [place, ...this.letters], rows));
  }
}

// The whole image, and under one that was scaled down, an area of it at full size.
async function pictureView(picture, input) {
  const { name, size, step, differing, areas } = picture;
  const heading = (text, note) => el("h3", {}, text, el("small", {}, " ", note));
  const about = [size.join(" × "), step > 1 && `scaled to 1/${step}`, input].filter(Boolean).join(", ");
  const whole = await Viewer.load(picture, heading(name, about), `${number(differing)} of ${number(size[0] * size[1])} pixels differ`);
  const holder = el("div", { className: "area" });
  const extent = ({ corner, size }) => `(${corner.join(", ")}) to (${corner.map((at, axis) => at + size[axis] - 1).join(", ")})`;
  const chooser = areas.length > 1 && choice("Area", areas.map(extent), show);
  async function show(at) {
    const area = areas[at];
    const count = `${number(area.differing)} of the ${number(differing)} are in this area`;
    holder.replaceChildren((await Viewer.load(area, heading("At full size", chooser || extent(area)), count)).node);
    whole.frame(area);
  }
  if (areas.length) await show(0);
  return el("div", { className: "picture" }, whole.node, areas.length > 0 && holder);
}
