// One model across targets, schemes, boards and toolchains.

import { get } from "../api.js";
import { h } from "../dom.js";
import { milliseconds } from "../figures.js";
import { count, error, metricFigure, metricTitle, number, sentence, shortDigest, whole } from "../format.js";
import { TONES } from "../job/checks.js";
import { decibels } from "../job/layers.js";
import { MEMORIES, room, usage, uses } from "../job/memory.js";
import { latencySource, shortName } from "../job/speed.js";
import { to } from "../links.js";
import { ESTIMATES, executedBy, isFinished, jobBadge, kindOf } from "../verdicts.js";
import {
  branchFilter, empty, heading, layerName, otherJobs, prose, runLink, table, targetHeading, time,
} from "../widgets.js";

const CHECKS = ["numbers", "accuracy", "fit", "speed"];
const STATUSES = { true: "ok", false: "failed", null: "not checked" };
const ACCURACIES = { float: "in floats", quantized: "quantized", device: "on the device" };

const given = (value, write) => (value ?? null) !== null && write(value);
const wrong = (words) => h("strong.wrong", words);
const score = (metric, value) => (metric === "accuracy" ? "" : `${metricTitle(metric)} `) + metricFigure(metric, value);

// Each gives a cell from a job's summary and its result, or nothing. A row of nothings is left out.
const FIGURES = [
  ...CHECKS.map((check) => [sentence(check), (job, { checks }) =>
    job.verdict && h("span.status", { class: TONES[checks[check]] }, STATUSES[checks[check]])]),
  ["Why", (job) => job.cause && h("small.why", prose(job.message))],
  ["Known fault", (job) => job.known_fault],
  ["Executed", (job) => executedBy(job)],
  ["Largest error", (job) => given(job.max_abs_error, () => error(job))],
  ["Quantized against float", (_, { outputs }) => {
    const all = outputs.map(({ quantization }) => quantization).filter(Boolean);
    const worst = all.find(({ passed }) => !passed) ?? all.toSorted((a, b) => b.frobenius - a.frobenius)[0];
    return worst && (worst.passed ? number(worst.frobenius) : wrong(number(worst.frobenius)));
  }],
  ...Object.entries(ACCURACIES).map(([form, words]) =>
    [`Accuracy ${words}`, (_, { samples }) => given(samples?.accuracy?.[form], (value) => score(samples.metric, value))]),
  ["Failed samples", (job, { samples }) => samples && job.compared && `${whole(samples.failed)} of ${whole(samples.count)}`],
  ["Latency", (_, { performance, speed }) => speed && [
    milliseconds(performance.latency_ms),
    h("small", speed.left_out ? "at least" : latencySource(performance)),
  ]],
  ["Costliest layer", (_, { speed }) => speed?.layers.slice(0, 1).map((layer) => [shortName(layer), h("small", milliseconds(layer.ms))])],
  ["Cycles", ({ cycles }) => cycles && [whole(cycles.value), " ", h("span.tag", { class: cycles.source }, cycles.source)]],
  ...Object.entries(MEMORIES).map(([kind, title]) => [title, (_, { memory }) => {
    const use = memory && uses(memory).find((one) => one.kind === kind);
    return use && [use.over ? wrong(usage(use)) : usage(use), use.size !== undefined && h("small", room(use))];
  }]),
  ["On the CPU", (job) => job.delegates !== null && (job.host_ops.join(", ") || "nothing")],
  ["Sent", (job) => [time(job.created_at), job.run && [" in ", runLink(job.run)]]],
];
const NO_RESULT = { outputs: [], layers: [] };

export default (visit) => ({
  load() {
    const { name, run, branch, job } = visit.query;
    return get("views/model", { name, run, branch, job });
  },
  settled: ({ results }) => results.length > 0 && results.every(({ job }) => isFinished(job)),
  title: () => `${visit.query.name} side by side`,
  view({ results, more, namesakes, ...branches }) {
    const { name, run, job: own } = visit.query;
    const first = results.find(({ job }) => job.id === own) ?? results.find(({ trial }) => !trial) ?? results[0];
    return [
      heading([name, " ", h("span.quiet", "side by side")],
        run
          ? h("span", "The jobs of this name in ", h("a", { href: to.run(run) }, "one run"), ".")
          : "The latest job of this model for each target, scheme, board and toolchain, and any trial since.",
        first && h("a.button", { href: to.form({ from: first.job.id }) }, "Try another target")),
      !run && branches.branches.length > 1 && h("div.filters", branchFilter(visit, branches)),
      otherJobs("Other models have this name too:", namesakes),
      first ? comparison(results, own) : empty("No job has this name", h("a.button", { href: to.form() }, "Try a job")),
      more > 0 && h("p.footnote", `There is no room for ${count(more, "more job")}.`),
      results.some(({ job }) => job.cycles?.source === "estimated") && h("p.footnote", ESTIMATES),
    ];
  },
});

function comparison(results, own) {
  const several = new Set(results.map(({ job }) => job.toolchain)).size > 1;
  const files = new Set(results.map(({ file }) => file)).size > 1;
  const headings = results.map(({ job, board, file, trial }) => [
    targetHeading(job, several),
    job.id === own && [" ", h("span.tag.running", "this job")],
    h("small", [board, files && file && `file ${shortDigest(file)}`, trial && "a trial"].filter(Boolean).join(", ")),
  ]);
  const line = (title, cellOf) => {
    const cells = results.map(({ job, result }) => cellOf(job, result ?? NO_RESULT));
    return cells.some(Boolean) &&
      h("tr", h("th", { scope: "row" }, title), cells.map((cell) => h("td", [cell || "–"])));
  };
  const verdict = (job) => h("a.cell", { href: to.job(job.id), class: kindOf(job) }, jobBadge(job));
  // Schemes fuse different layers, and the longest list has most of them in order.
  const lists = results.map(({ result }) => result?.layers ?? []).sort((a, b) => b.length - a.length);
  const names = new Set(lists.flat().map(({ name }) => name));
  const layer = (name) => line(layerName(name), (_, { layers }) => {
    const own = layers.filter((one) => one.name === name);
    const shown = own.find(({ passed }) => passed === false) ?? own.at(-1);
    return shown && [shown.passed === false && [wrong("wrong"), " "], decibels(shown.snr_db),
      shown.cycles !== null && h("small", `${whole(shown.cycles)} cycles`)];
  });
  return h("div.card.flush", table(["", ...headings], [
    line("Verdict", verdict),
    FIGURES.map(([title, cellOf]) => line(title, cellOf)),
    names.size > 0 && h("tr.part", h("th", { scope: "row" }, "Layers"), h("td", { colspan: results.length }, "SNR against float")),
    [...names].map(layer),
  ], "grid matrix results"));
}
