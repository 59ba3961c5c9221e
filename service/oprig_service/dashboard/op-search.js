// Finds an op by any of its spellings: in a model's code, in an exported graph, or as a kernel.

const PREFIX = /^(?:(?:[\w.]*\.)?aten(?:::|[._])|(?:(?:torch|nn|functional|f|tensor|special|linalg)\.)+)/;
// These functions and modules call an op of another name.
const CALLS = { interpolate: "upsample", upsamplingnearest2d: "upsample_nearest2d", upsamplingbilinear2d: "upsample_bilinear2d" };

export const bareOp = (text) =>
  text.trim().toLowerCase().replace(/\s*\(.*/, "").replace(PREFIX, "").replace(/_default$/, ".default");

/** A module's name has no underscores: `MaxPool2d` is `max_pool2d`. */
const squeezed = (name) => name.toLowerCase().replaceAll("_", "");

export function matching(rows, search) {
  const [typed, ...overload] = bareOp(search).split(".");
  const name = squeezed(Object.hasOwn(CALLS, typed) ? CALLS[typed] : typed);
  const having = (test) => rows.filter(({ op }) => test(squeezed(op.split(".")[0])));
  const isWhole = PREFIX.test(search.trim().toLowerCase());
  const named = [
    isWhole ? having((op) => op === name) : [],
    having((op) => op.includes(name)),
    // `BatchNorm2d` calls `batch_norm`.
    having((op) => op.includes(name.replace(/(?<=.)\dd$/, "")) && !/\dd/.test(op)),
  ].find((found) => found.length) ?? [];
  // A kernel is named by its out variant, which no job has tried.
  const exact = named.filter(({ op }) => squeezed(op).startsWith(squeezed([name, ...overload].join("."))));
  return overload.length && exact.length ? exact : named;
}
