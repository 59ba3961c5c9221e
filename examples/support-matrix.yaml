# One typical call of each of these ATen ops, to fill the dashboard's support matrix:
#     oprig run examples/support-matrix.yaml --server http://127.0.0.1:8000
# It is a survey: an op that is wrong or does not compile fails here, so the exit status is 1.
name: support-matrix
defaults:
  target: [TOSA-1.0+FP, TOSA-1.0+INT, ethos-u55, ethos-u85]
  # An op that stays on the CPU is an answer, not a failure.
  expect: {delegates: any}
  priority: low
jobs:
  # Functions of one tensor
  - {name: abs, op: abs, inputs: [&x {shape: [4, 16], normal: [0, 1]}]}
  - {name: neg, op: neg, inputs: [*x]}
  - {name: sign, op: sign, inputs: [*x]}
  - {name: exp, op: exp, inputs: [*x]}
  - {name: expm1, op: expm1, inputs: [*x]}
  - {name: erf, op: erf, inputs: [*x]}
  - {name: sin, op: sin, inputs: [*x]}
  - {name: cos, op: cos, inputs: [*x]}
  - {name: atan, op: atan, inputs: [*x]}
  - {name: sinh, op: sinh, inputs: [*x]}
  - {name: cosh, op: cosh, inputs: [*x]}
  - {name: asinh, op: asinh, inputs: [*x]}
  - {name: square, op: square, inputs: [*x]}
  - {name: tan, op: tan, inputs: [&unit {shape: [4, 16], uniform: [-0.9, 0.9]}]}
  - {name: asin, op: asin, inputs: [*unit]}
  - {name: acos, op: acos, inputs: [*unit]}
  - {name: atanh, op: atanh, inputs: [*unit]}
  - {name: log, op: log, inputs: [&positive {shape: [4, 16], uniform: [1.1, 4]}]}
  - {name: log10, op: log10, inputs: [*positive]}
  - {name: log2, op: log2, inputs: [*positive]}
  - {name: log1p, op: log1p, inputs: [*positive]}
  - {name: sqrt, op: sqrt, inputs: [*positive]}
  - {name: rsqrt, op: rsqrt, inputs: [*positive]}
  - {name: reciprocal, op: reciprocal, inputs: [*positive]}
  - {name: acosh, op: acosh, inputs: [*positive]}
  - {name: ceil, op: ceil, inputs: [&wide {shape: [4, 16], uniform: [-8, 8]}]}
  - {name: floor, op: floor, inputs: [*wide]}
  - {name: round, op: round, inputs: [*wide]}
  - {name: trunc, op: trunc, inputs: [*wide]}

  # Activations
  - {name: relu, op: relu, inputs: [*x]}
  - {name: sigmoid, op: sigmoid, inputs: [*x]}
  - {name: tanh, op: tanh, inputs: [*x]}
  - {name: gelu, op: gelu, inputs: [*x]}
  - {name: silu, op: silu, inputs: [*x]}
  - {name: elu, op: elu, inputs: [*x]}
  - {name: selu, op: selu, inputs: [*x]}
  - {name: celu, op: celu, inputs: [*x]}
  - {name: leaky_relu, op: leaky_relu, inputs: [*x]}
  - {name: mish, op: mish, inputs: [*x]}
  - {name: softplus, op: softplus, inputs: [*x]}
  - {name: glu, op: glu, inputs: [*x]}
  - {name: relu6, op: relu6, inputs: [*wide]}
  - {name: hardsigmoid, op: hardsigmoid, inputs: [*wide]}
  - {name: hardswish, op: hardswish, inputs: [*wide]}
  - {name: hardtanh, op: hardtanh, inputs: [*x, -1.0, 1.0]}
  - {name: clamp, op: clamp, inputs: [*x, -0.5, 0.5]}
  - name: prelu
    op: prelu
    inputs: [&image {shape: [1, 4, 8, 8], normal: [0, 1]}, &gain {shape: [4], uniform: [0.5, 1.5], constant: true}]
  - {name: softmax, op: softmax.int, inputs: [*x, -1]}
  - {name: log_softmax, op: log_softmax.int, inputs: [*x, -1]}

  # Arithmetic
  - {name: add, op: add.Tensor, inputs: [*x, *x]}
  - {name: sub, op: sub.Tensor, inputs: [*x, *x]}
  - {name: mul, op: mul.Tensor, inputs: [*x, *x]}
  - {name: maximum, op: maximum, inputs: [*x, *x]}
  - {name: minimum, op: minimum, inputs: [*x, *x]}
  - {name: div, op: div.Tensor, inputs: [*wide, *positive]}
  - {name: remainder, op: remainder.Tensor, inputs: [*wide, *positive]}
  - {name: fmod, op: fmod.Tensor, inputs: [*wide, *positive]}
  - {name: floor_divide, op: floor_divide, inputs: [*wide, *positive]}
  - {name: atan2, op: atan2, inputs: [*wide, *positive]}
  - {name: rsub, op: rsub.Scalar, inputs: [*x, 1.0]}
  - {name: pow, op: pow.Tensor_Scalar, inputs: [*positive, 2.0]}

  # Comparisons, logic and bits
  - {name: eq, op: eq.Tensor, inputs: [&whole {shape: [4, 16], randint: [0, 5]}, *whole]}
  - {name: ne, op: ne.Tensor, inputs: [*whole, *whole]}
  - {name: ge, op: ge.Tensor, inputs: [*whole, *whole]}
  - {name: gt, op: gt.Tensor, inputs: [*whole, *whole]}
  - {name: le, op: le.Tensor, inputs: [*whole, *whole]}
  - {name: lt, op: lt.Tensor, inputs: [*whole, *whole]}
  - {name: logical_not, op: logical_not, inputs: [&mask {shape: [4, 16], bernoulli: 0.5}]}
  - {name: logical_and, op: logical_and, inputs: [*mask, *mask]}
  - {name: logical_or, op: logical_or, inputs: [*mask, *mask]}
  - {name: logical_xor, op: logical_xor, inputs: [*mask, *mask]}
  - {name: bitwise_not, op: bitwise_not, inputs: [*whole]}
  - {name: bitwise_and, op: bitwise_and.Tensor, inputs: [*whole, *whole]}
  - {name: bitwise_or, op: bitwise_or.Tensor, inputs: [*whole, *whole]}
  - {name: bitwise_xor, op: bitwise_xor.Tensor, inputs: [*whole, *whole]}
  - {name: bitwise_left_shift, op: bitwise_left_shift.Tensor, inputs: [*whole, *whole]}
  - {name: bitwise_right_shift, op: bitwise_right_shift.Tensor, inputs: [*whole, *whole]}
  - {name: where, op: where.self, inputs: [*mask, *x, *x]}
  - {name: masked_fill, op: masked_fill.Scalar, inputs: [*x, *mask, 0.5]}

  # Reductions
  - {name: sum, op: sum.dim_IntList, inputs: [*x, [1]]}
  - {name: mean, op: mean.dim, inputs: [*x, [1]]}
  - {name: amax, op: amax, inputs: [*x, [1]]}
  - {name: amin, op: amin, inputs: [*x, [1]]}
  - {name: var, op: var.dim, inputs: [*x, [1]]}
  - {name: argmax, op: argmax, inputs: [*x, 1]}
  - {name: argmin, op: argmin, inputs: [*x, 1]}
  - {name: max, op: max.dim, inputs: [*x, 1]}
  - {name: cumsum, op: cumsum, inputs: [*x, 1]}
  - {name: any, op: any.dim, inputs: [{shape: [16, 2], bernoulli: 0.3}, 1]}
  - {name: all, op: all.dim, inputs: [{shape: [16, 2], bernoulli: 0.7}, 1]}
  - {name: linalg_vector_norm, op: linalg_vector_norm, inputs: [*x, 2, [1]]}

  # Products and convolutions
  - name: linear
    op: linear
    inputs: [*x, {shape: [4, 16], normal: [0, 0.2], constant: true}, &bias {shape: [4], normal: [0, 0.2], constant: true}]
  - {name: mm, op: mm, inputs: [*x, {shape: [16, 4], normal: [0, 1]}]}
  - name: bmm
    op: bmm
    inputs: [&line {shape: [1, 4, 16], normal: [0, 1]}, {shape: [1, 16, 4], normal: [0, 1]}]
  - {name: matmul, op: matmul, inputs: [*image, {shape: [1, 4, 8, 4], normal: [0, 1]}]}
  - name: addmm
    op: addmm
    inputs: [*bias, *x, {shape: [16, 4], normal: [0, 0.2], constant: true}]
  - name: conv1d
    op: conv1d
    inputs: [*line, {shape: [4, 4, 3], normal: [0, 0.2], constant: true}, *bias]
  - name: conv2d
    op: conv2d
    inputs: [*image, &kernel {shape: [4, 4, 3, 3], normal: [0, 0.2], constant: true}, *bias]
  - {name: conv_transpose2d, op: conv_transpose2d.input, inputs: [*image, *kernel, *bias, [2, 2]]}

  # Pooling, resizing and norms
  - {name: avg_pool2d, op: avg_pool2d, inputs: [*image, [2, 2]]}
  - {name: max_pool2d, op: max_pool2d, inputs: [*image, [2, 2]]}
  - {name: adaptive_avg_pool2d, op: adaptive_avg_pool2d, inputs: [*image, [2, 2]]}
  - {name: max_pool1d, op: max_pool1d, inputs: [*line, [2]]}
  - {name: upsample_nearest2d, op: upsample_nearest2d.vec, inputs: [*image, [16, 16], null]}
  - name: upsample_bilinear2d
    op: upsample_bilinear2d.vec
    inputs: [*image, [16, 16], false, null]
  - {name: layer_norm, op: layer_norm, inputs: [*x, [16]]}
  - {name: group_norm, op: group_norm, inputs: [*image, 2, *gain, *bias]}
  - name: batch_norm
    op: batch_norm
    inputs: [*image, *gain, *bias, *bias, *gain, false, 0.1, 0.00001, false]

  # Shapes and indexing
  - {name: view, op: view, inputs: [*x, [8, 8]]}
  - {name: reshape, op: reshape, inputs: [*image, [16, 16]]}
  - {name: flatten, op: flatten.using_ints, inputs: [*image, 1]}
  - {name: squeeze, op: squeeze.dim, inputs: [*line, 0]}
  - {name: unsqueeze, op: unsqueeze, inputs: [*x, 0]}
  - {name: permute, op: permute, inputs: [*image, [0, 2, 3, 1]]}
  - {name: transpose, op: transpose.int, inputs: [*x, 0, 1]}
  - {name: expand, op: expand, inputs: [*line, [2, 4, 16]]}
  - {name: repeat, op: repeat, inputs: [*x, [2, 1]]}
  - {name: cat, op: cat, inputs: [[*x, *x], 1]}
  - {name: stack, op: stack, inputs: [[*x, *x]]}
  - {name: split, op: split.Tensor, inputs: [*x, 8, 1]}
  - {name: chunk, op: chunk, inputs: [*x, 2, 1]}
  - {name: unbind, op: unbind.int, inputs: [*x]}
  - {name: slice, op: slice.Tensor, inputs: [*x, 1, 2, 10]}
  - {name: select, op: select.int, inputs: [*x, 0, 1]}
  - {name: flip, op: flip, inputs: [*x, [1]]}
  - {name: roll, op: roll, inputs: [*x, [3], [1]]}
  - {name: tril, op: tril, inputs: [*x]}
  - {name: constant_pad_nd, op: constant_pad_nd, inputs: [*image, [1, 1, 1, 1]]}
  - {name: reflection_pad2d, op: reflection_pad2d, inputs: [*image, [1, 1, 1, 1]]}
  - {name: pixel_shuffle, op: pixel_shuffle, inputs: [*image, 2]}
  - {name: pixel_unshuffle, op: pixel_unshuffle, inputs: [*image, 2]}
  - {name: index_select, op: index_select, inputs: [*x, 0, {data: [2, 0, 3], dtype: int32}]}
  - {name: gather, op: gather, inputs: [*x, 1, {shape: [4, 8], randint: [0, 16], dtype: int64}]}
  - name: embedding
    op: embedding
    inputs: [{shape: [5, 8], normal: [0, 0.2], constant: true}, *whole]
