// Between a job and the form's fields. What is typed is sent as it stands: parsing it here would
// turn 1.0 into 1.

export const BLANK = {
  op: "", graph: "", program: "", name: "", inputs: "",
  board: "", target: "", quantize: "", runner: "", toolchain: "", more: "",
};
// These are typed without quotes.
const WORDS = ["op", "name", "board", "target", "runner", "toolchain"];
const SUBJECTS = ["op", "graph", "program", "draw"];

const isOwn = (name) => name !== "more" && Object.hasOwn(BLANK, name);

/** `source` has each field of a job as JSON. */
export function fieldsOf(source) {
  const [fields, more] = [{ ...BLANK }, []];
  for (const [name, text] of Object.entries(source)) {
    if (text === "null") continue;
    if (!isOwn(name) || (WORDS.includes(name) && !text.startsWith('"'))) more.push(`  "${name}": ${text}`);
    else fields[name] = WORDS.includes(name) ? JSON.parse(text) : text;
  }
  if (fields.quantize === "true") fields.quantize = '"int8"';
  return { ...fields, more: more.length ? `{\n${more.join(",\n")}\n}` : "" };
}

export function body({ more, ...own }) {
  const members = Object.entries(own)
    .filter(([, text]) => text.trim())
    .map(([name, text]) => `"${name}": ${WORDS.includes(name) ? JSON.stringify(text.trim()) : text}`);
  return `{${[...members, more.trim().slice(1, -1).trim()].filter(Boolean).join(", ")}}`;
}

const othersIn = ({ more }) => JSON.parse(more.trim() || "{}");

/** The mistakes that the service could not lay at one field's door. */
export function ownProblems(fields) {
  const problems = {};
  for (const name of ["graph", "inputs", "more"].filter((name) => fields[name].trim())) {
    try {
      const value = JSON.parse(fields[name]);
      if (name === "more" && Object.getPrototypeOf(value ?? 0) !== Object.prototype) {
        problems.more = "Expected an object.";
      }
    } catch (error) {
      problems[name] = `This is not valid JSON: ${error.message}`;
    }
  }
  if (problems.more) return problems;
  const others = Object.keys(othersIn(fields));
  const twice = others.find((name) => isOwn(name) && fields[name].trim());
  if (twice) problems.more = `\`${twice}\` is given in its own field already.`;
  if (fields.op.trim() && fields.graph.trim()) {
    problems.op = problems.graph = "Give an op or a graph, not both.";
  } else if (!SUBJECTS.some((name) => fields[name]?.trim() || others.includes(name))) {
    problems.op = "Give an op, a graph or a file.";
  }
  return problems;
}

/** The service's problems, by the field in which each was written. */
export function besideFields(problems, fields) {
  const [beside, others] = [{}, othersIn(fields)];
  for (const { location, message } of problems) {
    const [first] = location;
    const name = first === undefined
      ? unplaced(message, fields)
      : isOwn(first) && !Object.hasOwn(others, first) ? first : "more";
    const path = location.map((at) => (typeof at === "number" ? `[${at}]` : `.${at}`)).join("").slice(1);
    const words = path && path !== name ? `${path}: ${message}` : message;
    beside[name] = [beside[name], words].filter(Boolean).join("\n");
  }
  return beside;
}

/** A key that is repeated or unknown has no path, but the message names it. */
function unplaced(message, fields) {
  const key = message.match(/^(?:unknown field '|`)([^'`]*)|the field '([^']*)' is given twice/)?.slice(1).join("");
  const times = (name) => fields[name].split(JSON.stringify(key)).length - 1;
  if (key === undefined) return "job";
  if (!message.includes("twice")) return "more";
  return ["more", "graph", "inputs"].find((name) => times(name) > 1) ?? "job";
}
