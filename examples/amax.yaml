# The contract of the CPU kernel amax.out: 98 calls.
# The cases are those of ExecuTorch's kernel tests (BSD-3-Clause, Meta Platforms).
name: amax
defaults:
  op: amax.out
  target: portable
  tolerance: {atol: 0, rtol: 0}
  matrix: {dtype: [uint8, int8, int16, int32, int64, float32, float64]}
jobs:
  - name: amax/last/keepdim
    inputs:
      - &x {data: [[[0, 1, 2, 4], [4, 2, 1, 0], [1, 5, 4, 2]], [[4, 2, 1, 0], [5, 1, 2, 4], [7, 5, 4, 2]]]}
      - [2]
      - true
    out: {shape: [2, 3, 1], fill: 0}
    expect: {outputs: [{shape: [2, 3, 1], data: [4, 4, 5, 4, 5, 7]}]}
  - name: amax/last
    inputs: [*x, [2], false]
    out: {shape: [2, 3], fill: 0}
    expect: {outputs: [{data: [[4, 4, 5], [4, 5, 7]]}]}
  - name: amax/two_dims/keepdim
    inputs: [*x, [0, 1], true]
    out: {shape: [1, 1, 4], fill: 0}
    expect: {outputs: [{data: [[[7, 5, 4, 4]]]}]}
  - name: amax/two_dims
    inputs: [*x, [0, 1], false]
    out: {shape: [4], fill: 0}
    expect: {outputs: [{data: [7, 5, 4, 4]}]}
  - name: amax/negative_dim
    inputs: [*x, [-2], true]
    out: {shape: [2, 1, 4], fill: 0}
    expect: {outputs: [{data: [[[4, 5, 4, 4]], [[7, 5, 4, 4]]]}]}

  # C++ can tell a null list of dims from an empty one. A program cannot: both arrive empty.
  - name: amax/no_dims/keepdim
    inputs: [&y {data: [[[8, 7, 5, 4], [4, 3, 7, 9]], [[4, 2, 6, 8], [8, 7, 3, 4]]]}]
    kwargs: {keepdim: true}
    out: {shape: [1, 1, 1], fill: 0}
    expect: {outputs: [{data: [[[9]]]}]}
  - name: amax/empty_dims/keepdim
    inputs: [*y, [], true]
    out: {shape: [1, 1, 1], fill: 0}
    expect: {outputs: [{data: [[[9]]]}]}
  - name: amax/no_dims
    inputs: [*y]
    out: {shape: [], fill: 0}
    expect: {outputs: [{data: 9}]}
  - name: amax/empty_dims
    inputs: [*y, [], false]
    out: {shape: [], fill: 0}
    expect: {outputs: [{data: 9}]}

  - name: amax/last/keepdim
    matrix: {dtype: [bool]}
    inputs:
      - data: [[[1, 0, 1, 0], [0, 0, 0, 0], [0, 1, 1, 0]], [[0, 0, 1, 0], [0, 0, 0, 1], [1, 1, 1, 1]]]
      - [-1]
      - true
    out: {shape: [2, 3, 1], fill: 0}
    expect: {outputs: [{shape: [2, 3, 1], data: [1, 0, 1, 1, 1, 1]}]}
  - name: amax/inf_and_nan
    matrix: {dtype: [float32]}
    inputs:
      - data:
          - [[0, 1, 2, inf], [inf, -inf, 1, 0], [nan, inf, -inf, 2]]
          - [[nan, nan, 1, 0], [0, inf, nan, 4], [1, nan, 3.14, 2]]
      - [-1]
      - true
    out: {shape: [2, 3, 1], fill: 0}
    expect: {outputs: [{shape: [2, 3, 1], data: [inf, inf, nan, nan, nan, nan]}]}

  # These are refused before any element is read, so the values do not matter.
  - &refused
    name: amax/refuses_dim_out_of_range
    matrix: {dtype: [uint8, int8, int16, int32, int64, float32, float64, bool]}
    inputs: [&z {shape: [2, 3, 4], fill: 1}, [3], true]
    out: {shape: [2, 3, 1], fill: 0}
    expect: {refusal: true}
  - {<<: *refused, name: amax/refuses_repeated_dim, inputs: [*z, [2, 2], true]}
  - <<: *refused
    name: amax/refuses_out_without_the_kept_dim
    inputs: [*z, [1], true]
    out: {shape: [2, 4], fill: 0}
  - <<: *refused
    name: amax/refuses_out_with_the_dropped_dim
    inputs: [*z, [1], false]
    out: {shape: [2, 1, 4], fill: 0}
  - <<: *refused
    name: amax/refuses_other_dtype
    matrix: {dtype: [int32]}
    inputs: [*z, [2], true]
    out: {shape: [2, 3, 1], fill: 0, dtype: float32}
