// The smaller cards of a job's page.

import { send } from "../api.js";
import { h } from "../dom.js";
import { COSTS } from "../figures.js";
import { between, count, seconds } from "../format.js";
import { ESTIMATES } from "../verdicts.js";
import { card, code, facts, prose, row, table, time } from "../widgets.js";

const LOG_BYTES = 64 * 1024;

function within(ops) {
  const layers = new Set(ops.filter(({ layer }) => layer).map(({ layer }) => `\`${layer}\``));
  return layers.size ? ` (in ${[...layers].join(", ")})` : "";
}

export function hostOps({ target, result: { delegation, program } }) {
  if (!delegation || target === "portable") return null;
  const alike = Map.groupBy(delegation.host_ops, ({ op, reason }) => `${op} ${reason}`);
  const rows = [...alike].map(([key, ops]) =>
    row(key, [h("code", ops[0].op), ops.length > 1 && ` × ${ops.length}`], prose(ops[0].reason + within(ops))));
  const delegates = `The program has ${count(delegation.count, "delegate")}.`;
  return card("Left on the CPU",
    h("p", rows.length ? delegates : `Nothing, apart from any quantizing. ${delegates}`),
    rows.length > 0 && table(["Op", "Why"], rows),
    program?.kernels.length > 0 &&
      [h("h3", "The kernels that the firmware must link"), code(program.kernels.join(","), "short")]);
}

export function figures({ performance }) {
  const known = Object.entries(COSTS).filter(([name]) => performance?.[name]).map(([name, [title, write]]) => {
    if (typeof performance[name] === "number") return [title, write(performance[name])];
    const { value, source } = performance[name];
    return [title, [write(value), " ", h("span.tag", { class: source }, source)]];
  });
  const estimated = ["cycles", "npu_cycles"].some((n) => performance?.[n]?.source === "estimated");
  return known.length > 0 &&
    card("Cycles and memory", facts(known), estimated && h("p.footnote", ESTIMATES));
}

export function attempts({ attempts: all, result }) {
  const line = (attempt) => row(attempt.number,
    attempt.number,
    attempt.worker,
    time(attempt.started_at),
    attempt.finished_at && between(attempt.started_at, attempt.finished_at),
    [attempt.outcome ?? "running", attempt.message && h("small", prose(attempt.message))]);
  const stages = Object.entries(result?.timings ?? {}).map(
    ([stage, taken]) => `${stage.replace("_", " ")} ${seconds(taken)}`);
  return all.length > 0 && card("Attempts",
    table(["No.", "Worker", "Started", "Took", "Outcome"], all.map(line)),
    stages.length > 0 && h("p.footnote", stages.join(" · ")));
}

export function log(visit, { artifacts: { "log.txt": digest } }) {
  if (!digest) return null;
  const { value, error } = visit.extra("log", () => tail(digest));
  return card("Log",
    value?.cut && h("p.quiet", "This is its end. The whole of it is among the artifacts."),
    value?.text
      ? h("pre.log", { tabindex: 0 }, value.text)
      : h("p.quiet", error?.message ?? (value ? "The toolchain printed nothing." : "Loading…")));
}

async function tail(digest) {
  const size = (await send(`blobs/${digest}`, { method: "HEAD" })).headers.get("Content-Length");
  const cut = size > LOG_BYTES;
  const headers = cut ? { Range: `bytes=${size - LOG_BYTES}-` } : {};
  return { cut, text: await (await send(`blobs/${digest}`, { headers })).text() };
}

export function files(visit, { artifacts }) {
  // A plain link would not carry the token.
  const save = (name) => visit.action(async () => {
    const href = URL.createObjectURL(await (await send(`blobs/${artifacts[name]}`)).blob());
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  const names = Object.keys(artifacts).sort();
  return names.length > 0 && card("Artifacts",
    h("div.files", names.map((name) => h("button.button", { onclick: save(name) }, name))));
}

export const toolchain = ({ toolchain: name, versions }) =>
  Object.keys(versions).length > 0 && card("Toolchain", facts([name && ["Name", name], ...Object.entries(versions)]));

export const recipe = ({ recipe: all }) =>
  all && card("How it was compiled", h("div.recipe", facts(settingsIn(all))));

/** Each setting that has a value, by its path, such as `vela.memory_mode`. */
function settingsIn(group, path = "") {
  return Object.entries(group).flatMap(([name, value]) => {
    if (value === null || value.length === 0) return [];
    if (Array.isArray(value)) return [[path + name, value.map((word) => h("div", word))]];
    if (typeof value === "object") return settingsIn(value, `${path}${name}.`);
    return [[path + name, String(value)]];
  });
}
