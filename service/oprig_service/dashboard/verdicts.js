// Verdicts, and what executed a job, in words and badges.

import { h, svg } from "./dom.js";
import { error, sum, whole } from "./format.js";
import { icon } from "./icons.js";

export const EXECUTED = {
  silicon: ["silicon", "Vela's command stream, on a real board's NPU"],
  firmware: ["firmware", "Arm's firmware, on an FVP or a board"],
  emulated_firmware: ["emulated firmware", "firmware on QEMU, with oprig's simulator as the NPU"],
  command_stream: ["simulated NPU", "Vela's command stream, on oprig's simulator"],
  tosa: ["simulated TOSA", "the TOSA graph, on a simulator"],
  vgf: ["Vulkan", "the VGF, on Vulkan"],
  kernels: ["CPU kernels", "ExecuTorch's CPU kernels alone"],
  nothing: ["nothing ran", "nothing"],
};
export const CAUSES = {
  compile: "It does not compile",
  delegation: "It is not delegated as expected",
  budget: "It is over its budget",
  run: "The program faults when it runs",
  timeout: "It ran out of time",
  mismatch: "The numbers are wrong",
  quantization: "The quantized model is too far from the float one",
  accepted: "The kernel accepts a call that it should refuse",
  invalid_job: "No verdict: the job is not valid",
  no_runner: "No verdict: no worker has a runner for it",
  unsupported: "No verdict: oprig lacks something that it needs",
  lab: "No verdict: a tool or a worker broke",
  internal: "No verdict: oprig itself went wrong",
};
export const ESTIMATES = "Estimated cycles are for the NPU alone, and leave out all work on the CPU.";
export const VERDICTS = ["fail", "xpass", "error", "xfail", "pass"];

export const badge = (kind, words = kind) => h("span.badge", { class: kind }, icon(kind), words);
export const isFinished = ({ state }) => state === "done" || state === "cancelled";

/** A pass in which no number was compared must not look like one in which all were right. */
export const kindOf = ({ verdict, state, compared }) =>
  verdict === "pass" && !compared ? "unchecked" : (verdict ?? state);

export function outcome(job) {
  if (kindOf(job) === "unchecked") return "pass, unchecked";
  return [job.verdict ?? job.state, job.cause].filter(Boolean).join(" · ");
}

export const jobBadge = (job) => badge(kindOf(job), outcome(job));
export const executedBy = (job) => EXECUTED[job.executed]?.[0] ?? "";

export function evidence(job) {
  const off = job.max_abs_error ? `off by ${error({ max_abs_error: job.max_abs_error })}` : null;
  return [executedBy(job), off].filter(Boolean).join(" · ");
}

export const onCpu = ({ host_ops: ops }) =>
  ops.length > 0 && h("small.on-cpu", `On the CPU: ${ops.join(", ")}`);

export const knownFault = ({ known_fault: name }) => name && h("small.known", `Known fault: ${name}`);

export function runBadge(run) {
  const trouble = ["fail", "xpass", "error"].find((verdict) => run.counts[verdict]);
  if (run.state !== "done") return badge(run.state);
  if (Object.hasOwn(run.labels, "tuning")) return badge("tuning");
  if (trouble ?? run.states.cancelled) return badge(trouble ?? "cancelled");
  if (!run.counts.pass) return badge("xfail");
  return badge(run.unchecked === run.counts.pass ? "unchecked" : "pass");
}

const shares = (run) =>
  [
    ...VERDICTS.map((verdict) => [verdict, run.counts[verdict] - (verdict === "pass" ? run.unchecked : 0)]),
    ["unchecked", run.unchecked],
    ...["cancelled", "running", "queued"].map((state) => [state, run.states[state]]),
  ].filter(([, jobs]) => jobs > 0);

export const counts = (run) =>
  h("span.counts", shares(run).map(([kind, jobs]) =>
    h("span", { class: kind, "data-key": kind }, icon(kind), `${whole(jobs)} ${kind}`)));

export function progress(run) {
  // One failure among thousands still gets a part that can be seen.
  const parts = shares(run).map(([kind, jobs]) => [kind, Math.max(jobs / run.total, 0.015)]);
  const widths = parts.map(([, width]) => width);
  const label = `${whole(run.states.done)} of ${whole(run.total)} jobs done`;
  const box = { viewBox: `0 0 ${sum(widths)} 1`, preserveAspectRatio: "none" };
  return svg("svg.progress", { ...box, role: "img", "aria-label": label },
    parts.map(([kind, width], n) =>
      svg("rect", { class: kind, x: sum(widths.slice(0, n)), width, height: 1 })));
}
