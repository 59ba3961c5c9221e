// Try a job: an op, a graph, or a model's file.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import {
  boardChoices, following, runnerChoices, schemeChoices, targetChoices, toolchainChoices,
} from "../form/choices.js";
import {
  area, choice, field, fileField, groupFields, modelField, plainField, section, text,
} from "../form/controls.js";
import { differences } from "../form/differences.js";
import { draft } from "../form/draft.js";
import { EXAMPLES } from "../form/examples.js";
import { absorbed, besideFields, body, isFilled, keysIn, ownProblems } from "../form/fields.js";
import { DATA, describeFiles, store, withData } from "../form/files.js";
import { objectOf, parsed } from "../form/json-text.js";
import { MODEL_SUFFIX, exampleState, firstState, withFiles, withModel, withTyped } from "../form/state.js";
import { to } from "../links.js";
import { button, heading, prose } from "../widgets.js";

const REFERENCE = ["Reference", "The `.tflite` that this one was made from: the one from before Vela, or the float model."];
const EDITS = { key: "edits", meaning: "This makes it a trial. Clear it to have the job count in its case's history." };
const PIXELS = { mean: "The pixels' mean", std: "The pixels' deviation" };

export default function formPage(visit) {
  let [address, offered] = [];
  // If the answer to a job is lost, sending it again makes no second one.
  let attempt = Math.random();
  const form = { state: null, problems: {}, uploading: null, type, take, remove };

  async function load() {
    if (address !== location.hash) {
      const asked = location.hash;
      [form.state, address, form.problems] = [draft.get() ?? await firstState(visit.query), asked, {}];
    }
    return (offered = await get("views/form"));
  }

  /** The problems of the fields that are `touched` go away, and by default all do. */
  function change(part, touched = Object.keys(form.problems)) {
    form.state = { ...form.state, ...part };
    form.problems = Object.fromEntries(Object.entries(form.problems).filter(([name]) => !touched.includes(name)));
    attempt = Math.random();
    draft.set(form.state);
    visit.draw();
  }

  function type(name, { target: { value }, inputType }) {
    const values = { [name]: value, ...following(offered, { ...form.state.fields, [name]: value }, name) };
    const alone = (name === "board" && !value) || (name === "target" && value);
    change({ ...withTyped(form.state, name, values), ...(alone && { boards: [] }) }, Object.keys(values));
    if (name === "more" && inputType === "insertFromPaste") {
      change({ fields: absorbed(form.state.fields) }, []);
      reveal();
    }
  }

  function take(name, files) {
    const mistake = whyNot(name, files);
    if (mistake) {
      form.problems = { ...form.problems, [name]: mistake };
      return visit.draw();
    }
    return visit.action(async () => {
      form.uploading = name;
      visit.draw();
      const upload = await store(files).finally(() => (form.uploading = null));
      if (name === "program") change(withModel(form.state, upload));
      else change(withFiles(form.state, name, upload), [name, "quantize"]);
    })();
  }

  function remove(name) {
    change(withFiles(form.state, name), [name, "quantize"]);
  }

  const submit = visit.action(async () => {
    form.state.fields = absorbed(form.state.fields, form.state.typed);
    const { fields, boards } = form.state;
    form.problems = ownProblems(fields);
    try {
      if (!Object.keys(form.problems).length) location.hash = await send(await withData(form.state), boards, attempt);
    } catch (error) {
      if (!error.problems?.length) throw error;
      form.problems = besideFields(error.problems, fields, [...document.querySelectorAll("form [id]")].map(({ id }) => id));
    }
    visit.draw();
    reveal();
    document.querySelector("[aria-invalid]")?.focus();
  });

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
      take(event.target.closest("[data-files]")?.dataset.files ?? "program", [...event.dataTransfer.files]);
    },
  };

  function moreBoards() {
    const { fields: { board }, boards } = form.state;
    const chip = (name) => h("button.button", {
      type: "button",
      "aria-label": `Remove ${name}`,
      onclick: () => change({ boards: boards.filter((one) => one !== name) }),
    }, name, " ✕");
    // Each board has a target of its own.
    const add = ({ target: { value } }) => value &&
      change({ boards: [...boards, value], fields: { ...form.state.fields, target: "" } });
    const list = (attributes) => [
      choice(boardChoices(offered, "Add a board", [board, ...boards]))(attributes),
      boards.length > 0 && h("div.files", boards.map(chip)),
    ];
    return isFilled(board) && plainField(form, "boards", "More boards", "", list, "", add);
  }

  function pixelFields() {
    const { pixels, uploads } = form.state;
    const one = ([name, title]) => plainField(form, name, title, "For pictures: one number, or R,G,B.", text,
      pixels[name] ?? "", ({ target: { value } }) => change({ pixels: { ...pixels, [name]: value } }, [name]));
    return Object.keys(uploads).some((name) => name in DATA) && h("div.pair", { "data-key": "pixels" }, Object.entries(PIXELS).map(one));
  }

  function view() {
    const { fields, boards, uploads } = form.state;
    const isFile = isFilled(fields.program);
    const has = (name) => isFilled(fields[name]) || name in uploads;
    const inGroup = (group) => (name) => name.startsWith(`${group}.`);
    const group = (name) => groupFields(form, name, offered.settings[name]);
    const example = ([name, values]) =>
      h("button.button", { type: "button", onclick: () => change(exampleState(values)) }, name);
    const inputs = isFile
      ? "A JSON list of tensors. Without it, they are random."
      : "A JSON list. A tensor has data, or a shape with uniform, normal, randint or fill.";
    const hasSettings = keysIn(fields, "quantize").length > 0 || has("quantize.calibration");
    return [
      heading("Try a job", "Compile an op or a model for a target, run it, and check its numbers."),
      h("form.card.form", { ...handlers, "aria-busy": visit.busy && "true" },
        changes(visit.query.from, form.state),
        modelField(form),
        !form.state.original && h("div.files", h("span.quiet", "Examples"), Object.entries(EXAMPLES).map(example)),
        !isFile && h("div.pair", { "data-key": "subject" },
          field(form, "op", "Op", "An ATen op, such as cosh or add.Tensor.", text),
          field(form, "graph", "Or a graph", 'Nodes in JSON. "$0" is the first input.', area(1))),
        h("div.settings", { "data-key": "where" },
          field(form, "board", "Board", "", choice(boardChoices(offered, "None", boards))),
          moreBoards(),
          field(form, "target", "Target", "", choice(targetChoices(offered, fields))),
          field(form, "quantize", "Quantize", "", choice(schemeChoices(hasSettings))),
          field(form, "runner", "Runner", "", choice(runnerChoices(offered, fields))),
          (offered.toolchains.length > 1 || has("toolchain")) &&
            field(form, "toolchain", "Toolchain", "", choice(toolchainChoices(offered)))),
        field(form, "inputs", "Inputs", inputs, area(isFile ? 1 : 3)),
        (isFile || has("reference") || "inputs" in uploads) && h("div.pair", { "data-key": "files" },
          fileField(form, "inputs", DATA.inputs, "input-files"),
          (fields.program.includes("tflite") || has("reference")) && fileField(form, "reference", REFERENCE)),
        section(form, "Data set", inGroup("samples"),
          h("div.pair", fileField(form, "samples.inputs"), fileField(form, "samples.classes")), group("samples")),
        section(form, "Quantization", inGroup("quantize"), fileField(form, "quantize.calibration"), group("quantize")),
        section(form, "Budgets and expectations", inGroup("expect"),
          (isFile || has("expect.outputs")) && fileField(form, "expect.outputs"), group("expect")),
        Object.keys(fields).some(inGroup("labels")) && section(form, "Labels", inGroup("labels"), groupFields(form, "labels", [EDITS])),
        pixelFields(),
        h("div.pair", { "data-key": "rest" },
          field(form, "name", "Name", "Jobs of one name are shown side by side.", text),
          field(form, "more", "Other fields", 'A JSON object, such as {"tolerance": {"atol": 0.01}}.', area(1))),
        form.problems.job && h("p.problem", { role: "alert" }, prose(form.problems.job)),
        button(visit.busy && !form.uploading ? "Sending…" : boards.length ? "Run the jobs" : "Run the job", null,
          { class: "primary", "data-key": "run", "aria-disabled": visit.busy && "true" })),
    ];
  }

  return { load, view, settled: () => true, title: () => "Try a job" };
}

function whyNot(name, files) {
  const [{ name: first, size }, second] = files;
  if (name === "program" && (second || !MODEL_SUFFIX.test(first))) return "Give one `.tflite` or `.pte`.";
  if (name === "reference" && second) return "Give one `.tflite`.";
  return !second && !size && `${first} is empty. Export or download it again.`;
}

/** Unfolds each part that holds a value or a mistake. */
function reveal() {
  for (const part of document.querySelectorAll(".part[data-filled], .part:has([aria-invalid])")) part.open = true;
}

/** Gives the address of what was sent. Several boards make a run. */
async function send(fields, boards, attempt) {
  const [job, options] = [body(fields, boards), { headers: { "Idempotency-Key": attempt } }];
  if (!boards.length) return to.job((await post("jobs", job, options)).id);
  const run = objectOf([["name", JSON.stringify(fields.name.trim() || null)], ["jobs", `[${job}]`]]);
  return to.run((await post("runs", run, options)).id);
}

function changes(from, { original, fields, boards, uploads, typed }) {
  if (!original) return null;
  const files = Object.entries(uploads).map(([name, upload]) => [name, JSON.stringify(describeFiles(upload))]);
  const now = parsed(fields.more || "{}") && parsed(body({ ...absorbed(fields, typed), ...Object.fromEntries(files) }, boards));
  return h("div.changes", { "data-key": "changes" },
    h("h2", "Changed from ", h("a", { href: to.job(from) }, "the job that you are editing")),
    now ? differences(JSON.parse(original), now) : h("p.quiet", "A field is not valid JSON yet."));
}
