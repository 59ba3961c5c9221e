# cosh in float on TOSA, and in int8 on TOSA, U55 and U85.
# The cases are those of ExecuTorch's Arm op tests (BSD-3-Clause, Arm Limited).
name: cosh
defaults:
  op: cosh
  target: [TOSA-1.0+FP, TOSA-1.0+INT, ethos-u55, ethos-u85]
  expect: {aten_ops: [cosh], host_ops: {cosh: 0}}
jobs:
  - {name: cosh/zeros, inputs: [{shape: [10, 10, 10], fill: 0}]}
  - {name: cosh/zeros_4D, inputs: [{shape: [1, 10, 32, 7], fill: 0}]}
  - {name: cosh/zeros_alt_shape, inputs: [{shape: [10, 3, 5], fill: 0}]}
  - {name: cosh/ones, inputs: [{shape: [15, 10, 7], fill: 1}]}
  - {name: cosh/ones_4D, inputs: [{shape: [1, 3, 32, 16], fill: 1}]}
  - {name: cosh/rand, inputs: [{shape: [10, 10], uniform: [-0.5, 0.5]}]}
  - {name: cosh/rand_alt_shape, inputs: [{shape: [10, 3, 5], uniform: [-0.5, 0.5]}]}
  - {name: cosh/rand_4D, inputs: [{shape: [1, 6, 5, 7], uniform: [-0.5, 0.5]}]}
  - {name: cosh/randn_pos, inputs: [{shape: [10], normal: [3, 1]}]}
  - {name: cosh/randn_neg, inputs: [{shape: [10], normal: [-3, 1]}]}
  - {name: cosh/ramp, inputs: [{arange: [-16, 16, 0.2]}]}
  - {name: cosh/large, inputs: [{shape: [1, 1], fill: 100}]}
  - {name: cosh/small, inputs: [{shape: [1, 1], fill: 1e-6}]}
  - {name: cosh/small_rand, inputs: [{shape: [100], uniform: [0, 0.01]}]}
  - {name: cosh/biggest, inputs: [{data: [700, 710, 750]}]}
