# The contract of the CPU kernels fill.Scalar_out and fill.Tensor_out: 85 calls.
# The cases are those of ExecuTorch's kernel tests (BSD-3-Clause, Meta Platforms).
name: fill
defaults:
  target: portable
  tolerance: {atol: 0, rtol: 0}
jobs:
  - name: fill/scalar
    op: fill.Scalar_out
    matrix:
      dtype: [uint8, int8, int16, int32, int64, float32, float64]
      shape: &shapes [[], [1], [1, 1, 1], [2, 0, 4], [2, 3, 4]]
    inputs: [{fill: 0}, 1]
    out: {fill: 0}
    expect: {outputs: [{fill: 1}]}
  # The out tensor starts as true, or a kernel that wrote nothing would pass.
  - name: fill/scalar
    op: fill.Scalar_out
    matrix: {dtype: [bool], shape: *shapes}
    inputs: [{fill: 0}, false]
    out: {fill: 1}
    expect: {outputs: [{fill: 0}]}
  - name: fill/tensor
    op: fill.Tensor_out
    matrix: {dtype: [uint8, int8, int16, int32, int64, float32, float64, bool], shape: *shapes}
    inputs: [{fill: 0}, {shape: [], fill: 1}]
    out: {fill: 0}
    expect: {outputs: [{fill: 1}]}

  - name: fill/refuses_value_with_dimensions
    op: fill.Tensor_out
    matrix: {dtype: [int32], shape: [[1], [2], [3, 3]]}
    inputs: [{shape: [1], fill: 0}, {fill: 0}]
    out: {shape: [1], fill: 0}
    expect: {refusal: true}
  - name: fill/refuses_other_shape
    op: fill.Scalar_out
    inputs: [{shape: [1], fill: 0, dtype: int32}, 0]
    out: {shape: [2, 2], fill: 0, dtype: int32}
    expect: {refusal: true}
  - name: fill/refuses_other_dtype
    op: fill.Scalar_out
    inputs: [{shape: [2, 2], fill: 0, dtype: uint8}, 0.0]
    out: {shape: [2, 2], fill: 1, dtype: float32}
    expect: {refusal: true}
