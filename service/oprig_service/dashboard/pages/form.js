// Try a job. What is typed is sent as it stands: parsing it here would turn 1.0 into 1.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { EXAMPLES } from "../examples.js";
import { to } from "../links.js";
import { heading, select } from "../widgets.js";

const BLANK = { op: "", graph: "", inputs: "", target: "", quantize: "", runner: "", more: "" };
const NAMES = ["op", "target", "runner"];
const SCHEMES = [
  ["", "If the target needs it"],
  ['"int8"', "int8"],
  ['"16a8w"', "16a8w"],
  ["false", "No"],
];

export default function formPage(visit) {
  let fields;
  let problems = {};

  async function load() {
    const { from, op } = visit.query;
    fields ??= from
      ? fieldsOf((await get(`views/jobs/${encodeURIComponent(from)}/source`)).as_json)
      : { ...BLANK, ...EXAMPLES["One op"], ...(op && { op }) };
    return get("targets");
  }

  const submit = visit.action(async () => {
    problems = syntaxProblems(fields);
    try {
      if (!Object.keys(problems).length) location.hash = to.job((await post("jobs", body(fields))).id);
    } catch (error) {
      if (!error.problems?.length) throw error;
      problems = besideFields(error.problems);
    }
    visit.draw();
    document.querySelector("[aria-invalid]")?.focus();
  });

  function field(name, title, hint, make) {
    const control = make({
      id: name,
      value: fields[name],
      spellcheck: "false",
      autocapitalize: "off",
      "aria-invalid": problems[name] && "true",
      "aria-describedby": `${name}-note`,
      oninput(event) {
        fields[name] = event.target.value;
        visit.draw();
      },
    });
    return h("div.field", h("label", { for: name }, title), control,
      h("p", { id: `${name}-note`, class: problems[name] ? "problem" : "hint" }, problems[name] ?? hint));
  }

  function example([name, values]) {
    function onclick() {
      [fields, problems] = [{ ...BLANK, ...values }, {}];
      visit.draw();
    }
    return h("button.button", { type: "button", onclick }, name);
  }

  function view({ targets }) {
    const text = (attributes) => h("input", attributes);
    const area = (least) => (attributes) => h("textarea",
      { rows: Math.min(12, Math.max(least, attributes.value.split("\n").length)), ...attributes });
    // A job that is being edited may hold a value that the list lacks.
    const choice = (choices) => (attributes) => select(
      choices.some(([value]) => value === attributes.value)
        ? choices : [...choices, [attributes.value, attributes.value]],
      attributes);
    const sizes = targets.flatMap(({ name, macs }) => [name, ...macs.map((n) => `${name}-${n}`)]);
    const runners = (targets.find(({ name }) => fields.target.startsWith(name))?.runners ?? [])
      .map(({ name, available }) => [name, available ? name : `${name} (no worker has it)`]);
    function onsubmit(event) {
      event.preventDefault();
      submit();
    }
    return [
      heading("Try a job", "Compile an op for a target, run it, and compare it with PyTorch."),
      h("form.card.form", { onsubmit },
        h("div.files", h("span.quiet", "Examples"), Object.entries(EXAMPLES).map(example)),
        h("div.pair",
          field("op", "Op", "An ATen op, such as cosh or add.Tensor.", text),
          field("graph", "Or a graph", 'Steps in JSON. "$0" is the first input.', area(1))),
        field("inputs", "Inputs",
          "A JSON list. A tensor has data, or a shape with uniform, normal, randint or fill.", area(3)),
        h("div.pair",
          field("target", "Target", "", choice(sizes.map((name) => [name, name]))),
          field("quantize", "Quantize", "", choice(SCHEMES)),
          field("runner", "Runner", "", choice([["", "The most faithful"], ...runners]))),
        field("more", "Other fields", 'A JSON object, such as {"tolerance": {"atol": 0.01}}.', area(2)),
        problems.job && h("p.problem", { role: "alert" }, problems.job),
        h("button.button.primary", "Run the job")),
    ];
  }

  return { load, view, settled: () => true, title: () => "Try a job" };
}

function fieldsOf(source) {
  const [fields, more] = [{ ...BLANK }, []];
  for (const [name, text] of Object.entries(source)) {
    if (text === "null") continue;
    if (name in BLANK) fields[name] = NAMES.includes(name) ? JSON.parse(text) : text;
    else more.push(`  "${name}": ${text}`);
  }
  if (fields.quantize === "true") fields.quantize = '"int8"';
  return { ...fields, more: more.length ? `{\n${more.join(",\n")}\n}` : "" };
}

function syntaxProblems(fields) {
  const problems = {};
  for (const name of ["graph", "inputs", "more"].filter((name) => fields[name].trim())) {
    try {
      const value = JSON.parse(fields[name]);
      if (name === "more" && value?.constructor !== Object) problems.more = "Expected an object.";
    } catch (error) {
      problems[name] = `This is not valid JSON: ${error.message}`;
    }
  }
  return problems;
}

function body({ more, ...own }) {
  const members = Object.entries(own)
    .filter(([, text]) => text.trim())
    .map(([name, text]) => `"${name}": ${NAMES.includes(name) ? JSON.stringify(text.trim()) : text}`);
  return `{${[...members, more.trim().slice(1, -1).trim()].filter(Boolean).join(", ")}}`;
}

function besideFields(problems) {
  const beside = {};
  for (const { location, message } of problems) {
    const [first] = location;
    const name = first in BLANK ? first : first || /field/.test(message) ? "more" : "job";
    const path = location.map((at) => (typeof at === "number" ? `[${at}]` : `.${at}`)).join("").slice(1);
    const words = path && path !== name ? `${path}: ${message}` : message;
    beside[name] = [beside[name], words].filter(Boolean).join("\n");
  }
  return beside;
}
