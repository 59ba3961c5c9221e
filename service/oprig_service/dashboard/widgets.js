// Small parts that several pages use.

import { may } from "./caller.js";
import { h } from "./dom.js";
import { ago, named } from "./format.js";
import { changed, to } from "./links.js";
import { jobBadge } from "./verdicts.js";

export const NO_BRANCH = "-";

export const heading = (title, lead, ...actions) =>
  h("div.heading", h("div", h("h1", title), h("div.lead", lead)), h("div.actions", actions));

export const card = (title, ...content) =>
  h("section.card", { "data-key": title }, h("h2", title), content);

export const empty = (title, ...content) => h("section.card.empty", h("h2", title), content);

/** A button that sends or cancels work. Where the token may not, it says why, and can still be reached. */
export function button(words, onclick, attributes = {}) {
  if (may("submit")) return h("button.button", { "data-key": words, onclick, ...attributes }, words);
  const why = "This needs a token with the role submit.";
  const refused = { type: "button", "aria-disabled": "true", "aria-description": why };
  return h("span.line", { "data-key": words }, h("button.button", refused, words), h("small", why));
}

export const time = (moment) =>
  h("time", { datetime: moment, title: new Date(moment).toLocaleString() }, ago(moment));

/** The service puts names between backticks. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, n) => (n % 2 ? h("code", part) : part));

/** A converter joins the names of all that it has fused, which can take hundreds of characters. */
export function layerName(name) {
  const [first, ...fused] = name.split(";");
  return h("code", { title: fused.length > 0 && name }, first, fused.length > 0 && h("span.quiet", ` +${fused.length}`));
}

export const runLink = (run) => h("a", { href: to.run(run.id) }, run.name ?? run.id);

export const facts = (pairs) =>
  h("dl.facts", pairs.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]));

export const row = (key, ...cells) =>
  h("tr", { "data-key": key }, cells.map((cell) => h("td", [cell])));

/** A wide table scrolls by itself, so that the page does not. */
export const table = (headings, rows, kind) =>
  h("div.scroller", { "data-key": "table" },
    h("table", { class: kind },
      h("thead", h("tr", headings.map((name) => h("th", { scope: "col" }, name)))),
      h("tbody", rows)));

/** At a phone's width each row becomes a block, in which a cell carries its heading. */
export const stackingTable = (headings, rows, kind = "") =>
  table(headings, rows.map(([key, ...cells]) =>
    h("tr", { "data-key": key }, cells.map((cell, n) => h("td", { "data-heading": headings[n] }, [cell])))),
  `stacking ${kind}`);

export const tile = (name, value, detail, wrong) =>
  h("div", { class: wrong && "fail" }, h("dt", name), h("dd", value, h("small", detail)));

/** Where toolchains stand side by side, even the default one is named. */
export const targetHeading = ({ target, scheme, toolchain }, sideBySide = false) => {
  const shown = sideBySide ? toolchain : named(toolchain);
  return [target, " ", h("span.quiet", scheme), shown && [" ", h("span.tag.toolchain", shown)]];
};

export const branchFilter = (visit, { branch, branches }) =>
  choiceFilter(visit, "branch", "Branch",
    branches.map((name) => [name, name === NO_BRANCH ? "No branch" : name]), branch);

/** Jobs that share a name with what a page shows. Each leads to the same page for itself. */
export const otherJobs = (words, jobs) =>
  jobs.length > 0 && h("p.line.namesakes", h("span.quiet", words), jobs.map((job) =>
    h("a", { href: changed({ job: job.id, cursor: null }) }, jobBadge(job), " ", time(job.created_at))));

/** Each label leads to the list that it filters, but a build's address leads to the build. */
export function labels(given, list = to.runs) {
  const chip = ([name, value]) => {
    if (name === "build" && /^https?:\/\//i.test(value)) {
      return h("a.label", { href: value, title: value, rel: "noreferrer" }, "build ↗");
    }
    const shown = name === "commit" ? value.slice(0, 10) : value;
    const query = ["branch", "commit"].includes(name) ? { [name]: value } : { label: `${name}=${value}` };
    return h("a.label", { href: list(query), title: value }, h("span.quiet", name), " ", shown);
  };
  return h("span.labels", Object.entries(given).map(chip));
}

export function textFilter(visit, name, title, placeholder) {
  const oninput = (event) => visit.filter({ [name]: event.target.value });
  const value = visit.query[name] ?? "";
  return h("label", title, h("input", { type: "search", value, placeholder, autocapitalize: "off", oninput }));
}

export function choiceFilter(visit, name, title, choices, fallback = "") {
  const onchange = (event) => visit.filter({ [name]: event.target.value });
  const asked = visit.query[name];
  const value = choices.some(([choice]) => choice === asked) ? asked : fallback;
  return h("label", title, select(choices, { value, onchange }));
}

export const select = (choices, attributes) =>
  h("select", attributes, choices.map(([value, words]) => h("option", { value }, words)));

export const tabs = (name, chosen, choices) =>
  h("nav.tabs", { "aria-label": name }, choices.map(([value, words]) => {
    const href = changed({ [name]: value, offset: null });
    return h("a", { href, "data-key": value, "aria-current": value === chosen && "true" }, words);
  }));

/** `links` are pairs of words and a change to the query. */
export const pager = (words, ...links) =>
  h("div.pager", h("span.quiet", words), links.filter(Boolean).map(([name, query]) =>
    h("a.button", { href: changed(query), onclick: () => scrollTo(0, 0) }, name)));

export const cursorPager = (visit, next) =>
  pager("", visit.query.cursor && ["Newest", { cursor: null }], next && ["Older", { cursor: next }]);

const LONGEST_SHOWN = 4000;

export function code(text, kind) {
  const cut = text.length > LONGEST_SHOWN;
  const shown = cut ? `${text.slice(0, LONGEST_SHOWN)}\n… (Copy takes all of it)` : text;
  async function onclick({ currentTarget: button }) {
    await copy(text);
    button.focus();
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
  return h("div.code", { class: kind }, h("button.button", { onclick }, "Copy"), h("pre", { tabindex: 0 }, shown));
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A lab's service is often on plain HTTP, where there is no clipboard API.
  const holder = document.body.appendChild(h("textarea.unseen", { value: text }));
  holder.select();
  document.execCommand("copy");
  holder.remove();
}
