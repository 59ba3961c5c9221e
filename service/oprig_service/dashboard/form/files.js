// The files of the form. The service reads them into a job's fields as `oprig run` does.

import { post, upload } from "../api.js";
import { bytes, count } from "../format.js";
import { body, fieldsOf } from "./fields.js";
import { objectOf } from "./json-text.js";

const SETS = "A stacked `.npy`, `.npz` or `.bin` for each input, or pictures.";

/** For each field that files can fill: its title, what it takes, and whether that may be a folder. */
export const DATA = {
  inputs: ["Inputs from files", "A `.npy`, `.bin` or picture for each input, or one `.npz`."],
  "expect.outputs": ["The right outputs", "A `.npy` or `.bin` for each output, or one `.npz`."],
  "quantize.calibration": ["Calibration", SETS, true],
  "samples.inputs": ["Samples", `${SETS} A folder's subfolders are the classes.`, true],
  "samples.classes": ["Classes", "A `.npy` with each sample's right answer. For a folder, a `.txt` with the classes' names in order."],
};

/** The files go up end to end as one blob, as a folder may have thousands. */
export async function store(files) {
  const { sha256: blob } = await upload("views/files", new Blob(files));
  return { blob, files: files.map((file) => ({ path: file.webkitRelativePath || file.name, size: file.size })) };
}

export function describeFiles({ files }) {
  const [folder, inside] = files[0].path.split("/");
  const names = inside ? `${folder}, with ${count(files.length, "file")}`
    : files.length > 3 ? count(files.length, "file") : files.map(({ path }) => path).join(", ");
  return `${names} (${bytes(files.reduce((total, { size }) => total + size, 0))})`;
}

/** The fields, with what the files hold in their places. */
export async function withData({ fields, uploads, pixels }) {
  const data = Object.fromEntries(Object.entries(uploads).filter(([name]) => name in DATA));
  if (!Object.keys(data).length) return fields;
  const asked = [["job", body(fields)], ["uploads", JSON.stringify(data)], ["pixels", JSON.stringify(pixels)]];
  return fieldsOf((await post("views/form/data", objectOf(asked), { signal: null })).as_json);
}
