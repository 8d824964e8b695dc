// The shader by device matrix, its filters, and the address that holds both. Results come most urgent first.

const PAGE = 200;
const { devices, results } = JSON.parse(byId("data").textContent);
const chips = { concern: new Set(), verdict: new Set() };
const buttons = new Map();
let limit = PAGE;
let chosen = null;
let asked = null; // the parameters that name the result which the reader chose, until a filter hides it
let matching = []; // each row that the filters let through, with those of its results that they do

// A name that comes twice on one device gets two rows, so that no result is hidden.
function shaderRows() {
  const rows = [];
  const byName = new Map();
  for (const result of results) {
    const twins = byName.get(result.name) ?? byName.set(result.name, []).get(result.name);
    let row = twins.find((row) => row.every((other) => other.device && result.device && other.device !== result.device));
    if (!row) {
      twins.push((row = []));
      rows.push(row);
    }
    row.push(result);
    result.twin = twins.flat().filter((other) => other.device === result.device).length;
  }
  return rows;
}

const rows = shaderRows();

// By their verdicts, by a finding of one against another, or by their values for one element on one input.
function disagree(row) {
  const clash = (a, b) => a.witness && a.witness.question === b.witness?.question && a.witness.answer !== b.witness.answer;
  // In `bless`, a later device is "kept" where it fits what the first has just recorded.
  const apart = (a) => a.verdict !== row[0].verdict && a.verdict !== "kept";
  return row.some((a) => a.witness?.betweenDevices || apart(a) || row.some((b) => clash(a, b)));
}

function filter() {
  const [text, device] = [byId("search").value.toLowerCase(), byId("device").value];
  const wanted = (result) =>
    Object.entries(chips).every(([field, values]) => !values.size || values.has(result[field])) &&
    (!device || result.device === device) &&
    `${result.name}\n${result.reason ?? ""}`.toLowerCase().includes(text);
  matching = rows.filter((row) => !byId("disagree").checked || disagree(row))
    .map((row) => ({ row, shown: row.filter(wanted) })).filter(({ shown }) => shown.length);
  const places = new Map(results.map((result, place) => [result, place]));
  const names = new Intl.Collator("en", { numeric: true });
  matching.sort(byId("sort").value
    ? (a, b) => names.compare(a.row[0].name, b.row[0].name)
    : (a, b) => places.get(a.shown[0]) - places.get(b.shown[0]));
  limit = PAGE;
}

const rowOf = (result) => matching.findIndex(({ shown }) => shown.includes(result));
const columns = () => (byId("device").value ? [byId("device").value] : devices.length ? devices : [""]);

function cell(result, shown) {
  if (!result) return el("td");
  const className = `badge ${result.tone}${shown.includes(result) ? "" : " faded"}`;
  buttons.set(result, el("button", { className, title: result.reason ?? "", ariaCurrent: result === chosen }, result.verdict));
  buttons.get(result).onclick = () => visit(result, true);
  return el("td", {}, buttons.get(result), result.tag && el("small", {}, result.tag));
}

function drawMatrix() {
  const heads = columns();
  buttons.clear();
  const head = el("tr", {}, el("th", {}, "shader"), heads.map((name) => el("th", {}, name)));
  const body = matching.slice(0, limit).map(({ row, shown }) => el("tr", {},
    el("th", { onclick: () => visit(shown[0], true) }, row[0].name),
    heads.map((name) => cell(row.find((result) => (result.device || heads[0]) === name), shown))));
  byId("matrix").replaceChildren(el("thead", {}, head), el("tbody", {}, body));
  byId("count").textContent = `${number(body.length)} of ${number(matching.length)} shaders`;
  byId("more").hidden = matching.length <= limit;
  byId("clear").hidden = ![...filterParameters().keys()].some((name) => name !== "sort");
  for (const chip of document.querySelectorAll(".chips button")) chip.ariaPressed = chips[chip.name].has(chip.value);
}

function filterParameters() {
  const pairs = [
    ["search", byId("search").value], ["on", byId("device").value], ["sort", byId("sort").value],
    ["disagree", byId("disagree").checked && "yes"],
    ...Object.entries(chips).flatMap(([field, values]) => [...values].map((value) => [field, value])),
  ];
  return new URLSearchParams(pairs.filter(([, value]) => value));
}

// A filter that this run has no control for is dropped, as it could not be turned off.
function setFilters(parameters) {
  const several = devices.length > 1;
  byId("search").value = parameters.get("search") ?? "";
  byId("device").value = several && devices.includes(parameters.get("on")) ? parameters.get("on") : "";
  byId("sort").value = parameters.get("sort") === "name" ? "name" : "";
  byId("disagree").checked = !byId("disagree").parentNode.hidden && parameters.has("disagree");
  for (const field in chips) {
    chips[field] = new Set(parameters.getAll(field).filter((value) => results.some((result) => result[field] === value)));
  }
  filter();
}

function clearFilters() {
  setFilters(new URLSearchParams({ sort: byId("sort").value }));
}

function writeAddress() {
  history.replaceState(null, "", `#${new URLSearchParams([...(asked ?? []), ...filterParameters()])}`);
}

const notice = (text) => el("p", { className: "notice tone doubt", role: "alert" }, text);

// Shows a result, or with none, only the notice.
async function choose(result, text) {
  buttons.get(chosen)?.setAttribute("aria-current", false);
  chosen = result;
  if (rowOf(result) >= limit) {
    limit = PAGE * Math.ceil((rowOf(result) + 1) / PAGE);
    drawMatrix();
  }
  buttons.get(result)?.setAttribute("aria-current", true);
  const view = result && (await detailView(result));
  if (chosen !== result) return; // another was chosen while this one unpacked
  byId("detail").replaceChildren(...[text && notice(text), view].filter(Boolean));
  byId("detail").scrollTop = 0;
}

// On a narrow screen the details are under the list, and `reveal` scrolls to them.
async function visit(result, reveal) {
  asked = Object.entries({ shader: result.name, device: result.device, ...(result.twin > 1 && { twin: result.twin }) });
  writeAddress();
  const drawn = choose(result);
  buttons.get(result)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  await drawn;
  if (reveal && chosen === result) byId("detail").scrollIntoView();
}

function chooseFirst() {
  choose(matching[0]?.shown[0], results.length > 0 && !matching.length && "No result matches these filters.");
}

function refilter() {
  filter();
  drawMatrix();
  if (rowOf(chosen) < 0) {
    asked = null;
    chooseFirst();
  }
  writeAddress();
}

function readAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const [name, device, twin] = ["shader", "device", "twin"].map((key) => parameters.get(key));
  const alike = results.filter((result) => result.name === name && (device === null || result.device === device));
  const linked = alike.find((result) => result.twin === Number(twin)) ?? alike[0];
  setFilters(parameters);
  if (linked && rowOf(linked) < 0) clearFilters();
  drawMatrix();
  asked = null;
  if (linked) return visit(linked, true);
  if (name === null) return chooseFirst();
  choose(null, `The linked result is gone: this report has none for ${name}${device ? ` on ${device}` : ""}.`);
  byId("detail").scrollIntoView();
}

// Up and down keep to one device where the filters allow it. Left and right stay in the row.
function neighbour(down, across) {
  const at = matching.findIndex(({ row }) => row.includes(chosen));
  if (at < 0) return matching[0]?.shown[0];
  if (down) return matching[at + down]?.shown.find((result) => result.device === chosen.device) ?? matching[at + down]?.shown[0];
  const inOrder = columns().map((name) => matching[at].shown.find((result) => result.device === name)).filter(Boolean);
  return inOrder[inOrder.indexOf(chosen) + across];
}

document.onkeydown = (event) => {
  const arrows = { ArrowDown: [1, 0], ArrowUp: [-1, 0] };
  const typing = event.target === byId("search");
  const step = { ...arrows, ...(!typing && { j: [1, 0], k: [-1, 0], ArrowRight: [0, 1], ArrowLeft: [0, -1] }) }[event.key];
  if (!step || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || event.target.tagName === "SELECT") return;
  const next = neighbour(...step);
  if (!next) return;
  event.preventDefault();
  visit(next, false);
  if (!typing) buttons.get(next)?.focus({ preventScroll: true });
};

function chipsFor(field, className) {
  const groups = new Map();
  for (const result of results) if (result[field]) (groups.get(result[field]) ?? groups.set(result[field], []).get(result[field])).push(result);
  return [...groups].map(([value, members]) => el("button", {
    name: field,
    value,
    className: className(members[0]),
    onclick: () => {
      if (!chips[field].delete(value)) chips[field].add(value);
      refilter();
    },
  }, `${value} ${number(members.length)}`));
}

byId("more").onclick = () => {
  limit *= 5;
  drawMatrix();
};
byId("clear").onclick = () => {
  clearFilters();
  refilter();
};
byId("search").oninput = byId("disagree").onchange = byId("device").onchange = byId("sort").onchange = refilter;
window.onhashchange = readAddress;
byId("device").append(...devices.map((name) => el("option", { value: name }, name)));
byId("device").hidden = devices.length < 2;
byId("disagree").parentNode.hidden = devices.length < 2 && !rows.some(disagree);
byId("concerns").append(...chipsFor("concern", () => ""));
byId("verdicts").append(...chipsFor("verdict", (result) => `badge ${result.tone}`));
readAddress();
