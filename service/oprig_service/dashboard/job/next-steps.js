// What to do about a job that did not pass, or whose pass says little.

import { post, server } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { to } from "../links.js";
import { kindOf } from "../verdicts.js";
import { button, card, code, prose, tabs } from "../widgets.js";

const FORMS = { yaml: "A suite file", json: "JSON", python: "oprig.check" };
// For each fault of a file, cause or state: what to know, and a button or a command.
const STEPS = {
  damaged: ["The file is empty, cut off or otherwise damaged. Export or download it again, and drop the new one on the form.", "edit"],
  floats: ["Give typical inputs as its calibration, and oprig quantizes it. Or drop the quantized file in its place.", "edit"],
  weights: ["Convert the model without optimizations, and give that float `.tflite` with typical inputs as its calibration.", "edit"],
  cancelled: ["Nothing is known of it until it has run.", "again"],
  invalid_job: ["The mistake is in the job, and the message above names it.", "edit"],
  no_runner: ["On a worker's machine, this says how to get each runner:", "doctor"],
  unsupported: ["Another runner or target may be able to run it. `runner: none` checks that it compiles.", "edit"],
  lab: ["The fault is not the job's. The attempts and the log below say what broke.", "again"],
  internal: ["This is a bug in oprig. Please report it, with the log and the job below.", "again"],
  out_of_time: ["oprig was too slow to judge every sample in time. Give it more time, or fewer samples.", "edit"],
  budget: ["The message above says what is over its budget. Other options, or another board, may do.", "edit"],
  accepted: ["If the kernel is right to take this call, remove `expect.refusal`.", "edit"],
  xpass: ["What it expected to fail is fixed, so remove its `xfail`.", "edit"],
};

/** Sends a job that is made from this one, and goes to its page. */
export const sending = (visit, route) => visit.action(async () => {
  location.hash = to.job((await post(`views/jobs/${visit.id}/${route}`)).id);
});

/** A change to the job, to be copied or tried. One that only accepts a failure goes through the form. */
export function change(visit, suggested) {
  const { key, role, summary, tried } = suggested;
  const form = Object.hasOwn(FORMS, visit.query.paste) ? visit.query.paste : "yaml";
  return [
    h("p", prose(sentence(summary)), role === "advice" && !tried && [" ", h("span.tag", "not run yet")]),
    h("div.step", code(suggested[`as_${form}`], "short"),
      role !== "acceptance" && button("Run it so", sending(visit, `changes/${key}`), { class: "primary" }),
      h("a", { href: to.form({ from: visit.id, change: key }) }, "Try it in the form")),
  ];
}

export const forms = (visit) => tabs("paste", visit.query.paste ?? "yaml", Object.entries(FORMS));

function firstStep({ record: { result, state }, compared, checks, file_fault: fault }) {
  if (kindOf({ ...result, compared }) === "unchecked") {
    return [`To have its numbers checked: ${checks[0].details.split("; ").at(-1)}.`, "edit"];
  }
  const root = result?.findings[0]?.kind === "out_of_time" ? "out_of_time" : result?.cause;
  return STEPS[fault ?? root ?? result?.verdict ?? state] ?? [];
}

export function nextSteps(visit, view) {
  const { record, record: { result }, changes, explainable, file_fault: fault } = view;
  if (result?.verdict === "xfail" && !explainable && !fault) return null;
  const [words, way] = firstStep(view);
  const command = (name) => code(`oprig ${name} --server ${quoted(server)}`, "short");
  const ways = {
    again: () => h("p", button("Run it again", sending(visit, "again"))),
    edit: () => h("p", h("a.button", { href: to.form({ from: record.id }) }, "Edit the job")),
    doctor: () => [code("oprig doctor", "short"), h("p", h("a", { href: to.workers() }, "See the workers"))],
  };
  const [advice, acceptances] = ["advice", "acceptance"].map((role) =>
    changes.filter((one) => one.role === role).map((one) => change(visit, one)));
  const overAllSamples = result?.samples && result.cause === "quantization";
  const steps = [
    ...advice,
    words && [h("p", prose(words)), ways[way]()],
    explainable && !overAllSamples && [
      h("p", "Cut it down to the smallest job that fails, and write a bug report that needs no oprig:"),
      command(`shrink ${record.id} --out small.json`),
      command(`repro ${record.id} --out report`),
    ],
    result?.cause === "compile" && !explainable && [h("p", "The log below has what the compiler said.")],
    acceptances.length > 0 && h("h3", "These accept the failure, and fix nothing"),
    ...acceptances,
  ].filter(Boolean);
  return steps.length > 0 && card("What to do next",
    advice.length + acceptances.length > 0 && h("div.line", h("h3", "Write changes for"), forms(visit)),
    h("ul.steps", steps.map((step) => h("li", step))));
}

const quoted = (word) => (/^[\w:/.@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
