// Sorting for every table, and the table of all answers. Text from the data only ever becomes text nodes.
"use strict";

const PAGE_SIZE = 25;
const collator = new Intl.Collator(undefined, { numeric: true });

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// The items by a column's value, with empty cells last. A direction of 0 keeps the first order.
function sorted(table, items, value, column, direction) {
  for (const heading of table.tHead.rows[0].cells) {
    heading.ariaSort = direction && heading.cellIndex === column ? (direction > 0 ? "ascending" : "descending") : null;
  }
  const order = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));
  const compare = (a, b) => (a === "" || b === "" ? (a === "") - (b === "") : direction * order(a, b));
  return direction ? items.toSorted((a, b) => compare(value(a, column), value(b, column))) : items;
}

// Clicks on a heading call sort(column, direction) with 1, then -1, then 0.
function onSort(table, sort) {
  for (const heading of table.tHead.rows[0].cells) {
    heading.onclick = () => sort(heading.cellIndex, { ascending: -1, descending: 0 }[heading.ariaSort] ?? 1);
  }
}

function makeSortable(table) {
  const rows = [...table.tBodies[0].rows];
  const value = ({ cells }, at) => ("value" in cells[at].dataset ? +cells[at].dataset.value : cells[at].textContent);
  onSort(table, (column, direction) => table.tBodies[0].append(...sorted(table, rows, value, column, direction)));
}

// The passage within `margin` characters of the spans, each of which is marked with its name.
function passageCell(letters, spans, margin) {
  const marked = Object.entries(spans).filter(([, [start, end]]) => start < end);
  // The cuts fall between words, unless the script has no spaces.
  const cut = (at) => at + Math.max(0, letters.slice(Math.max(0, at), Math.max(0, at + 15)).indexOf(" "));
  const around = ([, [start, end]]) => [cut(start - margin), cut(end + margin)];
  const near = (marked.length ? marked : [["", [0, 0]]]).map(around);
  const ends = [...near, ...marked.map(([, span]) => span)].flat().filter((at) => 0 < at && at < letters.length);
  const cuts = [...new Set([0, ...ends, letters.length])].sort((a, b) => a - b);
  const cell = element("td", "");
  cuts.slice(0, -1).forEach((at, index) => {
    const holds = ([start, end]) => start <= at && at < end;
    const marks = marked.filter(([, span]) => holds(span)).map(([name]) => name);
    const more = Object.assign(element("button", "", " […]"), { title: "Show the whole passage" });
    more.onclick = () => cell.replaceWith(passageCell(letters, spans, Infinity));
    cell.append(near.some(holds) ? element("mark", marks.join(" "), letters.slice(at, cuts[index + 1]).join("")) : more);
  });
  return cell;
}

function makeBrowser(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const [form, table] = [root.querySelector("form"), root.querySelector("table")];
  const view = form.elements;
  // Offsets count characters, where a JavaScript string counts an emoji as two.
  const passages = data.passages.map((passage) => Array.from(passage));

  function item([dataset, id, question, passage, golds, answers], at) {
    const letters = passages[passage];
    const [before, after] = [view.before, view.after].map((menu) => {
      const [pick, sure] = data.runs[menu.value][at];
      const [start, end, f1, kind, ...gold] = answers[pick];
      return { span: [start, end], text: letters.slice(start, end).join("") || "(no answer)", f1, kind, gold, sure };
    });
    const [was, is] = [before, after].map(({ kind }) => (kind === "right" ? "right" : "wrong"));
    const changes = [`${was} to ${is}`, before.text !== after.text && "other answer"];
    const spans = { gold: after.gold, predicted: after.span, before: before.text === after.text ? [] : before.span };
    const gold = [...new Set(golds)].join(" / ") || "(unanswerable)";
    const cells = [question, letters.length, gold, before.text, after.text, after.kind, after.f1, after.sure];
    return { dataset, id, letters, spans, changes, cells, kinds: [after.kind, is === "wrong" && "errors"] };
  }

  function row({ dataset, id, letters, spans, cells: [question, , ...rest] }) {
    const first = element("td", "", question, element("small", "", `${dataset} · ${id}`));
    return element("tr", "", first, passageCell(letters, spans, data.margin), ...rest.map((it) => element("td", "", it)));
  }

  function show() {
    const fits = (menu, values) => !menu.value || values.includes(menu.value);
    const search = view.search.value.trim().toLowerCase();
    const found = ({ id, cells }) => [id, cells[0], ...cells.slice(2, 5)].join("\n").toLowerCase().includes(search);
    const chosen = (it) => fits(view.dataset, [it.dataset]) && fits(view.kind, it.kinds) && fits(view.change, it.changes);
    const wanted = data.questions.map(item).filter((it) => chosen(it) && found(it));
    const items = sorted(table, wanted, (it, at) => it.cells[at], +view.column.value, +view.direction.value);
    view.page.max = Math.max(1, Math.ceil(items.length / PAGE_SIZE));
    const first = PAGE_SIZE * (Math.min(Math.max(1, view.page.value), view.page.max) - 1);
    table.tBodies[0].replaceChildren(...items.slice(first, first + PAGE_SIZE).map(row));
    root.querySelector("output").value = `${items.length} of ${data.questions.length} questions, on ${view.page.max} page(s).`;
  }

  form.onsubmit = (event) => event.preventDefault();
  form.oninput = ({ target }) => {
    // The errors alone would hide every answer that became right.
    if (target === view.change && view.kind.value === "errors") view.kind.value = "";
    if (target !== view.page) view.page.value = 1;
    show();
  };
  onSort(table, (column, direction) => {
    [view.column.value, view.direction.value, view.page.value] = [column, direction, 1];
    show();
  });
  // The browser fills the form in again only after the page has loaded.
  addEventListener("pageshow", () => setTimeout(show));
  show();
}

document.querySelectorAll("table.sortable").forEach(makeSortable);
document.querySelectorAll(".browser").forEach(makeBrowser);
