// A job: what came of it, by how much, whether that is new, and how to reproduce it.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { differences } from "../form/differences.js";
import { objectOf } from "../form/json-text.js";
import { named, sentence, underWay } from "../format.js";
import { fourChecks } from "../job/checks.js";
import { attempts, figures, files, hostOps, log, recipe, toolchain } from "../job/details.js";
import { explanation } from "../job/explanation.js";
import { knownFault } from "../job/known-fault.js";
import { layers } from "../job/layers.js";
import { memory } from "../job/memory.js";
import { nextSteps } from "../job/next-steps.js";
import { novelty } from "../job/novelty.js";
import { outputs } from "../job/outputs.js";
import { reproduce } from "../job/reproduce.js";
import { samples } from "../job/samples.js";
import { speed } from "../job/speed.js";
import { to } from "../links.js";
import { CAUSES, EXECUTED, isFinished, jobBadge, kindOf } from "../verdicts.js";
import { button, heading, labels, prose, runLink, time } from "../widgets.js";

const HEADLINES = {
  pass: "The numbers are right",
  unchecked: "It passed, but no number was compared",
  xpass: "It was expected to fail, and did not",
  queued: "It is waiting for a worker",
  running: "It is running",
  cancelled: "It was cancelled, and has no verdict",
};

const FILE_FAULTS = {
  damaged: "The file is damaged",
  floats: "The model is in floats, which an Ethos-U cannot run",
  weights: "Only its weights are quantized, which is not enough for an Ethos-U",
};

export default (visit) => ({
  load: () => get(`views/jobs/${visit.id}`),
  settled: ({ record, explaining }) => isFinished(record) && isFinished(explaining ?? record),
  title: ({ record }) => `${record.name} on ${record.target}`,
  view(view) {
    const { record, record: { result } } = view;
    return [
      top(visit, view),
      verdict(view),
      edits(visit, record),
      result && knownFault(visit, view),
      explanation(visit, view),
      nextSteps(visit, view),
      result && [samples(visit, result), memory(result), speed(result), layers(visit, view), outputs(visit, view)],
      h("div.columns",
        h("div", reproduce(visit), result && [hostOps(record), log(visit, result)], attempts(record)),
        result && h("div", figures(result), files(visit, result), recipe(result), toolchain(result))),
    ];
  },
});

function top(visit, { record, run }) {
  const own = Object.entries(record.labels).filter(([name, value]) => run?.labels[name] !== value);
  const cancel = visit.action(() => post(`jobs/${record.id}/cancel`));
  return heading(
    [record.name, " ", h("span.quiet", "on ", [record.target, record.scheme, named(record.toolchain)].filter(Boolean).join(", "))],
    [
      h("span", "Sent ", time(record.created_at), run && [" in ", runLink(run)]),
      run && labels(run.labels),
      labels(Object.fromEntries(own), to.jobs),
    ],
    h("a.button", { href: to.model(record.name, { job: record.id }) }, "Side by side"),
    h("a.button", { href: to.form({ from: record.id }) }, "Edit and run"),
    !isFinished(record) && button("Cancel", cancel));
}

/** A job that was sent from the dashboard says how it differs from the one that it was made from. */
function edits(visit, { labels: { edits: from } }) {
  if (!from) return null;
  const job = async (id) => JSON.parse(objectOf(Object.entries((await get(`views/jobs/${encodeURIComponent(id)}/source`)).as_json)));
  const { value: both } = visit.extra("edits", () => Promise.all([from, visit.id].map(job)));
  return both && h("div.changes", { "data-key": "changes" },
    h("h2", "Changed from ", h("a", { href: to.job(from) }, "an earlier job")), differences(...both));
}

function verdict(view) {
  const { record, record: { result }, compared, checks, notes } = view;
  const job = { ...result, ...record, compared };
  const headline = FILE_FAULTS[view.file_fault] ?? CAUSES[job.cause] ?? HEADLINES[kindOf(job)];
  const reason = result?.message ?? record.waiting;
  return h("section.card.verdict", { class: kindOf(job), "data-key": "verdict" },
    h("div.line", h("h2", headline, job.verdict === "xfail" && ", as expected"), jobBadge(job)),
    reason && h("p.message", prose(reason)),
    checks.length > 0 && fourChecks(view),
    record.progress && h("p.message", underWay(record.progress)),
    record.state === "queued" && h("p", h("a", { href: to.workers() }, "See the workers")),
    result && [
      notes.length > 0 && h("ul.notes", notes.map((note) => h("li", prose(note)))),
      h("div.answers", executed(record), novelty(job, view)),
    ]);
}

function executed({ target, result }) {
  const early = result.executed === "tosa" && !target.startsWith("TOSA");
  const spared = result.executed === "kernels" && target !== "portable";
  const onCpu = new Set(target === "portable" ? [] : result.delegation?.host_ops.map(({ op }) => op));
  return h("div", h("h3", "What executed it"),
    h("p", sentence(EXECUTED[result.executed][1]),
      result.runner && [" (runner ", h("code", result.runner), ")"], ".",
      early && h("strong", ` That is the graph from before the back end for ${target}.`),
      spared && h("strong", ` Nothing ran on ${target}.`),
      result.cached && " The program came from the cache, and was judged afresh."),
    result.outputs.length > 0 && result.missing_runners.map((why) => h("small", prose(`There is ${why}.`))),
    onCpu.size > 0 && h("p", h("strong", "On the CPU: "), [...onCpu].join(", ")));
}
