// One result in full.

const badge = (result) => el("span", { className: `badge ${result.standing}` }, result.verdict);
const section = (title, ...content) => el("section", {}, el("h3", {}, title), ...content);

function factList(facts) {
  return el("dl", {}, facts.map(([label, text]) => {
    const value = label === "repeat" ? el("code", { className: "command", title: "Click to select" }, text) : text;
    const wide = label === "repeat" || text.split("\n").some((line) => line.length > 60);
    return el("div", { className: wide ? "wide" : "" }, el("dt", {}, label), el("dd", {}, value));
  }));
}

function rowTable(rows) {
  const fields = ["element", "original", "rewrite", ...(rows.some((row) => row.expected) ? ["expected"] : [])];
  return table("grid values", fields, rows.map((row) => fields.map((field) => row[field])));
}

function siteTable(sites) {
  const times = (site) => (site.executions ? `${number(site.executions)}×` : "yes");
  const columns = Object.entries({
    site: (site) => el("code", {}, site.description),
    source: (site) => site.location,
    pass: (site) => site.pass_name,
    ran: (site) => (site.executed ? times(site) : el("span", { className: "badge doubt" }, "never")),
    operands: (site) => site.operands.join(", "),
    outcomes: (site) => site.outcomes.join(", "),
    flipped: (site) => (site.flips === null ? "" : number(site.flips)),
  }).filter(([, cell]) => sites.some(cell));
  const sorted = [...sites].sort((a, b) => a.executed - b.executed);
  return table("grid", columns.map(([head]) => head), sorted.map((site) => columns.map(([, cell]) => cell(site))));
}

async function diffView(blob) {
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  const lines = new TextDecoder().decode(await unpack(blob)).split("\n");
  return el("pre", { className: "diff" }, lines.map((line) => el("span", { className: kinds[line[0]] ?? "" }, `${line}\n`)));
}

async function pictureView({ name, images }) {
  return new Viewer(name, await Promise.all(images.map(loadImage))).node;
}

async function detailView(result) {
  return el("article", {},
    el("h2", {}, badge(result), el("span", {}, result.name), el("small", {}, result.device)),
    result.reason && el("p", { className: "reason" }, result.reason),
    result.facts.length > 0 && factList(result.facts),
    result.leftOut && el("p", { className: "tone doubt" },
      "Pictures and disassembly are left out, to keep this page small. Check this shader alone with --html to see them."),
    await Promise.all((result.pictures ?? []).map(pictureView)),
    result.rows.length > 0 && section("Elements that differ", rowTable(result.rows)),
    result.sites.length > 0 && section("Sites", siteTable(result.sites)),
    "diff" in result && section("Disassembly", await diffView(result.diff)));
}
