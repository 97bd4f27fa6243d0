// Sorting for every table, and the table of all answers. Text from the data only ever becomes text nodes.
"use strict";

const PAGE_SIZE = 25;
const NO_ANSWER = "(no answer)";
const collator = new Intl.Collator(undefined, { numeric: true });

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Empty cells go last in either direction.
function compare(a, b, direction) {
  if (a === "" || b === "") return (a === "") - (b === "");
  return direction * (typeof a === "number" ? a - b : collator.compare(a, b));
}

function markSorted(headings, heading, direction) {
  for (const other of headings) other.removeAttribute("aria-sort");
  if (direction) heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
}

// Clicks on a heading call sort(heading, direction) with 1, then -1, then 0 for the first order.
function onSort(table, sort) {
  const headings = [...table.tHead.rows[0].cells];
  for (const heading of headings) {
    heading.addEventListener("click", () => {
      const direction = { ascending: -1, descending: 0 }[heading.getAttribute("aria-sort")] ?? 1;
      markSorted(headings, heading, direction);
      sort(heading, direction);
    });
  }
}

function makeSortable(table) {
  const rows = [...table.tBodies[0].rows];
  onSort(table, (heading, direction) => {
    const value = (row) => {
      const cell = row.cells[heading.cellIndex];
      return "value" in cell.dataset ? Number(cell.dataset.value) : cell.textContent;
    };
    table.tBodies[0].append(...(direction ? [...rows].sort((a, b) => compare(value(a), value(b), direction)) : rows));
  });
}

// The passage as nodes: all of it, or `margin` characters around the spans, which are given by their marks.
function highlighted(letters, spans, margin) {
  const inside = ([start, end], at, reach = 0) => start < end && start - reach <= at && at < end + reach;
  const near = (at) => Object.values(spans).some((span) => inside(span, at, margin));
  const anySpan = Object.values(spans).some(([start, end]) => start < end);
  const pieces = [];
  let shown = false;
  let word = 0;
  letters.forEach((letter, at) => {
    const marks = Object.keys(spans).filter((mark) => inside(spans[mark], at)).join(" ");
    word = at === 0 || /\s/.test(letter) ? 0 : word + 1;
    // Cut between words, unless the script has no spaces.
    if (marks || word === 0 || word > 20) shown = Boolean(marks) || (anySpan ? near(at) : at < 2 * margin);
    const kind = shown ? marks : null;
    if (pieces.at(-1)?.kind !== kind) pieces.push({ kind, text: "" });
    pieces.at(-1).text += letter;
  });
  const nodes = pieces.map(({ kind, text }) => (kind === null ? " … " : kind ? element("mark", kind, text) : text));
  return { nodes, cut: pieces.some(({ kind }) => kind === null) };
}

function passageCell(item) {
  const { nodes, cut } = highlighted(item.letters, item.spans, item.margin);
  const cell = element("td", "passage", ...nodes);
  if (cut) {
    const more = cell.appendChild(element("button", "more", "whole passage"));
    more.onclick = () => cell.replaceChildren(...highlighted(item.letters, item.spans, Infinity).nodes);
  }
  return cell;
}

function answerRow(item) {
  const line = (when, ...rest) => element("div", "", element("b", "", `${when}: `), ...rest);
  const before = line("Before", item.before.text, element("small", "", `${item.before.kind}, F1 ${item.before.f1}`));
  const same = item.compared ? line("Before and after", item.text) : element("div", "", item.text);
  const answers = item.change ? [before, line("After", item.text)] : [same];
  const flipped = item.change.includes(" to ") ? [element("small", "", item.change)] : [];
  return element(
    "tr",
    "",
    element("td", "", item.question, element("small", "", `${item.dataset} · ${item.id}`)),
    passageCell(item),
    element("td", "", item.gold),
    element("td", "prediction", ...answers),
    element("td", "", item.kind, ...flipped),
    element("td", "number", item.f1),
    element("td", "number", item.confidence),
  );
}

function makeBrowser(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const control = (name) => root.querySelector(`[name="${name}"]`);
  const table = root.querySelector("table");
  const headings = [...table.tHead.rows[0].cells];
  // Offsets count characters, where a JavaScript string counts an emoji as two.
  const passages = data.passages.map((passage) => Array.from(passage));
  let order = { key: "", direction: 0 };
  let page = 0;
  const form = root.querySelector("form");
  const place = root.closest("section").id;

  for (const name of ["run", "other"]) control(name).append(...data.runs.map((run, at) => new Option(run.name, at)));
  control("dataset").append(...[...new Set(data.questions.map((q) => q.dataset))].map((name) => new Option(name, name)));
  control("kind").append(...data.kinds.map((kind) => new Option(kind)));
  control("run").value = data.subject;
  control("other").value = data.baseline;

  function item(question, at) {
    const [run, other] = ["run", "other"].map((name) => data.runs[control(name).value]);
    const [start, end, f1, kind, ...goldSpan] = question.answers[run.picks[at]];
    const [otherStart, otherEnd, otherF1, otherKind] = question.answers[other.picks[at]];
    const letters = passages[question.passage];
    const text = letters.slice(start, end).join("") || NO_ANSWER;
    const before = { text: letters.slice(otherStart, otherEnd).join("") || NO_ANSWER, f1: otherF1, kind: data.kinds[otherKind] };
    const spans = { gold: goldSpan, predicted: [start, end] };
    if (otherStart !== start || otherEnd !== end) spans.before = [otherStart, otherEnd];
    const flip = kind === 0 ? otherKind !== 0 && "wrong to right" : otherKind === 0 && "right to wrong";
    return {
      dataset: question.dataset, id: question.id, question: question.text,
      gold: question.golds.join(" / ") || "(unanswerable)",
      letters, length: letters.length, margin: data.margin, spans,
      text, f1, kind: data.kinds[kind], confidence: run.confidence[at],
      before, compared: run !== other, change: flip || (text === before.text ? "" : "other answer"),
    };
  }

  function show() {
    const [dataset, kind, change] = ["dataset", "kind", "change"].map((name) => control(name).value);
    const search = control("search").value.trim().toLowerCase();
    const items = data.questions.map(item).filter(
      (it) =>
        (!dataset || it.dataset === dataset) &&
        (!kind || (kind === "errors" ? it.kind !== "right" : it.kind === kind)) &&
        (!change || (change === "other answer" ? it.change !== "" : it.change === change)) &&
        [it.question, it.gold, it.text, it.before.text, it.id].some((text) => String(text).toLowerCase().includes(search)),
    );
    if (order.direction) items.sort((a, b) => compare(a[order.key], b[order.key], order.direction));
    if (page * PAGE_SIZE >= items.length) page = 0;
    const first = page * PAGE_SIZE;
    const visible = items.slice(first, first + PAGE_SIZE);
    table.tBodies[0].replaceChildren(...visible.map(answerRow));
    for (const cell of table.querySelectorAll("td")) cell.dataset.label = headings[cell.cellIndex].textContent;
    table.parentElement.scrollTop = 0;
    const count = `${items.length} of ${data.questions.length} questions`;
    root.querySelector("output").value = count + (items.length ? `; rows ${first + 1} to ${first + visible.length}` : "");
    control("previous").disabled = page === 0;
    control("next").disabled = first + PAGE_SIZE >= items.length;
  }

  function turnTo(number) {
    page = number;
    show();
    remember();
  }

  // The view is kept in the browser's history, so that it is still there after a look at a figure's file.
  // A menu's choice is kept by its text, because a page that was written again may have other systems.
  function remember() {
    const chosen = [...form.elements].map((field) => field.selectedOptions?.[0].text ?? field.value);
    history.replaceState({ ...history.state, [place]: { chosen, order, page } }, "");
  }

  function restore(view) {
    [...form.elements].forEach((field, at) => {
      if (!field.options) field.value = view.chosen[at];
      for (const option of field.options ?? []) if (option.text === view.chosen[at]) option.selected = true;
    });
    ({ order, page } = view);
    markSorted(headings, headings.find((heading) => heading.dataset.key === order.key), order.direction);
  }

  addEventListener("hashchange", remember);
  form.onsubmit = (event) => event.preventDefault();
  form.addEventListener("input", (event) => {
    // "All errors" would hide every answer that became right.
    if (event.target.name === "change" && control("kind").value === "errors") control("kind").value = "";
    turnTo(0);
  });
  control("previous").onclick = () => turnTo(page - 1);
  control("next").onclick = () => turnTo(page + 1);
  onSort(table, (heading, direction) => {
    order = { key: heading.dataset.key, direction };
    turnTo(0);
  });
  if (history.state?.[place]) restore(history.state[place]);
  show();
}

document.querySelectorAll("table.sortable").forEach(makeSortable);
document.querySelectorAll(".browser").forEach(makeBrowser);
