// The bar above every page.

import { token } from "./api.js";
import { caller } from "./caller.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { to } from "./links.js";

const THEME = "oprig.theme";
const SECTIONS = [
  ["Runs", to.runs(), /^(runs|$)/],
  ["Jobs", to.jobs(), /^(jobs|case|model)/],
  ["Support", to.support(), /^support/],
  ["Workers", to.workers(), /^workers/],
  ["Try a job", to.form(), /^try/],
];

const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME) ?? "";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem(THEME, root.dataset.theme);
}

export function topBar(path, { locked, signOut }) {
  const link = ([name, href, pattern]) =>
    h("a", { href, "aria-current": pattern.test(path) && "page" }, name);
  const [theme, me] = ["Switch between light and dark", caller()];
  return h("div.bar",
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h("a.brand", { href: to.runs() }, h("img", { src: "dashboard/icon.svg", alt: "" }), "oprig"),
    !locked && h("nav", { "aria-label": "Sections" }, SECTIONS.map(link)),
    h("div.tools",
      !locked && me?.name && h("span.caller", me.name, " ", h("span.tag", me.roles.join(", "))),
      !locked && token.get() && h("button.plain", { onclick: signOut }, "Sign out"),
      h("button.plain", { onclick: switchTheme, "aria-label": theme, title: theme }, icon("theme"))));
}
