// Between a job and the form's fields, which are text. Nothing of a job is lost on the way: what
// has no field of its own is in `more`.

import { isObject, linesOf, members, objectOf, parsed } from "./json-text.js";

export const BLANK = {
  op: "", graph: "", program: "", reference: "", name: "", inputs: "",
  board: "", target: "", quantize: "", runner: "", toolchain: "", more: "",
};
/** Each key of these objects has a field, such as `expect.max_cycles`. `quantize` is the scheme. */
export const GROUPS = ["quantize", "samples", "expect", "labels"];
// These are typed without quotes.
const WORDS = ["op", "name", "board", "target", "runner", "toolchain"];
const SUBJECTS = ["op", "graph", "program", "draw"];

const isOwn = (name) => name !== "more" && Object.hasOwn(BLANK, name);
export const isFilled = (text) => Boolean(text?.trim());
export const fieldFor = (group, key) => (group === "quantize" && key === "scheme" ? group : `${group}.${key}`);
const isGroup = ([name, text]) => GROUPS.includes(name) && text.startsWith("{") && members(text).length > 0;
const spread = ([group, text]) => members(text).map(([key, value]) => [fieldFor(group, key), value]);

/** The keys of a group that are filled in, each with its text. The scheme is left out. */
export const keysIn = (fields, group) =>
  Object.entries(fields)
    .filter(([name, text]) => name.startsWith(`${group}.`) && isFilled(text))
    .map(([name, text]) => [name.slice(group.length + 1), text]);

/** `source` has each field of a job as JSON. */
export function fieldsOf(source) {
  const [fields, more] = [{ ...BLANK }, []];
  for (const pair of Object.entries(source)) {
    const [name, text] = pair;
    if (text === "null" || (["expect", "labels"].includes(name) && text === "{}")) continue;
    if (isGroup(pair)) Object.assign(fields, Object.fromEntries(spread(pair)));
    else if (!isOwn(name) || (WORDS.includes(name) && !text.startsWith('"'))) more.push(pair);
    else fields[name] = WORDS.includes(name) ? JSON.parse(text) : text;
  }
  if (["true", "{}"].includes(fields.quantize)) fields.quantize = '"int8"';
  return { ...fields, more: linesOf(more) };
}

const othersIn = ({ more }) => (isObject(parsed(more)) ? members(more) : []);

/** Moves the groups that were written among the other fields to their own. `kept` ones do not give way. */
export function absorbed(fields, kept = []) {
  const fits = (pair) => isGroup(pair) &&
    spread(pair).every(([name, text]) => !kept.includes(name) || !isFilled(fields[name]) || fields[name] === text);
  const { true: moved, false: rest = [] } = Object.groupBy(othersIn(fields), fits);
  return moved ? { ...fields, ...Object.fromEntries(moved.flatMap(spread)), more: linesOf(rest) } : fields;
}

/** The job as JSON. `boards` are those after the first. */
export function body(fields, boards = []) {
  const own = Object.fromEntries(Object.entries(fields)
    .filter(([name, text]) => isOwn(name) && isFilled(text))
    .map(([name, text]) => [name, WORDS.includes(name) ? JSON.stringify(text.trim()) : text]));
  for (const group of GROUPS.filter((group) => keysIn(fields, group).length)) {
    own[group] = objectOf([...(own[group] ? [["scheme", own[group]]] : []), ...keysIn(fields, group)]);
  }
  if (boards.length) own.board = JSON.stringify([fields.board, ...boards]);
  return objectOf([...Object.entries(own), ...othersIn(fields)]);
}

/** The mistakes that the service could not lay at one field's door. */
export function ownProblems(fields) {
  const problems = {};
  for (const [name, text] of Object.entries(fields).filter(([name, text]) => !WORDS.includes(name) && isFilled(text))) {
    try {
      if (!isObject(JSON.parse(text)) && name === "more") problems.more = "Expected an object.";
    } catch (error) {
      problems[name] = `This is not valid JSON: ${error.message}`;
    }
  }
  if (problems.more) return problems;
  const others = othersIn(fields).map(([name]) => name);
  const twice = others.find((name) => (isOwn(name) && isFilled(fields[name])) || keysIn(fields, name).length);
  if (twice) problems.more = `\`${twice}\` is given in its own field already.`;
  const settings = keysIn(fields, "quantize").map(([key]) => `\`${key}\``);
  if (fields.quantize === "false" && settings.length) {
    problems.quantize = `Choose a scheme, or take out ${settings.join(" and ")}.`;
  }
  if (isFilled(fields.op) && isFilled(fields.graph)) {
    problems.op = problems.graph = "Give an op or a graph, not both.";
  } else if (!SUBJECTS.some((name) => isFilled(fields[name]) || others.includes(name))) {
    problems.op = "Give an op, a graph or a file.";
  }
  return problems;
}

/** The service's problems, by the field in which each was written. `shown` are the fields' names. */
export function besideFields(problems, fields, shown) {
  const [beside, others] = [{}, othersIn(fields).map(([name]) => name)];
  for (const { location: all, message } of problems) {
    // Several boards are sent as a run of one entry.
    const location = all[0] === "jobs" ? all.slice(2) : all;
    const [first, second] = location;
    const name = first === undefined ? unplaced(message, fields)
      : others.includes(first) ? "more"
        : [fieldFor(first, second), first].find((name) => shown.includes(name)) ?? "job";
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
  return Object.keys(fields).find((name) => times(name) > 1) ?? "job";
}
