// What the form's lists offer. Each choice is a value and its words.

export const schemeChoices = (hasSettings) => [
  ["", hasSettings ? "int8 (default)" : "If the target needs it"],
  ['"int8"', "int8"],
  ['"16a8w"', "16a8w"],
  ["false", "No"],
];

/** In any of a target's spellings. */
function targetOf({ targets, boards }, fields) {
  const given = fields.target || boards.find(({ name }) => name === fields.board)?.target || "";
  const text = given.trim().toLowerCase();
  return targets.find(({ name, aliases }) =>
    [name, ...aliases].some((one) => text === one || text.startsWith(`${one}-`)));
}

export function targetChoices({ targets }, { program, board }) {
  const sizes = targets.flatMap(({ name, macs }) => [name, ...macs.map((n) => `${name}-${n}`)]);
  const implied = board ? "The board's" : program ? "The file's own" : "Choose one";
  return [["", implied], ...sizes.map((name) => [name, name])];
}

export const boardChoices = ({ boards }, none, taken) =>
  [["", none], ...boards.filter(({ name }) => !taken.includes(name)).map(({ name, target }) => [name, `${name} (${target})`])];

export const toolchainChoices = ({ toolchains }) =>
  toolchains.map((name) => [name === "default" ? "" : name, name]);

export function runnerChoices(offered, fields) {
  const target = targetOf(offered, fields);
  // A file has no TOSA graph from before Vela, and the Corstone firmware runs only ExecuTorch.
  const takesFile = ({ name, executes }) =>
    (executes !== "tosa" || target.name === "tosa") &&
    !(["fvp", "qemu"].includes(name) && fields.program.includes("tflite"));
  const runners = (target?.runners ?? [])
    .filter((runner) => !fields.program || takesFile(runner))
    .map(({ name, available }) => [name, available ? name : `${name} (no worker has it)`]);
  return [["", "The most faithful"], ...runners];
}

/** What follows from a change to one field, so that the fields do not contradict each other. */
export function following(offered, fields, changed) {
  const target = changed === "board" && fields.board ? "" : fields.target;
  if (!["board", "target"].includes(changed)) return {};
  const fits = runnerChoices(offered, { ...fields, target, runner: "" }).some(([name]) => name === fields.runner);
  return { target, runner: fits ? fields.runner : "" };
}
