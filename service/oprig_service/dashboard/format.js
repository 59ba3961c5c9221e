// Numbers and times, as people read them.

const SPANS = [["day", 86_400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");

export const whole = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${whole(value)} ${noun}${value === 1 ? "" : "s"}`;
export const underWay = ({ stage, samples_done: done, samples }) =>
  samples ? `${whole(done)} of ${count(samples, "sample")} have run.` : `It is in the stage ${stage.replace("_", " ")}.`;
export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase());

/** Infinities, NaN and very large integers arrive as text, and stay so. */
export function number(value, digits = 3) {
  if (typeof value !== "number") return String(value ?? "–");
  if (Number.isSafeInteger(value)) return String(value);
  const [rounded, size] = [Number(value.toPrecision(digits)), Math.abs(value)];
  return size < 1e-4 || size >= 1e7 ? rounded.toExponential() : String(rounded);
}

/** A toolchain's name, unless it is the one that needs none. */
export const named = (toolchain) => (toolchain === "default" ? null : toolchain);

export const shortDigest = (digest) => digest.slice(0, 8);

export const percent = (share) => `${(100 * share).toFixed(2)}%`;

/** Two numbers with as many digits as it takes to tell them apart. */
export function apart(one, other, digits = 3) {
  const both = [number(one, digits), number(other, digits)];
  return both[0] === both[1] && one !== other && digits < 17 ? apart(one, other, digits + 1) : both;
}

/** For a tooltip, which cannot show code. */
export const plain = (text) => text.replace(/`([^`]+)`/g, "$1");

export function error({ max_abs_error: most, max_error_steps: steps }) {
  return number(most) + (steps ? ` (${number(steps)} LSB)` : "");
}

export function bytes(value) {
  if (value < 1024) return `${value} B`;
  return value < 2 ** 20 ? `${number(value / 1024, 4)} KiB` : `${number(value / 2 ** 20, 4)} MiB`;
}

export function seconds(value) {
  if (value < 1) return `${Math.round(1000 * value)} ms`;
  if (value < 60) return `${number(value, 2)} s`;
  const minutes = Math.floor(value / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(value % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const between = (start, end) => seconds((new Date(end) - new Date(start)) / 1000);

export function ago(moment) {
  const past = (Date.now() - new Date(moment)) / 1000;
  const span = SPANS.find(([, length]) => past >= length);
  return span ? relative.format(-Math.floor(past / span[1]), span[0]) : "just now";
}

const METRICS = { accuracy: "Accuracy", top5: "Top-5 accuracy", auc: "AUC", iou: "IoU", r2: "R²" };
export const metricTitle = (metric) => METRICS[metric] ?? metric;
export const metricFigure = (metric, value) => (["auc", "r2"].includes(metric) ? value.toFixed(4) : percent(value));
