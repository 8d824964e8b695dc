// One result in full.

// Shown at first. On a narrow screen a row takes several lines.
const FIRST_ROWS = matchMedia("(max-width: 600px)").matches ? 6 : 200;

const badge = (result) => el("span", { className: `badge ${result.tone}` }, result.verdict);
const section = (name, title, note, ...content) =>
  el("section", { className: name }, el("h3", {}, title, note && el("small", {}, ` ${note}`)), ...content);
const factList = (facts) =>
  facts.length > 0 && el("dl", {}, facts.map(([label, text]) => [el("dt", {}, label), el("dd", {}, text)]));

function commandLine(text) {
  const code = el("code", { className: "command" }, text);
  const copy = el("button", {}, "Copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(code);
    // A page that is served without TLS has no clipboard.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    copy.textContent = copied ? "Copied" : "Selected";
  };
  return el("div", { className: "line" }, code, copy);
}

function downloadButton({ name, blob }) {
  return el("button", {
    className: "download",
    onclick: async () => {
      const href = URL.createObjectURL(new Blob([await unpack(blob)], { type: "application/zip" }));
      el("a", { href, download: name }).click();
    },
  }, `Download ${name}`);
}

function nextSteps({ commands = {}, bundle, witness }) {
  const line = (label) => commands[label] && [label, commandLine(commands[label])];
  const file = bundle ? downloadButton(bundle) : witness?.bundle;
  const steps = [line("accept"), line("to cure"), file && ["bundle", file], line("replay"), line("repeat")].filter(Boolean);
  return steps.length > 0 && el("section", { className: "steps" }, factList(steps));
}

function excerpts(result, location) {
  return (result.excerpts ?? []).filter((excerpt) => excerpt.location === location).map(({ line, first, lines, version }) =>
    el("div", { className: "excerpt" },
      version && el("small", {}, version),
      el("pre", { className: "listing" }, lines.map((text, at) =>
        el("span", { className: first + at === line ? "blamed" : "" }, el("i", {}, first + at), `${text}\n`)))));
}

function witnessView({ facts, shrunk }) {
  const ofInput = ([, , kind]) => ["inputs", "needs"].includes(kind);
  const lists = [facts.filter((fact) => !ofInput(fact)), facts.filter(ofInput)].map(factList);
  return section("witness", "The difference", shrunk && "on the smallest input found", el("div", { className: "pair" }, lists));
}

function sourceView(result, location) {
  const found = excerpts(result, location);
  return found.length > 0 && section("source", "Source", location, found);
}

function departureView(result) {
  const { sides, instruction, location, operands, results, note } = result.witness.departure;
  const facts = [["instruction", instruction], ["operands", operands.join(", ")],
    ...results.map((value, side) => [sides[side], value]), ["note", note]];
  return section("departure", "First divergence", location, factList(facts.filter(([, text]) => text)),
    location !== result.witness.location && excerpts(result, location));
}

function hazardView(result, { kind, location, text, also, outputs, inputs, fix, extreme }) {
  const values = Object.entries(inputs).map(([name, value]) => `${name} = ${value}`).join("\n");
  const facts = [["also", also.join("\n")], ["reaches", outputs.join(", ")], ["with", values], ["fix", fix]];
  return el("div", { className: "hazard card" },
    el("p", {}, el("span", { className: `badge ${extreme ? "quiet" : "failed"}` }, kind), " ", el("code", {}, location), " ", text),
    factList(facts.filter(([, text]) => text)), excerpts(result, location));
}

function hazardsView(result) {
  const [plain, extreme] = [false, true].map((wanted) =>
    result.hazards.filter((hazard) => hazard.extreme === wanted).map((hazard) => hazardView(result, hazard)));
  return section("hazards", "Hazards", "", plain, extreme.length > 0 &&
    el("details", {}, el("summary", {}, `${number(extreme.length)} with extreme values, which fail nothing`), extreme));
}

function cureView({ passes, sites, cost, command }) {
  const facts = [["sites", sites.join("\n")], ["cost", cost], ["ship", command && commandLine(command)]];
  return el("div", { className: "cure card" }, el("b", {}, passes.join(" + ")), factList(facts.filter(([, text]) => text)));
}

function foldedTable(className, heads, rows, noun) {
  const first = table(className, heads, rows.slice(0, FIRST_ROWS));
  const all = el("button", { hidden: rows.length <= FIRST_ROWS }, `Show all ${number(rows.length)} ${noun}`);
  all.onclick = () => {
    first.replaceWith(table(className, heads, rows));
    all.remove();
  };
  return [first, all];
}

function sitesView(result) {
  const times = (site) => (site.executions ? `${number(site.executions)}×` : "yes");
  const columns = Object.entries({
    site: (site) => site.description && el("code", {}, site.description),
    source: (site) => site.location,
    pass: (site) => site.pass_name,
    ran: (site) => (site.executed ? times(site) : el("span", { className: "badge doubt" }, result.cutShort ? "not seen" : "never")),
    operands: (site) => site.operands.join(", "),
    outcomes: (site) => site.outcomes.join(", "),
    flipped: (site) => (site.flips === null ? "" : number(site.flips)),
  }).filter(([, cell]) => result.sites.some(cell));
  const sorted = [...result.sites].sort((a, b) => a.executed - b.executed);
  const cells = sorted.map((site) => columns.map(([, cell]) => cell(site)));
  const missed = [...new Set(sorted.filter((site) => !site.executed).map((site) => site.location))]
    .map((location) => [location, excerpts(result, location)]).filter(([, found]) => found.length);
  return [
    section("sites", "Sites", "", foldedTable("grid stacks", columns.map(([head]) => head), cells, "sites")),
    missed.map(([location, found]) => section("missed", result.cutShort ? "Not seen to run" : "Never ran", location, found)),
  ];
}

async function diffView({ blob }) {
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  const lines = new TextDecoder().decode(await unpack(blob)).split("\n");
  return el("pre", { className: "listing diff" }, lines.map((line) => el("span", { className: kinds[line[0]] ?? "" }, `${line}\n`)));
}

async function detailView(result) {
  const { witness, step } = result;
  const input = witness?.shrunk ? "on the input that first showed it, not the smallest" : witness && (step ? "with exact values" : "on the same input");
  const disassembly = result.diff && section("disassembly", "Disassembly", "", await diffView(result.diff));
  // The worst picture comes first, so that it is on the first screen.
  const [worstPicture, ...otherPictures] = await Promise.all((result.pictures ?? []).map((picture) => pictureView(picture, input)));
  const [firstView, ...otherViews] = await Promise.all((step?.views ?? []).map((view) => stepView(view, result)));
  const leftOut = step
    ? "The exact pictures and the bundle are left out, to keep this page small. Check this step alone with --html to get them."
    : "Pictures, disassembly and the bundle are left out, as is the marked source, to keep this page small. Check this shader alone with --html to get them.";
  return el("article", {},
    el("h2", {}, badge(result), el("span", {}, result.name), el("small", {}, result.device)),
    result.reason && el("p", { className: "reason" }, result.reason),
    step && factList(step.facts),
    firstView,
    worstPicture,
    otherViews,
    factList([...(result.cost ? [["cost", result.cost]] : []), ...(result.facts ?? [])]),
    nextSteps(result),
    result.cures && section("cures", "Cures", result.cures.length > 1 && "the best first", result.cures.map(cureView)),
    result.hazards && hazardsView(result),
    witness && witnessView(witness),
    result.leftOut && el("p", { className: "tone doubt" }, leftOut),
    otherPictures,
    witness && sourceView(result, witness.location),
    witness?.departure && departureView(result),
    result.rows && section("elements", "Elements that differ", !step && input,
      foldedTable("grid values stacks", result.rows[0], result.rows.slice(1), "rows")),
    result.sites && sitesView(result),
    result.markedFiles && await markedSourceView(result.markedFiles),
    disassembly);
}
