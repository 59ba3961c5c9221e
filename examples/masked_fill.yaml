# masked_fill in float on TOSA, and in int8 on TOSA, U85 and U55, where it stays on the CPU.
# The cases are those of ExecuTorch's Arm op tests (BSD-3-Clause, Arm Limited).
name: masked_fill
defaults:
  op: masked_fill.Scalar
  target: [TOSA-1.0+FP, TOSA-1.0+INT, ethos-u85]
jobs:
  - name: masked_fill/half
    inputs: &half [{shape: [1, 3, 4, 5], uniform: [0, 1]}, {shape: [1, 3, 4, 5], bernoulli: 0.5}, -1.0]
  - name: masked_fill/quarter
    inputs: &quarter [{shape: [1, 10, 10, 10], uniform: [0, 1]}, {shape: [1, 10, 10, 10], bernoulli: 0.25}, 3.14]
  - name: masked_fill/zero_fill
    inputs: &zero_fill [{shape: [1, 3, 4, 5], uniform: [0, 1]}, {shape: [1, 3, 4, 5], bernoulli: 0.2}, 0.0]
  - name: masked_fill/full_mask
    inputs: &full_mask [{shape: [1, 3, 4, 5], uniform: [0, 1]}, {shape: [1, 3, 4, 5], bernoulli: 1}, 7.0]
  - name: masked_fill/no_mask
    inputs: &no_mask [{shape: [1, 3, 4, 5], uniform: [0, 1]}, {shape: [1, 3, 4, 5], bernoulli: 0}, -3.0]
  - name: masked_fill/one_element
    inputs: &one_element [{shape: [1, 1, 1, 1], uniform: [0, 1]}, {shape: [1, 1, 1, 1], bernoulli: 1}, 42.0]
  - name: masked_fill/large
    inputs: &large [{shape: [1, 8, 8, 8], uniform: [0, 1]}, {shape: [1, 8, 8, 8], bernoulli: 0.5}, -127.0]
  # Upstream declares this one an xfail when quantized. On this toolchain it passes, there and here.
  - name: masked_fill/inf
    inputs: &inf [{shape: [1, 3, 7, 5], uniform: [0, 1]}, {shape: [1, 3, 7, 5], bernoulli: 0.5}, inf]

  # The U55 has no boolean tensors, so the `where` that masked_fill becomes is not delegated.
  - &on_cpu
    name: masked_fill/half
    inputs: *half
    target: ethos-u55
    expect: {delegates: 0, host_ops: {masked_fill: 0, where.self: 1}}
  - {<<: *on_cpu, name: masked_fill/quarter, inputs: *quarter}
  - {<<: *on_cpu, name: masked_fill/zero_fill, inputs: *zero_fill}
  - {<<: *on_cpu, name: masked_fill/full_mask, inputs: *full_mask}
  - {<<: *on_cpu, name: masked_fill/no_mask, inputs: *no_mask}
  - {<<: *on_cpu, name: masked_fill/one_element, inputs: *one_element}
  - {<<: *on_cpu, name: masked_fill/large, inputs: *large}
  - {<<: *on_cpu, name: masked_fill/inf, inputs: *inf}
