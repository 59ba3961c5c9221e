// All that the form holds, and what follows from a change to it.

import { get } from "../api.js";
import { EXAMPLES } from "./examples.js";
import { BLANK, body, fieldsOf, isFilled, keysIn } from "./fields.js";

export const MODEL_SUFFIX = /\.(tflite|pte)$/i;

/**
 * `boards` are those after the first, and `uploads` has the files of each field. The user gave the
 * `typed` fields, and the form itself the `suggested` ones. An edited job has its `original`.
 */
const EMPTY = { fields: BLANK, boards: [], uploads: {}, pixels: {}, typed: [], suggested: [], original: null };

export const exampleState = (values) => ({ ...EMPTY, fields: { ...BLANK, ...values }, suggested: Object.keys(values) });

export async function firstState({ from, change, op }) {
  if (!from) return exampleState({ ...EXAMPLES["One op"], ...(op && { op }) });
  const source = async (query) => (await get(`views/jobs/${encodeURIComponent(from)}/source`, query)).as_json;
  const [own, changed] = await Promise.all([source(), change && source({ change })]);
  // By this label, the job is a trial, and stays out of its case's history.
  const fields = fieldsOf({ ...(changed || own), labels: JSON.stringify({ edits: from }) });
  return { ...EMPTY, fields, original: body(fieldsOf(own)) };
}

export const withTyped = ({ fields, typed, suggested }, name, values) => ({
  fields: { ...fields, ...values },
  typed: [...new Set([...typed, name])],
  suggested: suggested.filter((one) => one !== name),
});

/** A model's file takes the place of an op or a graph, and of what the form had suggested. */
export function withModel({ fields, uploads, typed, suggested }, upload) {
  const [{ path }] = upload.files;
  const ofTheOp = isFilled(fields.program) ? [] : ["inputs"];
  // The service gives a file's job the file's own scheme.
  const ofTheFile = isFilled(fields.program) && !keysIn(fields, "quantize").length ? ["quantize"] : [];
  const gone = ["op", "graph", ...suggested, ...[...ofTheOp, ...ofTheFile].filter((name) => !typed.includes(name))];
  const kept = { ...fields, ...Object.fromEntries(gone.map((name) => [name, ""])) };
  const defaults = Object.entries({ name: path.replace(MODEL_SUFFIX, ""), more: '{"layers": true}' })
    .filter(([name]) => !isFilled(kept[name]));
  const program = JSON.stringify({ blob: upload.blob, format: path.match(MODEL_SUFFIX)[1].toLowerCase() });
  return {
    fields: { ...kept, ...Object.fromEntries(defaults), program },
    uploads: { ...uploads, program: upload },
    suggested: defaults.map(([name]) => name),
  };
}

/** Files take the place of what their field held. Without `upload`, it is emptied. */
export function withFiles({ fields, uploads: { ...uploads } }, name, upload) {
  if (upload) uploads[name] = upload;
  else delete uploads[name];
  const text = upload && name === "reference" ? JSON.stringify({ blob: upload.blob }) : "";
  // Calibration is how a file in floats gets quantized.
  const quantizes = upload && name === "quantize.calibration" && fields.quantize === "false";
  return { fields: { ...fields, [name]: text, ...(quantizes && { quantize: '"int8"' }) }, uploads };
}
