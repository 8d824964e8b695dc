// A frame: its finished picture, and what each step did to its images.

const SIDES = { before: "before", after: "after, here", rewrite: "after the rewrite", captured: "as captured" };

// The page's policy lets an image come from a data address only. The browser tells PNG from JPEG by the bytes.
async function imageOf(blob, properties = {}) {
  const [file, reader] = [new Blob([await unpack(blob)], { type: "image/png" }), new FileReader()];
  await new Promise((onload) => Object.assign(reader, { onload }).readAsDataURL(file));
  const image = el("img", { alt: "", ...properties, src: reader.result });
  await image.decode();
  return image;
}

// A frame around part of a picture whose whole has this size.
function outline([x, y, width, height], size) {
  const box = el("i", { className: "outline" });
  const share = (length, axis) => `${(100 * length) / size[axis]}%`;
  Object.assign(box.style, { left: share(x, 0), top: share(y, 1), width: share(width, 0), height: share(height, 1) });
  return box;
}

// The style sheet limits its height by its shape, so that what lies over the picture stays in place.
function stack([width, height], ...layers) {
  const node = el("div", { className: "stack" }, layers);
  node.style.setProperty("--shape", width / height);
  node.classList.toggle("enlarged", layers[0].naturalWidth <= 128);
  return node;
}

const captioned = (caption, content, className = "") => el("figure", { className }, content, el("figcaption", {}, caption));

function stepLegend(view, result) {
  const key = (className, count, text) => count > 0 && el("span", {}, el("i", { className }), `${number(count)} ${text}`);
  const { changed, slightly_off: slightly, plainly_off: plainly, rewritten, images } = view;
  const passes = result.tone === "passed" && !("rewrite" in images);
  return el("p", { className: "legend" },
    key("changed", changed, changed > 1 ? "pixels changed" : "pixel changed"),
    key("plainly-off", plainly, "plainly off the capture"),
    key("slightly-off", slightly, "slightly off the capture"),
    key("rewritten", rewritten, "changed by the rewrite"),
    "after" in images && !slightly && !plainly && el("span", {}, "equal to the capture"),
    "rewrite" in images && !rewritten && el("span", {}, "the rewrite changes none"),
    passes && slightly + plainly > 0 && el("span", {}, "the check lets these pass"));
}

async function stepView(view, result) {
  const { name, format, size, area, scale, shown_range: range, images } = view;
  const [x, y, width, height] = area;
  const part = width > 0 && "whole" in images && `(${x}, ${y}) to (${x + width - 1}, ${y + height - 1})`;
  const about = [format, size.join(" × "), part, scale > 1 && `scaled to 1/${scale}`].filter(Boolean).join(", ");
  const whole = "whole" in images && stack(size, await imageOf(images.whole), width > 0 && outline(area, size));
  if (!view.changed) return section("step-view", name, about, el("div", { className: "sides" }, captioned("no pixel changed", whole)));

  const figures = [];
  for (const [side, caption] of Object.entries({ ...SIDES, ...(view.drawn_on && { after: `after, on ${view.drawn_on}` }) })) {
    if (side in images) figures.push(captioned(caption, stack([width, height], await imageOf(images[side], { alt: caption })), side));
  }
  const layers = [await imageOf(images.after ?? images.captured), await imageOf(images.marks, { alt: "differences" })];
  figures.push(captioned("after" in images ? "differences" : "changed", stack([width, height], ...layers), "marks"));
  const sides = el("div", { className: "sides" }, figures, whole && captioned("the whole image", whole, "whole"));
  const larger = el("button", { ariaPressed: false, onclick: () => (larger.ariaPressed = sides.classList.toggle("larger")) }, "Larger");
  return el("section", { className: "step-view" },
    el("div", { className: "tools" }, el("h3", {}, name, el("small", {}, " ", about)), larger),
    sides, stepLegend(view, result),
    range && el("small", { className: "scale" }, `Black is ${short(range[0], 6)}, and white is ${short(range[1], 6)}.`));
}

// The view of a step that fits over the finished frame. A step that draws into an image of another size has none.
const viewOver = (frame, step) => step.views.find((view) => view.changed && String(view.size) === String(frame.size));

// Whether a view's marks say that the step changed a pixel, or one of those that were scaled down with it.
async function hasChanged({ area: [left, top, width, height], scale, images }, [x, y]) {
  if (x < left || y < top || x >= left + width || y >= top + height) return false;
  const pen = el("canvas", { width: 1, height: 1 }).getContext("2d");
  pen.drawImage(await imageOf(images.marks), -Math.floor((x - left) / scale), -Math.floor((y - top) / scale));
  return pen.getImageData(0, 0, 1, 1).data[1] > 0; // only the mark of an untouched pixel is black
}

// The last of these results whose step changed a pixel of the frame. With `before`, earlier events are tried first.
async function findStepAt(frame, pixel, candidates, before = Infinity) {
  const lastFirst = candidates.toSorted((a, b) => (a.step.event >= before) - (b.step.event >= before) || b.step.event - a.step.event);
  for (const result of lastFirst) {
    const view = viewOver(frame, result.step);
    if (view && (await hasChanged(view, pixel))) return result;
  }
}

// The finished frame, with the area that a step of it changed. `onpick` gets the pixel that the reader clicks.
async function frameView(frame, step, onpick) {
  const view = viewOver(frame, step);
  const picture = stack(frame.size, await (frame.loaded ??= imageOf(frame.image, { alt: "the finished frame" })));
  if (view) picture.append(outline(view.area, frame.size));
  picture.onclick = ({ clientX, clientY }) => {
    const { left, top, width, height } = picture.getBoundingClientRect();
    onpick([(clientX - left) / width, (clientY - top) / height].map((share, axis) => Math.floor(share * frame.size[axis])));
  };
  picture.title = `${frame.name}, captured on ${step.capturedOn}. Click again for the step before.`;
  return captioned(`As captured, after event ${frame.event}. Click to find a draw.`, picture);
}
