# cosh and masked_fill as VGF, in float and in int8. These need the extra [vgf] and a Vulkan driver.
# The cases are those of ExecuTorch's Arm op tests (BSD-3-Clause, Arm Limited).
name: vgf
defaults:
  op: cosh
  target: vgf
  quantize: [false, true]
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

  - name: masked_fill/half
    op: masked_fill.Scalar
    inputs: [{shape: [1, 3, 4, 5], uniform: [0, 1]}, {shape: [1, 3, 4, 5], bernoulli: 0.5}, -1.0]
  - name: masked_fill/quarter
    op: masked_fill.Scalar
    inputs: [{shape: [1, 10, 10, 10], uniform: [0, 1]}, {shape: [1, 10, 10, 10], bernoulli: 0.25}, 3.14]
  - name: masked_fill/zero_fill
    op: masked_fill.Scalar
    inputs: [{shape: [1, 3, 4, 5], uniform: [0, 1]}, {shape: [1, 3, 4, 5], bernoulli: 0.2}, 0.0]
  - name: masked_fill/full_mask
    op: masked_fill.Scalar
    inputs: [{shape: [1, 3, 4, 5], uniform: [0, 1]}, {shape: [1, 3, 4, 5], bernoulli: 1}, 7.0]
  - name: masked_fill/no_mask
    op: masked_fill.Scalar
    inputs: [{shape: [1, 3, 4, 5], uniform: [0, 1]}, {shape: [1, 3, 4, 5], bernoulli: 0}, -3.0]
  - name: masked_fill/one_element
    op: masked_fill.Scalar
    inputs: [{shape: [1, 1, 1, 1], uniform: [0, 1]}, {shape: [1, 1, 1, 1], bernoulli: 1}, 42.0]
  - name: masked_fill/large
    op: masked_fill.Scalar
    inputs: [{shape: [1, 8, 8, 8], uniform: [0, 1]}, {shape: [1, 8, 8, 8], bernoulli: 0.5}, -127.0]
  - name: masked_fill/inf
    op: masked_fill.Scalar
    inputs: [{shape: [1, 3, 7, 5], uniform: [0, 1]}, {shape: [1, 3, 7, 5], bernoulli: 0.5}, inf]
