"use strict";
// Search, copy buttons, and links that open what they point at. Text from tests only ever becomes text nodes.

const PAGE_ROWS = 50;
const EXCERPT = 210;
const CONTROLS = { q: "query", outcome: "outcome", order: "order" }; // by their names in the address
const byId = (id) => document.getElementById(id);
const entries = new Set([...document.querySelectorAll(".test > dl")].map((entry) => entry.id));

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
  const [messages, rows] = await new Response(inflated).json();
  return rows.map(([outcome, name, target, suite, seconds, message, labels, anchor]) => (
    { outcome, name, target, suite, seconds: seconds ?? 0, message: messages[message], labels, anchor }
  ));
}

// The traceback and output of a test that has an entry.
function textOf(test) {
  if (!entries.has(test.anchor)) return "";
  return (test.text ??= [...byId(test.anchor).querySelectorAll(".text")].map((pre) => pre.textContent).join("\n"));
}

function patterns(query) {
  const literal = (word) => new RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  return query.split(/\s+/).filter(Boolean).map(literal);
}

function matcher(words, outcome) {
  const holds = (test, word) =>
    word.test(test.name) || word.test(test.target) || word.test(test.suite) || word.test(test.message) ||
    word.test(test.labels) || word.test(textOf(test));
  return (test) => (!outcome || test.outcome === outcome) && words.every((word) => holds(test, word));
}

function duration(seconds) {
  if (seconds < 60) return `${seconds.toFixed(2)}s`;
  return `${Math.floor(seconds / 60)}m ${String(Math.floor(seconds % 60)).padStart(2, "0")}s`;
}

// The start of a test's message, or else the text around a word that the row would not show.
function excerpt(test, words) {
  const start = test.message.length > EXCERPT ? `${test.message.slice(0, EXCERPT)}…` : test.message;
  const hidden = words.find((word) => ![test.name, test.target, test.suite, test.labels, start].some((text) => word.test(text)));
  if (!hidden) return start;
  const text = hidden.test(test.message) ? test.message : textOf(test);
  const from = Math.max(0, text.search(hidden) - EXCERPT / 3);
  return `…${text.slice(from, from + EXCERPT)}…`;
}

function tableRow(test, words) {
  const name = element("a", "", element("code", "", test.name));
  name.href = `#${test.anchor}`;
  const outcome = element("span", "outcome", test.outcome.replace("not-run", "did not run"));
  outcome.dataset.outcome = test.outcome;
  const cells = [
    [outcome],
    [name, " ", element("small", "", test.labels), element("span", "message", excerpt(test, words))],
    [test.target],
    [test.suite],
    [duration(test.seconds)],
  ];
  return element("tr", "", ...cells.map((children) => element("td", "", ...children)));
}

class Search {
  tests = [];
  matches = [];
  words = [];
  wanted = null; // the anchor of the one test that the address names
  loading = true;

  async start() {
    byId("no-search").hidden = true;
    byId("search").hidden = false;
    for (const id of Object.values(CONTROLS)) byId(id).addEventListener("input", () => this.typed());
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
    if (this.wanted || this.words.length) byId("tests").scrollIntoView();
    byId("matches").closest("table").removeAttribute("aria-busy");
  }

  typed() {
    this.wanted = null;
    const set = Object.entries(CONTROLS).map(([name, id]) => [name, byId(id).value]).filter(([, value]) => value);
    this.update();
    history.replaceState(null, "", `#${set.length ? new URLSearchParams(set) : "tests"}`);
  }

  // Shows the search or the test that an address names.
  follow(fragment) {
    const isTest = fragment.startsWith("test-");
    const values = new URLSearchParams(fragment);
    if (!isTest && !Object.keys(CONTROLS).some((name) => values.has(name))) return;
    for (const [name, id] of Object.entries(CONTROLS)) byId(id).value = values.get(name) ?? "";
    this.wanted = isTest ? fragment : null;
    this.update();
    byId("tests").scrollIntoView();
  }

  update() {
    this.words = this.wanted ? [] : patterns(byId("query").value);
    const isWanted = (test) => test.anchor === this.wanted;
    this.matches = this.tests.filter(this.wanted ? isWanted : matcher(this.words, byId("outcome").value));
    if (this.wanted) byId("query").value = this.matches[0]?.name ?? "";
    if (byId("order").value === "slowest") this.matches.sort((a, b) => b.seconds - a.seconds);
    const [found, all] = [this.matches, this.tests].map((tests) => tests.length.toLocaleString("en"));
    const isMissing = this.wanted && !this.matches.length;
    byId("count").textContent = this.loading ? "Loading…" : isMissing ? "This run has no such test" : `${found} of ${all}`;
    byId("matches").replaceChildren();
    this.showMore();
  }

  showMore() {
    const body = byId("matches");
    const shown = body.rows.length;
    body.append(...this.matches.slice(shown, shown + PAGE_ROWS).map((test) => tableRow(test, this.words)));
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

function reveal() {
  const fragment = location.hash.slice(1);
  const named = byId(fragment);
  if (!named) return search?.follow(fragment);
  const details = named.closest("details");
  if (!details) return;
  details.open = true;
  details.querySelector("summary").focus({ preventScroll: true });
  (named.matches("li") ? named : details).scrollIntoView();
}

document.querySelectorAll(".repro").forEach(addCopyButton);
const search = byId("search") && new Search();
search?.start();
addEventListener("hashchange", reveal);
// A click on the link that the address already holds changes no hash.
addEventListener("click", (event) => event.target.closest("a")?.href === location.href && setTimeout(reveal));
reveal();
