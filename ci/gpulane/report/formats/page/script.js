"use strict";
// Search, copy buttons, and links that open what they point at. Text from tests only ever becomes text nodes.

const PAGE_ROWS = 50;
const byId = (id) => document.getElementById(id);

function element(name, className, ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// The rows are those of index.py.
async function readBlock(block) {
  const binary = atob(block.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  const inflated = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const rows = await new Response(inflated).json();
  return rows.map(([outcome, name, target, suite, seconds, message, anchor]) => (
    { outcome, name, target, suite, seconds: seconds ?? 0, message, anchor }
  ));
}

function matcher(query, outcome) {
  const literal = (word) => new RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  const words = query.split(/\s+/).filter(Boolean).map(literal);
  const holds = (test, word) =>
    word.test(test.name) || word.test(test.target) || word.test(test.suite) || word.test(test.message);
  return (test) => (!outcome || test.outcome === outcome) && words.every((word) => holds(test, word));
}

function duration(seconds) {
  if (seconds < 60) return `${seconds.toFixed(2)}s`;
  return `${Math.floor(seconds / 60)}m ${String(Math.floor(seconds % 60)).padStart(2, "0")}s`;
}

function tableRow(test) {
  let name = element("code", "", test.name);
  if (test.anchor) {
    name = element("a", "", name);
    name.href = `#${test.anchor}`;
  }
  const outcome = element("span", "outcome", test.outcome.replace("-", " "));
  outcome.dataset.outcome = test.outcome;
  const cells = [
    [outcome],
    [name, element("span", "message", test.message)],
    [test.target],
    [test.suite],
    [duration(test.seconds)],
  ];
  return element("tr", "", ...cells.map((children) => element("td", "", ...children)));
}

class Search {
  tests = [];
  matches = [];
  loading = true;

  async start() {
    byId("no-search").hidden = true;
    byId("search").hidden = false;
    for (const id of ["query", "outcome", "order"]) byId(id).addEventListener("input", () => this.update());
    byId("more").addEventListener("click", () => this.showMore());
    document.addEventListener("keydown", focusOnSlash);
    try {
      await this.load();
    } catch (error) {
      byId("search").hidden = true;
      byId("no-search").hidden = false;
      byId("no-search").textContent = `The tests could not be read (${error.message}). See junit.xml.`;
    }
  }

  async load() {
    for (const [number, block] of document.querySelectorAll("script.index").entries()) {
      this.tests.push(...(await readBlock(block)));
      if (number === 0) this.update();
    }
    this.loading = false;
    this.update();
    byId("matches").closest("table").removeAttribute("aria-busy");
  }

  update() {
    this.matches = this.tests.filter(matcher(byId("query").value, byId("outcome").value));
    if (byId("order").value === "slowest") this.matches.sort((a, b) => b.seconds - a.seconds);
    const [found, all] = [this.matches, this.tests].map((tests) => tests.length.toLocaleString("en"));
    byId("count").textContent = this.loading ? "Loading…" : `${found} of ${all}`;
    byId("matches").replaceChildren();
    this.showMore();
  }

  showMore() {
    const body = byId("matches");
    const shown = body.rows.length;
    body.append(...this.matches.slice(shown, shown + PAGE_ROWS).map(tableRow));
    byId("more").hidden = body.rows.length >= this.matches.length;
  }
}

function focusOnSlash(event) {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  byId("query").focus();
}

function addCopyButton(repro) {
  const command = repro.querySelector("code");
  const button = element("button", "", "Copy");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(command);
      button.textContent = "Selected";
    }
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  repro.append(button);
}

function reveal(hash) {
  const details = byId(hash.slice(1))?.closest("details");
  if (!details) return;
  details.open = true;
  details.querySelector("summary").focus({ preventScroll: true });
  details.scrollIntoView();
}

document.querySelectorAll(".repro").forEach(addCopyButton);
addEventListener("hashchange", () => reveal(location.hash));
if (location.hash) reveal(location.hash);
if (byId("search")) new Search().start();
