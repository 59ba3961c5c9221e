// The form's kinds of field. `form` has the `state`, its `problems`, and what changes them.

import { may } from "../caller.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { prose, select } from "../widgets.js";
import { summary } from "./differences.js";
import { fieldFor, isFilled } from "./fields.js";
import { DATA, describeFiles } from "./files.js";
import { parsed } from "./json-text.js";

const NO_FILES = "A file needs a token with the role `program`.";

export const text = (attributes) => h("input", attributes);
export const area = (least) => (attributes) => h("textarea",
  { rows: Math.min(12, Math.max(least, attributes.value.split("\n").length)), ...attributes });
// A job that is being edited may hold a value that the list lacks.
export const choice = (choices) => (attributes) => select(
  choices.some(([value]) => value === attributes.value)
    ? choices : [...choices, [attributes.value, attributes.value]],
  attributes);

const note = ({ problems }, name, hint) =>
  h("p", { id: `${name}-note`, class: problems[name] ? "problem" : "hint" }, prose(problems[name] ?? hint));

const described = ({ problems }, name) =>
  ({ id: name, "aria-invalid": problems[name] && "true", "aria-describedby": `${name}-note` });

export const plainField = (form, name, title, hint, make, value, oninput) =>
  h("div.field", { "data-key": name },
    h("label", { for: name }, title),
    make({ ...described(form, name), value, spellcheck: "false", autocapitalize: "off", oninput }),
    note(form, name, hint));

export const field = (form, name, title, hint, make) =>
  plainField(form, name, title, hint, make, form.state.fields[name] ?? "", (event) => form.type(name, event));

function picker(form, name, attributes) {
  const onchange = ({ target }) => target.files.length && form.take(name, [...target.files]);
  return h("input.unseen", { type: "file", onchange, disabled: !may("program"), ...attributes });
}

/** Says what a field holds, by its files or else by its JSON. */
function held({ state: { fields, uploads }, uploading }, name) {
  if (uploading === name) return "Uploading…";
  if (uploads[name]) return describeFiles(uploads[name]);
  const value = parsed(fields[name]);
  return (value ?? null) === null ? null : sentence(summary(name, value));
}

const remover = (form, name, what) =>
  h("button.link", { type: "button", "aria-label": `Remove ${what}`, onclick: () => form.remove(name) }, "Remove");

export function modelField(form) {
  const words = held(form, "program");
  return h("div.field",
    h("label.drop", { class: words && "filled" },
      picker(form, "program", { ...described(form, "program"), accept: ".tflite,.pte" }),
      h("span", { role: "status" }, words
        ? [h("strong", words), h("small", "Drop another file to take its place.")]
        : prose("Drop a `.tflite` or a `.pte` here, or choose one."))),
    note(form, "program", may("program") ? "" : NO_FILES),
    words && remover(form, "program", "the model"));
}

/** `key` is the control's id, where a field for text has the name already. */
export function fileField(form, name, [title, hint, takesFolder] = DATA[name], key = name) {
  const words = key === name || form.state.uploads[name] ? held(form, name) : null;
  const choose = (words, attributes) => h("label.button", picker(form, name, attributes), words);
  const isText = key === name && name in DATA && (isFilled(form.state.fields[name]) || form.state.typed.includes(name));
  const oninput = (event) => form.type(name, event);
  return h("div.field", { "data-key": key, role: "group", "aria-label": title, "data-files": name },
    h("label", { for: key }, title),
    h("div.files",
      choose(name in DATA ? "Choose files" : "Choose a file", { ...described(form, key), multiple: name in DATA }),
      takesFolder && choose("Choose a folder", { id: `${name}-folder`, webkitdirectory: true }),
      words && [h("span.held", words), remover(form, name, title.toLowerCase())]),
    isText && !form.state.uploads[name] && h("details", h("summary", "As JSON"),
      area(3)({ value: form.state.fields[name], "aria-label": `${title} as JSON`, spellcheck: "false", oninput })),
    note(form, key, may("program") ? hint : NO_FILES));
}

/** A field for each key that the service knows of, and for any other that the job has. */
export function groupFields(form, group, known) {
  const own = Object.keys(form.state.fields).filter((name) => name.startsWith(`${group}.`));
  const others = own.map((name) => name.slice(group.length + 1)).filter((key) => !known.some((one) => one.key === key));
  const one = ({ key, meaning = "", usual, choices = [] }) => {
    const shown = usual ? `${usual.replaceAll('"', "")} (default)` : "";
    const make = choices.length
      ? choice([["", shown], ...choices.map((value) => [value, value.replaceAll('"', "")])])
      : (attributes) => text({ placeholder: shown, ...attributes });
    return field(form, `${group}.${key}`, h("code", key), meaning, make);
  };
  const hasOwnPlace = ({ key }) => fieldFor(group, key) in DATA || fieldFor(group, key) === group;
  return h("div.settings", [...known, ...others.map((key) => ({ key }))].filter((key) => !hasOwnPlace(key)).map(one));
}

/** A part of the form that is folded away until it holds something. Its heading says what. */
export function section({ state: { fields, uploads } }, title, holds, ...content) {
  const names = [...new Set([...Object.keys(fields).filter((name) => isFilled(fields[name])), ...Object.keys(uploads)])];
  const filled = names.filter((name) => holds(name) && fields[name] !== "null").map((name) => name.split(".").at(-1));
  const open = filled.some((key) => key !== "edits");
  return h("details.part", { "data-key": title, "data-filled": open, open },
    h("summary", title, " ", h("span.quiet", filled.join(", "))), h("div", content));
}
