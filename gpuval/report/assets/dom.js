// Small helpers. Users' text reaches the page only as text nodes and properties, never as markup.

const byId = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en-US");

function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

// With the class "stacks", a narrow screen shows each row as a list, and each cell under its column's head.
function table(className, heads, rows) {
  const head = el("tr", {}, heads.map((text) => el("th", {}, text)));
  const cell = (content, column) => {
    const node = el("td", {}, content);
    node.dataset.head = heads[column];
    return node;
  };
  const body = rows.map((row) => el("tr", {}, row.map(cell)));
  return el("table", { className }, el("thead", {}, head), el("tbody", {}, body));
}

function choice(label, options, onchange) {
  const select = el("select", { ariaLabel: label }, options.map((text) => el("option", {}, text)));
  select.onchange = () => onchange(select.selectedIndex);
  return select;
}

async function unpack(blob) {
  const packed = Uint8Array.from(atob(byId("blobs").children[blob].textContent), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}
