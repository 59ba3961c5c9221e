// What a result measures, by the names that the service gives.

import { bytes, number, percent, whole } from "./format.js";

export const milliseconds = (ms) => `${number(ms)} ms`;

export const COSTS = {
  latency_ms: ["Latency", milliseconds],
  npu_ms: ["On the NPU", milliseconds],
  cpu_ms: ["On the CPU", milliseconds],
  cycles: ["Cycles", whole],
  npu_cycles: ["NPU cycles", whole],
  vela_cycles: ["Vela's cycles", whole],
  cpu_instructions: ["CPU instructions in all", whole],
  inference_instructions: ["CPU instructions of the inference", whole],
  sram_bytes: ["SRAM", bytes],
  dram_bytes: ["DRAM", bytes],
  flash_bytes: ["Flash", bytes],
  scratch_bytes: ["Scratch", bytes],
};
const MOVING = {
  ...COSTS,
  max_abs_error: ["Largest error", number],
  frobenius: ["Quantization error", number],
  failed_samples: ["Failed samples", whole],
  max_error_steps: ["LSBs off", number],
  accuracy: ["Accuracy", percent],
  agreement: ["Agreement", percent],
};

export function describeMove({ figure, op, before, after }) {
  const [title, write] = op ? [`${op} on the CPU`, whole] : MOVING[figure] ?? [figure, number];
  const share = figure in COSTS && before > 0 && 100 * (after / before - 1);
  const more = share ? ` (${share > 0 ? "+" : "−"}${number(Math.abs(share))}%)` : "";
  return `${title} ${write(before)} → ${write(after)}${more}`;
}
