// What differs between a job and the one that it was made from.

import { h } from "../dom.js";
import { count, shortDigest } from "../format.js";
import { GROUPS } from "./fields.js";
import { isObject } from "./json-text.js";

const LONGEST = 70;
const BY_KEY = [...GROUPS, "options", "tolerance"];

/** Each setting by its path, as text. */
function settingsOf({ labels, quantize, ...rest }) {
  const scheme = { true: "int8" }[quantize] ?? quantize;
  const job = { ...rest, quantize: isObject(quantize) ? quantize : { scheme } };
  return new Map(Object.entries(job).flatMap(([name, value]) =>
    BY_KEY.includes(name) && isObject(value)
      ? Object.entries(value).map(([key, inner]) => [`${name}.${key}`, inner])
      : [[name, value]]));
}

/** In a few words, where the value is a file or a data set. */
export function summary(name, value) {
  if (name === "quantize.calibration" && Array.isArray(value)) return count(value.length, "sample");
  if (name === "samples.inputs" && Number.isInteger(value?.[0]?.shape?.[0])) return count(value[0].shape[0], "sample");
  if (typeof value?.blob === "string") return `the file ${shortDigest(value.blob)}`;
  const text = typeof value === "string" ? value : JSON.stringify(value);
  return text.length > LONGEST ? `${text.slice(0, LONGEST)}…` : text;
}

export function differences(before, after) {
  const [old, now] = [settingsOf(before), settingsOf(after)];
  const shown = (name, value) => (value ?? null) === null ? h("span.quiet", "not set") : h("code", summary(name, value));
  const text = (value) => JSON.stringify(value ?? null);
  const changed = [...new Set([...old.keys(), ...now.keys()])].filter((name) => text(old.get(name)) !== text(now.get(name)));
  return changed.length
    ? h("ul.differences", changed.map((name) =>
      h("li", h("strong", name), ": ", shown(name, old.get(name)), " → ", shown(name, now.get(name)))))
    : h("p.quiet", "Nothing is changed.");
}
