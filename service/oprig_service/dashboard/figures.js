// What a result measures, by the names that the service gives.

import { bytes, number, percent, whole } from "./format.js";

export const COSTS = {
  cycles: ["Cycles", whole],
  npu_cycles: ["NPU cycles", whole],
  sram_bytes: ["SRAM", bytes],
  dram_bytes: ["DRAM", bytes],
  flash_bytes: ["Flash", bytes],
  scratch_bytes: ["Scratch", bytes],
};
const GROWING = {
  ...COSTS,
  max_abs_error: ["Largest error", number],
  frobenius: ["Quantization error", number],
  failed_samples: ["Failed samples", whole],
  accuracy: ["Accuracy", percent],
};

export function describeGrowth({ figure, op, before, after }) {
  const [title, write] = op ? [`${op} on the CPU`, whole] : GROWING[figure] ?? [figure, number];
  const share = !op && figure !== "accuracy" && before > 0 && Number.isFinite(after / before);
  const more = share ? ` (+${number(100 * (after / before - 1))}%)` : "";
  return `${title} ${write(before)} → ${write(after)}${more}`;
}
