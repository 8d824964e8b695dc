// The shader's source, with each line marked by how far the check tested it.

const LINE_MARKS = {
  "observed": { className: "observed passed", sign: "✓", means: "a fault here would have shown" },
  "ran only": { className: "ran-only doubt", sign: "?", means: "a change here moved no output that was compared" },
  "never ran": { className: "never-ran failed", sign: "✗", means: "no input reached it" },
};
const CONTEXT_LINES = 4; // kept in view on each side of a marked line
const SHORTEST_FOLD = 8; // fewer unmarked lines than this are not worth folding away

const unpackJson = async (blob) => JSON.parse(new TextDecoder().decode(await unpack(blob)));

// Returns the file with `marks`, a Map from a line's number to its mark.
async function readMarks(file) {
  const linesByMark = Object.entries(await unpackJson(file.marks));
  return { ...file, marks: new Map(linesByMark.flatMap(([mark, lines]) => lines.map((line) => [line, mark]))) };
}

// Returns a note on where the text is from, and a Map from a line's number to its text. A marked line may have none.
async function readLines(file) {
  const lines = new Map([...file.marks.keys()].map((line) => [line, ""]));
  const [version, runs] = await unpackJson(file.text);
  for (const [first, texts] of runs) texts.forEach((text, at) => lines.set(first + at, text));
  return { version, lines };
}

function markSign(mark) {
  return el("b", mark ? { role: "img", ariaLabel: mark, title: mark } : {}, LINE_MARKS[mark]?.sign);
}

function sourceRow(line, text, mark) {
  const row = el("div", { className: `row ${LINE_MARKS[mark]?.className ?? ""}` },
    el("i", {}, line), markSign(mark), el("code", {}, text));
  row.dataset.line = line;
  return row;
}

// Returns a row for each line near a mark, and a button for each long stretch between those.
function sourceRows(lines, marks) {
  const draw = (numbers) => numbers.map((line) => sourceRow(line, lines.get(line), marks.get(line)));
  const fold = (numbers) => {
    if (numbers.length < SHORTEST_FOLD) return draw(numbers);
    const button = el("button", { className: "fold" }, `Show ${number(numbers.length)} unmarked lines`);
    button.onclick = () => button.replaceWith(el("div", {}, draw(numbers)));
    return button;
  };
  const nearMark = new Set();
  for (const line of marks.keys()) {
    for (let offset = -CONTEXT_LINES; offset <= CONTEXT_LINES; offset++) nearMark.add(line + offset);
  }
  const rows = [];
  let stretch = [];
  for (const line of [...lines.keys()].sort((a, b) => a - b)) {
    if (nearMark.has(line)) {
      rows.push(fold(stretch), draw([line]));
      stretch = [];
    } else {
      stretch.push(line);
    }
  }
  return [rows, fold(stretch)];
}

function markKey(files) {
  const all = files.flatMap((file) => [...file.marks.values()]);
  const entries = Object.entries(LINE_MARKS).map(([mark, { className, means }]) =>
    el("li", { className }, markSign(mark), `${number(all.filter((each) => each === mark).length)} ${mark}`, el("small", {}, `: ${means}`)));
  return el("ul", { className: "key" }, entries,
    el("li", {}, markSign(), "no mark", el("small", {}, ": no code, or code that provably cannot run or cannot matter")));
}

async function markedSourceView(packedFiles) {
  const files = await Promise.all(packedFiles.map(readMarks));
  const inDoubt = files.flatMap((file) =>
    [...file.marks].filter(([, mark]) => mark !== "observed").sort(([a], [b]) => a - b).map(([line]) => ({ file, line })));
  const box = el("div", { className: "source-lines", tabIndex: 0, role: "region", ariaLabel: "Marked source" });
  const caption = el("small");
  const position = el("span", { role: "status" }, "No line is in doubt");
  const fileChoice = choice("File", files.map((file) => file.name), (index) => showFile(files[index]));
  let shownFile, drawing, current = 0;

  function showFile(file) {
    if (file === shownFile) return drawing;
    shownFile = file;
    fileChoice.selectedIndex = files.indexOf(file);
    drawing = readLines(file).then(({ version, lines }) => {
      if (file !== shownFile) return;
      caption.textContent = version;
      box.replaceChildren(el("div", {}, sourceRows(lines, file.marks)));
      box.scrollTop = 0;
    });
    return drawing;
  }

  // Scrolls the listing alone, and not the page around it.
  async function showDoubt(index) {
    current = (index + inDoubt.length) % inDoubt.length;
    const { file, line } = inDoubt[current];
    position.textContent = `${number(current + 1)} of ${number(inDoubt.length)} in doubt`;
    await showFile(file);
    if (file !== shownFile) return;
    box.querySelector("[aria-current]")?.removeAttribute("aria-current");
    const row = box.querySelector(`[data-line="${line}"]`);
    row.ariaCurrent = "true";
    requestAnimationFrame(() => (box.scrollTop = row.offsetTop - box.clientHeight / 3));
  }

  const stepButton = (label, step) => el("button", { onclick: () => showDoubt(current + step) }, label);
  await (inDoubt.length > 0 ? showDoubt(0) : showFile(files[0]));
  return section("marked", "What was tested", "in the original", markKey(files),
    el("div", { className: "tools" }, fileChoice,
      inDoubt.length > 0 && [stepButton("Previous in doubt", -1), stepButton("Next in doubt", 1)], position, caption),
    box);
}
