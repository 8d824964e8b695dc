// The shader by device matrix, its filters, and the address that holds both. Results come most urgent first.

const NARROW = matchMedia("(max-width: 900px)"); // as in the style sheet: the details are under the list
const LINE = 40; // pixels
const { devices, frames, results } = JSON.parse(byId("data").textContent);
const hasSteps = results.some((result) => result.step);
const PAGE = hasSteps ? 1000 : 200; // rows
const chips = { concern: new Set(), verdict: new Set() };
const buttons = new Map();
let limit = PAGE;
let chosen = null;
let asked = null; // the parameters that name the result which the reader chose, until a filter hides it
let mostUrgent = null; // of the results that the filters let through
let picked = null; // the pixel of the frame that the reader last clicked, and the result which that chose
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

const folded = (text) => text.normalize("NFC").toLowerCase();
const searchedText = new Map(results.map((result) =>
  [result, folded([result.name, result.device, result.verdict, result.tag, result.reason, result.step?.facts.map(([, text]) => text)].join("\n"))]));

// The rows that the filters let through, each with those of its results that they do. `skipped` is a field of `chips`.
function applyFilters(skipped) {
  const [words, device] = [folded(byId("search").value).split(/\s+/), byId("device").value];
  const wanted = (result) =>
    Object.entries(chips).every(([field, values]) => field === skipped || !values.size || values.has(result[field])) &&
    (!device || result.device === device) &&
    words.every((word) => searchedText.get(result).includes(word));
  return rows.filter((row) => !byId("disagree").checked || disagree(row))
    .map((row) => ({ row, shown: row.filter(wanted) })).filter(({ shown }) => shown.length);
}

// A chip counts what it would show together with the other filters. Those of its own group add to each other.
function drawChips() {
  for (const field in chips) {
    const passing = applyFilters(field).flatMap(({ shown }) => shown);
    for (const chip of document.querySelectorAll(`.chips [name=${field}]`)) {
      const count = passing.filter((result) => result[field] === chip.value).length;
      chip.textContent = `${chip.value} ${number(count)}`;
      chip.ariaPressed = chips[field].has(chip.value);
      chip.classList.toggle("faded", count === 0 && !chips[field].has(chip.value));
    }
  }
}

function filter() {
  matching = applyFilters();
  drawChips();
  const places = new Map(results.map((result, place) => [result, place]));
  const names = new Intl.Collator("en", { numeric: true });
  const byUrgency = (a, b) => places.get(a.shown[0]) - places.get(b.shown[0]);
  // Steps come before all else, which keeps its order.
  const byEvent = ({ row: [{ step: a }] }, { row: [{ step: b }] }) => (a && b ? names.compare(a.frame, b.frame) || a.event - b.event : !a - !b);
  const order = byId("sort").value || (hasSteps ? "event" : "urgency");
  mostUrgent = matching.sort(byUrgency)[0]?.shown[0];
  // The shaders with the most urgent step come first.
  const groups = [...new Set(matching.map(({ row }) => groupOf(row)))];
  const groupPlaces = new Map(groups.map((group, place) => [group, place]));
  if (order === "name") matching.sort((a, b) => names.compare(a.row[0].name, b.row[0].name));
  if (order === "event" || order === "shader") matching.sort(byEvent);
  if (order === "shader") matching.sort((a, b) => groupPlaces.get(groupOf(a.row)) - groupPlaces.get(groupOf(b.row)));
  limit = PAGE;
}

const groupOf = ([{ step }]) => (step ? step.shaders || "no shader" : "generated and other inputs");

const rowOf = (result) => matching.findIndex(({ shown }) => shown.includes(result));
const columns = () => (byId("device").value ? [byId("device").value] : devices.length ? devices : [""]);

function cell(result, shown) {
  if (!result) return el("td");
  const className = `badge ${result.tone}${shown.includes(result) ? "" : " faded"}`;
  buttons.set(result, el("button", { className, title: result.reason ?? "", ariaCurrent: result === chosen }, result.verdict));
  buttons.get(result).onclick = () => openDetails(result);
  return el("td", {}, buttons.get(result), result.tag && el("small", {}, result.tag));
}

function stepNote({ step }) {
  return step && el("small", { title: step.markers }, [step.call, step.markers].filter(Boolean).join(" in "));
}

// Puts the rows that are drawn for `matching` under a heading for each pair of shaders.
function groupByShader(drawnRows, colSpan) {
  const groups = new Map();
  drawnRows.forEach((drawn, at) => {
    const group = groupOf(matching[at].row);
    (groups.get(group) ?? groups.set(group, []).get(group)).push(drawn);
  });
  return [...groups].map(([group, members]) =>
    el("tbody", {}, el("tr", { className: "group" }, el("td", { colSpan }, group, el("small", {}, number(members.length)))), members));
}

function drawMatrix() {
  const heads = columns();
  buttons.clear();
  const head = el("tr", {}, el("th", {}, hasSteps ? "step" : "shader"), heads.map((name) => el("th", {}, name)));
  const body = matching.slice(0, limit).map(({ row, shown }) => el("tr", {},
    el("th", { onclick: () => openDetails(shown[0]) }, row[0].name, stepNote(row[0])),
    heads.map((name) => cell(row.find((result) => (result.device || heads[0]) === name), shown))));
  const bodies = byId("sort").value === "shader" ? groupByShader(body, heads.length + 1) : [el("tbody", {}, body)];
  byId("matrix").replaceChildren(el("thead", {}, head), ...bodies);
  const noun = !hasSteps ? "shaders" : matching.every(({ row }) => row[0].step) ? "steps" : "steps and shaders";
  byId("count").textContent = `${number(body.length)} of ${number(matching.length)} ${noun}`;
  byId("more").hidden = matching.length <= limit;
  byId("clear").hidden = ![...filterParameters().keys()].some((name) => name !== "sort");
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
  byId("sort").value = [...byId("sort").options].some(({ value }) => value === parameters.get("sort")) ? parameters.get("sort") : "";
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
  history.replaceState(history.state, "", `#${new URLSearchParams([...(asked ?? []), ...filterParameters()])}`);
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
  const frame = frames.find(({ name }) => name === result?.step?.frame);
  const finished = frame && (await frameView(frame, result.step, (pixel) => pickStep(frame, pixel, result)));
  if (chosen !== result) return; // another was chosen while this one unpacked
  if (result?.step) Object.assign(byId("frame"), { hidden: !frame }).replaceChildren(finished ?? "");
  else byId("frame").querySelector(".outline")?.remove();
  byId("detail").replaceChildren(...[text && notice(text), view, view && backButton()].filter(Boolean));
  byId("detail").scrollTop = 0;
}

// A click on the frame chooses the last step that drew there. Each further click on that pixel goes one step back.
async function pickStep(frame, pixel, current) {
  const candidates = results.filter(({ step, device }) => step?.frame === frame.name && device === current.device);
  const isAgain = picked?.result === current && String(picked.pixel) === String(pixel);
  const result = await findStepAt(frame, pixel, candidates, isAgain ? current.step.event : Infinity);
  if (!result) return;
  picked = { result, pixel };
  if (rowOf(result) < 0) {
    clearFilters();
    drawMatrix();
  }
  visit(result, false);
}

// On a narrow screen the details are under the list, and `reveal` scrolls to them.
async function visit(result, reveal) {
  asked = Object.entries({ shader: result.name, device: result.device, ...(result.twin > 1 && { twin: result.twin }) });
  writeAddress();
  const drawn = choose(result);
  buttons.get(result)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  await drawn;
  // The frame's picture may have come meanwhile, which leaves the list less room.
  if (result.step && chosen === result) buttons.get(result)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  if (reveal && chosen === result) byId("detail").scrollIntoView();
}

// On a narrow screen the details replace the list, so they get a step in the history, and Back returns to the list.
function openDetails(result) {
  if (NARROW.matches && history.state !== "details") {
    asked = null;
    history.replaceState("list", "");
    writeAddress();
    history.pushState("details", "");
  }
  visit(result, true);
}

function showList() {
  buttons.get(chosen)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  scrollTo(0, 0);
}

function backButton() {
  return el("button", { id: "back", onclick: () => (history.state === "details" ? history.back() : showList()) }, "↑ All results");
}

// A frame opens on its first wrong step. With none, it opens on the first that has a difference to show, if any has.
async function chooseFirst() {
  const listed = matching.flatMap(({ shown }) => shown);
  const wrong = ["failed", "error"].includes(mostUrgent?.tone) ? mostUrgent : listed.find((result) => result.witness || result.tag);
  const first = (hasSteps && wrong) || listed[0];
  await choose(first, results.length > 0 && !matching.length && "No result matches these filters.");
  if (hasSteps && chosen === first) revealInList(first);
}

// Scrolls only the list, and not the page as well.
function revealInList(result) {
  const [list, box] = [byId("rows"), buttons.get(result)?.getBoundingClientRect()];
  if (box) list.scrollTop += box.top - list.getBoundingClientRect().top - list.clientHeight / 2;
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
  if (history.state === "list" && chosen && !location.hash.includes("shader=")) {
    // The reader came back from the details. The list keeps its filters and its place.
    asked = null;
    writeAddress();
    return showList();
  }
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

// From outside the details, the keys that turn pages scroll them. Returns whether this was such a key.
function scrollDetails(event, typing) {
  const detail = byId("detail");
  const page = detail.clientHeight - LINE;
  const distances = { PageDown: page, PageUp: -page };
  if (!typing) Object.assign(distances, { End: detail.scrollHeight, Home: -detail.scrollHeight });
  // Space presses a button, unless that would only choose the chosen result again.
  if ([document.body, buttons.get(chosen)].includes(event.target)) distances[" "] = event.shiftKey ? -page : page;
  if (NARROW.matches || !(event.key in distances)) return false;
  detail.scrollBy(0, distances[event.key]);
  return true;
}

// Enter goes into the details, and Escape back to the list. Returns whether this was such a key.
function moveFocus(event, inDetails) {
  if (event.key === "Escape" && inDetails) buttons.get(chosen)?.focus();
  else if (event.key === "Enter" && [document.body, byId("search"), buttons.get(chosen)].includes(event.target)) {
    if (chosen && NARROW.matches) openDetails(chosen);
    byId("detail").focus({ preventScroll: true });
  } else return false;
  return true;
}

// Returns whether the key chose another result. In the details the arrows are left to scroll.
function moveInMatrix(event, typing, inDetails) {
  const steps = {
    ...(!inDetails && { ArrowDown: [1, 0], ArrowUp: [-1, 0] }),
    ...(!inDetails && !typing && { ArrowRight: [0, 1], ArrowLeft: [0, -1] }),
    ...(!typing && { j: [1, 0], k: [-1, 0] }),
  };
  const next = !event.shiftKey && event.key in steps && neighbour(...steps[event.key]);
  if (!next) return false;
  visit(next, false);
  if (!typing) buttons.get(next)?.focus({ preventScroll: true });
  return true;
}

document.onkeydown = (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.target.tagName === "SELECT") return;
  const [typing, inDetails] = [event.target === byId("search"), byId("detail").contains(event.target)];
  if (moveFocus(event, inDetails) || moveInMatrix(event, typing, inDetails) || (!inDetails && scrollDetails(event, typing))) {
    event.preventDefault();
  }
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
  }));
}

byId("more").onclick = () => {
  limit *= 5;
  drawMatrix();
};
byId("clear").onclick = () => {
  clearFilters();
  refilter();
};
byId("search").oninput = byId("disagree").onchange = byId("device").onchange = refilter;
byId("sort").onchange = () => {
  refilter();
  if (hasSteps) revealInList(chosen);
};
window.onpopstate = readAddress; // it also fires when the address is edited
history.scrollRestoration = "manual";
new IntersectionObserver((entries) => byId("detail").classList.toggle("alone", !entries.at(-1).isIntersecting))
  .observe(byId("search"));
byId("device").append(...devices.map((name) => el("option", { value: name }, name)));
if (hasSteps) {
  const orders = { "": "In the frame's order", shader: "Grouped by shader", urgency: "Most urgent first" };
  byId("sort").replaceChildren(...Object.entries(orders).map(([value, text]) => el("option", { value }, text)));
  byId("search").placeholder = "Event, marker or shader";
  byId("list").classList.add("of-steps");
}
byId("device").hidden = devices.length < 2;
byId("disagree").parentNode.hidden = devices.length < 2 && !rows.some(disagree);
byId("concerns").append(...chipsFor("concern", () => ""));
byId("verdicts").append(...chipsFor("verdict", (result) => `badge ${result.tone}`));
readAddress();
