// Try a job: an op, a graph, or a model's file.

import { get, post, upload } from "../api.js";
import { may, needing } from "../caller.js";
import { h } from "../dom.js";
import {
  SCHEMES, boardChoices, following, runnerChoices, targetChoices, toolchainChoices,
} from "../form/choices.js";
import { draft } from "../form/draft.js";
import { EXAMPLES } from "../form/examples.js";
import { BLANK, besideFields, body, fieldsOf, ownProblems } from "../form/fields.js";
import { to } from "../links.js";
import { heading, prose, select } from "../widgets.js";

const SUFFIX = /\.(tflite|pte)$/i;

const text = (attributes) => h("input", attributes);
const area = (least) => (attributes) => h("textarea",
  { rows: Math.min(12, Math.max(least, attributes.value.split("\n").length)), ...attributes });
// A job that is being edited may hold a value that the list lacks.
const choice = (choices) => (attributes) => select(
  choices.some(([value]) => value === attributes.value)
    ? choices : [...choices, [attributes.value, attributes.value]],
  attributes);

export default function formPage(visit) {
  let [fields, address, offered, uploading] = [];
  let problems = {};
  // If the answer to a job is lost, sending it again makes no second one.
  let attempt = Math.random();

  async function load() {
    if (address !== location.hash) {
      const asked = location.hash;
      [fields, address, problems] = [draft.get() ?? await start(visit.query), asked, {}];
    }
    return (offered = await get("views/form"));
  }

  function change(values, found = {}) {
    [fields, problems, attempt] = [{ ...fields, ...values }, found, Math.random()];
    draft.set(fields);
    visit.draw();
  }

  const submit = visit.action(async () => {
    problems = ownProblems(fields);
    try {
      if (!Object.keys(problems).length) {
        const job = await post("jobs", body(fields), { headers: { "Idempotency-Key": attempt } });
        location.hash = to.job(job.id);
      }
    } catch (error) {
      if (!error.problems?.length) throw error;
      problems = besideFields(error.problems, fields);
    }
    visit.draw();
    document.querySelector("[aria-invalid]")?.focus();
  });

  const take = (files) => visit.action(async () => {
    const [file, second] = files;
    if (second || !SUFFIX.test(file.name)) return change({}, { program: "Give one `.tflite` or `.pte`." });
    uploading = file.name;
    visit.draw();
    const { sha256 } = await upload("views/programs", file).finally(() => (uploading = null));
    const { board, toolchain } = fields;
    const program = JSON.stringify({ blob: sha256, format: file.name.match(SUFFIX)[1].toLowerCase() });
    change({ ...BLANK, board, toolchain, program, name: file.name.replace(SUFFIX, ""), more: '{"layers": true}' });
  })();

  const note = (name, hint) =>
    h("p", { id: `${name}-note`, class: problems[name] ? "problem" : "hint" }, prose(problems[name] ?? hint));

  const described = (name) =>
    ({ id: name, "aria-invalid": problems[name] && "true", "aria-describedby": `${name}-note` });

  function field(name, title, hint, make) {
    function oninput({ target: { value } }) {
      const values = { [name]: value, ...following(offered, { ...fields, [name]: value }, name) };
      change(values, Object.fromEntries(Object.entries(problems).filter(([at]) => !(at in values))));
    }
    const control = make(
      { ...described(name), value: fields[name], spellcheck: "false", autocapitalize: "off", oninput });
    return h("div.field", { "data-key": name }, h("label", { for: name }, title), control, note(name, hint));
  }

  function fileField() {
    function onchange({ target }) {
      if (target.files.length) take([...target.files]);
    }
    const words = uploading ? `Uploading ${uploading}…`
      : fields.program ? "The file is uploaded. Pick a board, or drop another file."
        : "Drop a `.tflite` or a `.pte` here, or choose one.";
    return h("div.field",
      h("label.drop", { class: fields.program && "filled" },
        h("input.unseen",
          { ...described("program"), type: "file", accept: ".tflite,.pte", onchange, ...needing("program") }),
        h("span", { role: "status" }, prose(words))),
      note("program", may("program") ? "" : "A file needs a token with the role `program`."));
  }

  const example = ([name, values]) =>
    h("button.button", { type: "button", onclick: () => change({ ...BLANK, ...values }) }, name);

  function view() {
    const handlers = {
      onsubmit(event) {
        event.preventDefault();
        submit();
      },
      ondragover(event) {
        if (event.dataTransfer.types.includes("Files")) event.preventDefault();
      },
      ondrop(event) {
        if (!event.dataTransfer.files.length) return;
        event.preventDefault();
        take([...event.dataTransfer.files]);
      },
    };
    const inputs = fields.program
      ? "A JSON list of tensors. Without it, they are random."
      : "A JSON list. A tensor has data, or a shape with uniform, normal, randint or fill.";
    return [
      heading("Try a job", "Compile an op or a model for a target, run it, and check its numbers."),
      h("form.card.form", { ...handlers, "aria-busy": visit.busy && "true" },
        fileField(),
        h("div.files", h("span.quiet", "Examples"), Object.entries(EXAMPLES).map(example)),
        !fields.program && h("div.pair", { "data-key": "subject" },
          field("op", "Op", "An ATen op, such as cosh or add.Tensor.", text),
          field("graph", "Or a graph", 'Nodes in JSON. "$0" is the first input.', area(1))),
        h("div.pair",
          field("board", "Board", "", choice(boardChoices(offered))),
          field("target", "Target", "", choice(targetChoices(offered, fields))),
          (!fields.program || fields.quantize !== "") && field("quantize", "Quantize", "", choice(SCHEMES)),
          field("runner", "Runner", "", choice(runnerChoices(offered, fields))),
          (offered.toolchains.length > 1 || fields.toolchain !== "") &&
            field("toolchain", "Toolchain", "", choice(toolchainChoices(offered)))),
        field("inputs", "Inputs", inputs, area(fields.program ? 1 : 3)),
        h("div.pair", { "data-key": "rest" },
          field("name", "Name", "Jobs of one name are shown side by side.", text),
          field("more", "Other fields", 'A JSON object, such as {"tolerance": {"atol": 0.01}}.', area(1))),
        problems.job && h("p.problem", { role: "alert" }, prose(problems.job)),
        h("button.button.primary", { "aria-disabled": visit.busy && "true", ...needing("submit") },
          visit.busy && !uploading ? "Sending…" : "Run the job")),
    ];
  }

  return { load, view, settled: () => true, title: () => "Try a job" };
}

async function start({ from, change, op }) {
  if (!from) return { ...BLANK, ...EXAMPLES["One op"], ...(op && { op }) };
  const source = await get(`views/jobs/${encodeURIComponent(from)}/source`, { change });
  // By this label, the job is a trial, and stays out of its case's history.
  return fieldsOf({ ...source.as_json, labels: JSON.stringify({ edits: from }) });
}
