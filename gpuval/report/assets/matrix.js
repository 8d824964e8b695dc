// The shader by device matrix and its filters. Results come most urgent first, and rows keep that order.

const PAGE = 200;
const { devices, results } = JSON.parse(byId("data").textContent);
const verdicts = new Set();
let limit = PAGE;
let chosen = null;
let visible = [];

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
  }
  return rows;
}

const rows = shaderRows();
const buttons = new Map();

function cell(result, wanted) {
  if (!result) return el("td");
  const className = `badge ${result.standing}${wanted(result) ? "" : " faded"}`;
  buttons.set(result, el("button", { className, title: result.reason, ariaCurrent: result === chosen }, result.verdict));
  buttons.get(result).onclick = () => choose(result);
  return el("td", {}, buttons.get(result));
}

function drawMatrix() {
  const text = byId("search").value.toLowerCase();
  const device = devices[byId("device").selectedIndex - 1];
  const wanted = (result) =>
    (!verdicts.size || verdicts.has(result.verdict)) &&
    (!device || result.device === device) &&
    `${result.name}\n${result.reason}`.toLowerCase().includes(text);
  const split = (row) => row.some((result) => result.verdict !== row[0].verdict);
  const matching = rows.filter((row) => row.some(wanted) && (!byId("disagree").checked || split(row)));
  const columns = device ? [device] : devices.length ? devices : [""];
  visible = matching.slice(0, limit).map((row) => ({ row, first: row.find(wanted) }));
  buttons.clear();
  const head = el("tr", {}, el("th", {}, "shader"), columns.map((name) => el("th", { title: name }, name)));
  const body = visible.map(({ row, first }) => el("tr", {},
    el("th", { onclick: () => choose(first) }, first.name),
    columns.map((name) => cell(row.find((result) => (result.device || columns[0]) === name), wanted))));
  byId("matrix").replaceChildren(el("thead", {}, head), el("tbody", {}, body));
  byId("count").textContent = `${number(visible.length)} of ${number(matching.length)} shaders`;
  byId("more").hidden = matching.length <= limit;
}

function refilter() {
  limit = PAGE;
  drawMatrix();
}

const link = (result) => `#${new URLSearchParams({ shader: result.name, device: result.device })}`;
const linked = () => results.find((result) => link(result) === location.hash);

async function choose(result) {
  buttons.get(chosen)?.setAttribute("aria-current", false);
  buttons.get(result)?.setAttribute("aria-current", true);
  chosen = result;
  history.replaceState(null, "", link(result));
  const view = await detailView(result);
  if (chosen !== result) return; // another was chosen while this one unpacked
  byId("detail").replaceChildren(view);
  byId("detail").scrollTop = 0;
}

function verdictFilter(verdict) {
  const members = results.filter((result) => result.verdict === verdict);
  const button = el("button", { className: `badge ${members[0].standing}`, ariaPressed: false }, `${verdict} ${number(members.length)}`);
  button.onclick = () => {
    if (!verdicts.delete(verdict)) verdicts.add(verdict);
    button.ariaPressed = verdicts.has(verdict);
    refilter();
  };
  return button;
}

byId("list").onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const next = step && visible[visible.findIndex(({ row }) => row.includes(chosen)) + step];
  if (!next) return;
  event.preventDefault();
  choose(next.row.find((result) => result.device === chosen.device) ?? next.first);
  buttons.get(chosen)?.focus();
};
byId("more").onclick = () => {
  limit *= 5;
  drawMatrix();
};
byId("search").oninput = byId("device").onchange = byId("disagree").onchange = refilter;
window.onhashchange = () => linked() && choose(linked());
byId("device").append(...devices.map((name) => el("option", {}, name)));
byId("device").hidden = byId("disagree").parentNode.hidden = devices.length < 2;
byId("verdicts").append(...[...new Set(results.map((result) => result.verdict))].map(verdictFilter));
drawMatrix();
if (results.length) choose(linked() ?? results[0]);
