// The support matrix: does this op work on this target?

import { get, server } from "../api.js";
import { h } from "../dom.js";
import { ago, count, plain, sentence, sum } from "../format.js";
import { changed, to } from "../links.js";
import { bareOp, matching } from "../op-search.js";
import { badge, executedBy, knownFault } from "../verdicts.js";
import {
  choiceFilter, code, empty, heading, table, tabs, targetHeading, textFilter,
} from "../widgets.js";

// The badge, its words, and what it means.
const SUPPORT = {
  right: ["pass", "right", "all of it was delegated, ran, and matched PyTorch"],
  wrong: ["fail", "wrong", "wrong numbers, too much quantization error, or a fault"],
  cpu: ["cpu", "on the CPU", "some or all of it was not delegated"],
  not_compiling: ["error", "not compiling", "the toolchain refused it or crashed"],
};
const DETAILS = { quantization: "far from float", run: "faults" };

export default (visit) => ({
  load: () => get("views/support", { toolchain: visit.query.toolchain }),
  title: () => "Support matrix",
  view: (matrix) => [
    heading("Support matrix",
      "Does this op work on this target? A cell is the worst of the op's calls, and leads to that job."),
    matrix.rows.length || matrix.toolchains.length > 1 ? filled(visit, matrix) : empty("No op has been tried yet",
      h("p", "This suite tries over a hundred ATen ops on TOSA, Ethos-U55 and Ethos-U85."),
      code(`oprig run examples/support-matrix.yaml --server ${server}`)),
  ],
});

function filled(visit, { toolchain, toolchains, columns, rows }) {
  const { show = "all", op: search = "" } = visit.query;
  const named = matching(rows, search);
  const having = (support) => named.filter(({ cells }) => cells.some((c) => c?.support === support));
  const shown = show === "all" ? named : having(show);
  const choices = Object.entries(SUPPORT).map(([support, [, words]]) =>
    [support, [sentence(words), " ", h("span.quiet", having(support).length)]]);
  const headings = columns.map((column, n) => {
    const tried = rows.map(({ cells }) => cells[n]).filter(Boolean);
    const right = tried.filter(({ support }) => support === "right").length;
    return [targetHeading({ ...column, toolchain: null }), h("small", `${right} of ${count(tried.length, "op")} right`)];
  });
  const line = ({ op, cells }) =>
    h("tr", { "data-key": op }, h("th", { scope: "row" }, h("code", op.replace(/\.default$/, ""))),
      cells.map((cell) => h("td", cell ? link(cell) : h("small.untried", "no result"))));
  return [
    h("div.filters.spread",
      tabs("show", show, [["all", ["All ops ", h("span.quiet", named.length)]], ...choices]),
      h("div.filters",
        choiceFilter(visit, "toolchain", "Toolchain", toolchains.map((name) => [name, name]), toolchain),
        textFilter(visit, "op", "Find an op", "amin, F.relu, nn.Conv2d"))),
    h("p.legend", Object.values(SUPPORT).map(([kind, words, meaning]) =>
      h("span", badge(kind, words), ` ${meaning}`))),
    shown.length
      ? h("div.card.flush", table(["Op", ...headings], shown.map(line), "grid matrix"))
      : empty("No op matches", h("p", "An op is listed once a job has tried it."),
        h("a.button.primary", { href: to.form({ op: bareOp(search) }) }, "Try a job"), " ",
        h("a.button", { href: changed({ op: null, show: null }) }, "Show all ops")),
  ];
}

function link({ support, job, calls }) {
  const [kind, words] = SUPPORT[support];
  const partly = support === "cpu" && job.delegates > 0;
  const title = `${job.name}, ${ago(job.created_at)}: ${plain(job.message)}`;
  const all = sum(Object.values(calls));
  const share = all > 1 && `${calls[support] < all ? `${calls[support]} of ` : "all "}${count(all, "call")}`;
  return h("a.cell", { href: to.job(job.id), class: kind, title },
    badge(kind, partly ? "partly on the CPU" : words),
    h("small", [DETAILS[job.cause], share, executedBy(job)].filter(Boolean).join(" · ")),
    knownFault(job));
}
