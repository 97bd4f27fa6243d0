// Sorting for every table, and the table of all answers. Text from the data only ever becomes text nodes.
"use strict";

const PAGE_SIZE = 25;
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

// Clicks on a heading call sort(heading, direction) with 1, then -1, then 0 for the first order.
function onSort(table, sort) {
  const headings = [...table.tHead.rows[0].cells];
  for (const heading of headings) {
    heading.addEventListener("click", () => {
      const direction = { ascending: -1, descending: 0 }[heading.getAttribute("aria-sort")] ?? 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      if (direction) heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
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

// The passage as nodes: all of it, or `margin` characters around the gold answer and the prediction.
function highlighted(letters, gold, predicted, margin) {
  const inside = ([start, end], at, reach = 0) => start < end && start - reach <= at && at < end + reach;
  const near = (at) => inside(gold, at, margin) || inside(predicted, at, margin);
  const anySpan = gold[0] < gold[1] || predicted[0] < predicted[1];
  const pieces = [];
  let shown = false;
  let word = 0;
  letters.forEach((letter, at) => {
    const marks = [inside(gold, at) && "gold", inside(predicted, at) && "predicted"].filter(Boolean).join(" ");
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
  const { nodes, cut } = highlighted(item.letters, item.goldSpan, item.span, item.margin);
  const cell = element("td", "passage", ...nodes);
  if (cut) {
    const more = cell.appendChild(element("button", "more", "whole passage"));
    more.onclick = () => cell.replaceChildren(...highlighted(item.letters, item.goldSpan, item.span, Infinity).nodes);
  }
  return cell;
}

function answerRow(item) {
  const other = item.otherText === item.text ? [] : [element("small", "", `${item.otherName}: ${item.otherText}`)];
  const flipped = item.change.includes(" to ") ? [element("small", "", item.change)] : [];
  return element(
    "tr",
    "",
    element("td", "", item.question, element("small", "", `${item.dataset} · ${item.id}`)),
    passageCell(item),
    element("td", "", item.gold),
    element("td", "", item.text, ...other),
    element("td", "", item.kind, ...flipped),
    element("td", "number", item.f1),
    element("td", "number", item.confidence),
  );
}

function makeBrowser(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const control = (name) => root.querySelector(`[name="${name}"]`);
  const table = root.querySelector("table");
  // Offsets count characters, where a JavaScript string counts an emoji as two.
  const passages = data.passages.map((passage) => Array.from(passage));
  let order = { key: "", direction: 0 };
  let page = 0;

  for (const name of ["run", "other"]) control(name).append(...data.runs.map((run, at) => new Option(run.name, at)));
  control("dataset").append(...[...new Set(data.questions.map((q) => q.dataset))].map((name) => new Option(name, name)));
  control("kind").append(...data.kinds.map((kind) => new Option(kind)));
  control("run").value = data.subject;
  control("other").value = data.baseline;

  function item(question, at) {
    const [run, other] = ["run", "other"].map((name) => data.runs[control(name).value]);
    const [start, end, f1, kind, ...goldSpan] = question.answers[run.picks[at]];
    const [otherStart, otherEnd, , otherKind] = question.answers[other.picks[at]];
    const letters = passages[question.passage];
    const text = letters.slice(start, end).join("");
    const otherText = letters.slice(otherStart, otherEnd).join("");
    const flip = kind === 0 ? otherKind !== 0 && "wrong to right" : otherKind === 0 && "right to wrong";
    return {
      dataset: question.dataset, id: question.id, question: question.text,
      gold: question.golds.join(" / ") || "(unanswerable)",
      letters, length: letters.length, margin: data.margin, span: [start, end], goldSpan,
      text, f1, kind: data.kinds[kind], confidence: run.confidence[at],
      otherText, otherName: other.name, change: flip || (text === otherText ? "" : "other answer"),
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
        [it.question, it.gold, it.text, it.id].some((text) => String(text).toLowerCase().includes(search)),
    );
    if (order.direction) items.sort((a, b) => compare(a[order.key], b[order.key], order.direction));
    const first = page * PAGE_SIZE;
    const visible = items.slice(first, first + PAGE_SIZE);
    table.tBodies[0].replaceChildren(...visible.map(answerRow));
    table.parentElement.scrollTop = 0;
    const count = `${items.length} of ${data.questions.length} questions`;
    root.querySelector("output").value = count + (items.length ? `; rows ${first + 1} to ${first + visible.length}` : "");
    control("previous").disabled = page === 0;
    control("next").disabled = first + PAGE_SIZE >= items.length;
  }

  function turnTo(number) {
    page = number;
    show();
  }

  root.querySelector(".controls").addEventListener("input", (event) => {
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
  show();
}

document.querySelectorAll("table.sortable").forEach(makeSortable);
document.querySelectorAll(".browser").forEach(makeBrowser);
