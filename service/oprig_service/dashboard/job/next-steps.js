// What to do about a job that did not pass, in a form that can be pasted.

import { post, server } from "../api.js";
import { h } from "../dom.js";
import { to } from "../links.js";
import { button, card, code, prose, tabs } from "../widgets.js";

const FORMS = { yaml: "A suite file", json: "JSON", python: "oprig.check" };
const CHANGES = {
  finer: "Try 16-bit activations. This has not been run.",
  delegates: "If those ops may stay on the CPU:",
  longer: "Give it more time:",
  tolerance: "If an error of this size is acceptable, it would pass with this tolerance:",
  xfail: "To keep a build green until it is fixed:",
};
// For each cause, or state: what to know, and a button or a command.
const STEPS = {
  cancelled: ["Nothing is known of it until it has run.", "again"],
  invalid_job: ["The mistake is in the job, and the message above names it.", "edit"],
  no_runner: ["On a worker's machine, this says how to get each runner:", "doctor"],
  unsupported: ["Another runner or target may be able to run it. `runner: none` checks that it compiles.", "edit"],
  lab: ["The fault is not the job's. The attempts and the log below say what broke.", "again"],
  internal: ["This is a bug in oprig. Please report it, with the log and the job below.", "again"],
  out_of_time: ["oprig was too slow to judge every sample in time. Give it more time, or fewer samples.", "edit"],
  budget: ["The message above says what is too large. Try other options, or another board.", "edit"],
  accepted: ["If the kernel is right to take this call, remove `expect.refusal`.", "edit"],
  xpass: ["What it expected to fail is fixed, so remove its `xfail`.", "edit"],
};

/** A change to the job, to be copied or tried. */
export function change(visit, { record, changes }, kind) {
  const form = Object.hasOwn(FORMS, visit.query.paste) ? visit.query.paste : "yaml";
  return h("div.step", code(changes[kind][`as_${form}`], "short"),
    h("a.button", { href: to.form({ from: record.id, change: kind }) }, "Try it"));
}

export const forms = (visit) => tabs("paste", visit.query.paste ?? "yaml", Object.entries(FORMS));

export function nextSteps(visit, view) {
  const { record, changes, explainable } = view;
  const { result } = record;
  if (result?.verdict === "xfail" && !explainable) return null;
  const root = result?.findings[0]?.kind === "out_of_time" ? "out_of_time" : result?.cause;
  const [words, way] = STEPS[root ?? result?.verdict ?? record.state] ?? [];
  const command = (name) => code(`oprig ${name} --server ${quoted(server)}`, "short");
  const again = visit.action(async () => {
    location.hash = to.job((await post(`views/jobs/${record.id}/again`)).id);
  });
  const ways = {
    again: () => h("p", button("Run it again", again)),
    edit: () => h("p", h("a.button", { href: to.form({ from: record.id }) }, "Edit the job")),
    doctor: () => [code("oprig doctor", "short"), h("p", h("a", { href: to.workers() }, "See the workers"))],
  };
  const offered = Object.keys(changes).filter((kind) => CHANGES[kind]);
  const overAllSamples = result?.samples && result.cause === "quantization";
  const steps = [
    words && [h("p", prose(words)), ways[way]()],
    explainable && !overAllSamples && [
      h("p", "Cut it down to the smallest job that fails, and write a bug report that needs no oprig:"),
      command(`shrink ${record.id} --out small.json`),
      command(`repro ${record.id} --out report`),
    ],
    result?.cause === "compile" && !explainable && [h("p", "The log below has what the compiler said.")],
    offered.length > 0 && h("div.line", h("h3", "Changes to the job, for"), forms(visit)),
    ...offered.map((kind) => [h("p", CHANGES[kind]), change(visit, view, kind)]),
  ].filter(Boolean);
  return steps.length > 0 && card("What to do next", h("ul.steps", steps.map((step) => h("li", step))));
}

const quoted = (word) => (/^[\w:/.@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
