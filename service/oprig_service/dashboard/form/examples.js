// What the form offers to start from. Each value is the text of a field.

export const EXAMPLES = {
  "One op": {
    op: "cosh",
    inputs: '[{"shape": [10, 10], "uniform": [-0.5, 0.5]}]',
    target: "ethos-u55",
  },
  "A convolution": {
    op: "conv2d",
    inputs: `[
  {"shape": [1, 3, 16, 16], "normal": [0, 1]},
  {"shape": [8, 3, 3, 3], "normal": [0, 0.2], "constant": true}
]`,
    target: "ethos-u85",
    more: '{"kwargs": {"padding": [1, 1]}}',
  },
  "A real miscompile": {
    graph: `[
  {"name": "positive", "op": "relu", "args": ["$0"]},
  {"op": "neg", "args": ["$positive"]}
]`,
    inputs: '[{"shape": [8, 32], "normal": [0, 1]}]',
    target: "ethos-u55",
  },
  "Left on the CPU": {
    op: "where.self",
    inputs: `[
  {"shape": [2, 8], "bernoulli": 0.5},
  {"shape": [2, 8], "normal": [0, 1]},
  {"shape": [2, 8], "normal": [0, 1]}
]`,
    target: "ethos-u55",
  },
};
