# Faults that hunts and sweeps have found in ExecuTorch and Vela. Each is a strict xfail for the versions that
# have it, so a new toolchain that fixes one gives `xpass`. Workers read this file to tell a failing job which
# fault it has met. docs/hunting.md says what the labels mean.
name: known-faults
defaults:
  quantize: true
  expect: {delegates: any}
  # As in a hunt, a poor quantization does not count.
  tolerance: {frobenius: null, cosine: null}
jobs:
  # Wrong results from ExecuTorch, before Vela.
  - name: rsub-after-pooling
    target: tosa
    graph:
      - {name: p, op: max_pool2d, args: [$0, [3, 3], [1, 1], [1, 1]]}
      - {name: y, op: rsub, args: [$p, 0.25]}
    inputs: [{data: [[[[1, 1]], [[2, 2]]]]}]
    labels: {stage: lowering, form: "max_pool2d|avg_pool2d|conv2d; rsub", workaround: floats 1, seen: executorch 1.5.1}
    xfail: {reason: "the layout is not changed back after an op whose first operand is a constant", cause: mismatch, versions: {executorch: ">=1.5,<1.6.0"}}
  - name: transpose-after-minimum
    target: tosa
    graph:
      - {name: m, op: minimum, args: [$1, $0]}
      - {name: y, op: transpose, args: [$m, 1, 3]}
    inputs: [{shape: [1, 1, 2, 2], arange: [-2, 2, 1]}, {data: [0.9], constant: true}]
    labels: {stage: lowering, form: "an extreme|a sum|mul, self is constant; a permutation", seen: executorch 1.5.1}
    xfail: {reason: "a transposition is lost after an op whose first operand is a constant", cause: mismatch, versions: {executorch: ">=1.5,<1.6.0"}}
  - name: flatten-after-unbind
    target: tosa
    graph:
      - {name: u, op: unbind, args: [$0, 1]}
      - {name: y, op: flatten, args: ["$u[0]"]}
    inputs: [{shape: [2, 2, 1, 2], arange: [-4, 4, 1]}]
    labels: {stage: lowering, form: "unbind|select; a view", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the tensor's first elements are taken for the slice", cause: mismatch}
  - name: padded-avg-pool-in-ceil-mode
    target: tosa
    op: avg_pool2d
    inputs: [{shape: [1, 1, 1, 3], uniform: [-1, 1]}, [2, 2], [2, 4], [1, 1], true]
    labels: {stage: lowering, form: "avg_pool2d, ceil_mode=true", says: changes the shape, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "quantizing adds a column to the output", cause: quantization}

  - name: a-write-to-a-buffer
    target: tosa
    op: add_
    inputs: [{data: [1, 2], constant: true, role: buffer}, {data: [0.5, -1]}]
    labels: {stage: lowering, form: "any op, in place, self is constant", says: changes what the model writes, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "quantizing loses a write in place to a buffer", cause: mismatch}
  - name: neg-of-relu
    target: tosa
    graph:
      - {name: r, op: relu, args: [$0]}
      - {name: y, op: neg, args: [$r]}
    inputs: [{data: [-2, -1, 1, 2]}]
    labels: {stage: lowering, form: "a clamp|a slice|a reduced extreme; neg", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the negation keeps its input's scale and zero point", cause: mismatch}
  - name: relu-before-cat
    target: tosa
    graph:
      - {name: c, op: conv2d, args: [$0, $1]}
      - {name: r, op: relu, args: [$c]}
      - {name: y, op: cat, args: [[$0, $r], 3]}
    inputs: [{data: [[[[-2, -1, 1, 2]]]]}, {data: [[[[1]]]], constant: true}]
    labels: {stage: lowering, form: "a convolution; a clamp; a join", seen: executorch 1.5.1 1.6.0}
    xfail: {reason: "a fused ReLU is lost where its result shares a range with negative values", cause: mismatch, versions: {executorch: ">=1.5"}}
  - name: relu-before-upsampling-and-cat
    target: tosa
    graph:
      - {name: c, op: conv2d, args: [$0, $1, null, [2, 2]]}
      - {name: r, op: relu, args: [$c]}
      - {name: u, op: upsample_nearest2d.vec, args: [$r, null, [2.0, 2.0]]}
      - {name: y, op: cat, args: [[$u, $0], 1]}
    inputs: [{data: [[[[-2, -1, 1, 2], [-2, -1, 1, 2]]]]}, {data: [[[[1]]]], constant: true}]
    labels: {stage: lowering, form: "a convolution; a clamp; upsample_nearest2d|max_pool2d; a join", seen: executorch 1.5.1 1.6.0}
    xfail: {reason: "a fused ReLU is lost where its result shares a range with negative values, as in a U-Net's skip connection", cause: mismatch, versions: {executorch: ">=1.5"}}
  - name: index-by-negative-constants
    target: ethos-u85
    op: index.Tensor
    inputs: [{shape: [4, 5, 3], uniform: [-2, 2]}, [{data: [1, 3], dtype: int32, constant: true}, {data: [-1, -2], dtype: int32, constant: true}]]
    labels: {stage: lowering, form: "index, indices<0", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a negative index goes into the flat offset as it is, and is not counted from the end", cause: mismatch}
  - name: copy-broadcasts-then-sum
    target: ethos-u85
    graph:
      - {name: a, op: tanh, args: [$0]}
      - {name: k, op: sum, args: [$a, [0], true]}
      - {name: c, op: copy_, args: [$a, $1]}
      - {name: s, op: sum, args: [$c, [0], true]}
      - {name: y, op: add, args: [$s, $k]}
    inputs: [{shape: [4, 6], uniform: [-2, 2]}, {shape: [1, 6], uniform: [-2, 2]}]
    labels: {stage: lowering, form: "any op; any op; copy, broadcast; any op; -", workaround: floats 3, seen: executorch 1.4.1 1.5.1}
    xfail: {reason: "a copy is replaced by its source, which is not broadcast", cause: mismatch, versions: {executorch: "<1.6.0"}}
  - name: a-write-to-an-input
    target: tosa
    graph:
      - {name: w, op: tanh_, args: [$0]}
      - {name: y, op: mul, args: [$0, $1]}
    inputs: [{data: [3, -2]}, {data: [0.5, -1]}]
    labels: {stage: lowering, form: "any op, writes an input; -", says: changes what the model writes, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "quantizing loses a write in place to an input", cause: mismatch}
  - name: moveaxis-after-relu
    target: tosa
    graph:
      - {name: r, op: relu, args: [$0]}
      - {name: y, op: moveaxis, args: [$r, [2], [0]]}
    inputs: [{shape: [2, 3, 2], uniform: [-2, 2]}]
    labels: {stage: lowering, form: "a clamp; moveaxis|movedim", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "with lists of axes, the integers are moved as they are, though the result has another range", cause: mismatch}
  - name: a-slice-from-before-the-start
    target: tosa
    op: slice
    inputs: [{shape: [3, 2], arange: [-3, 3, 1]}, 0, -5, null, 2]
    labels: {stage: lowering, form: "slice, start<0, step given", says: of the delegate, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "with a step, a start before the first element is not clamped to it", cause: run}
  - name: a-sum-into-integers
    target: tosa
    op: sum
    inputs: [{data: [[-2.5], [3.25]]}, [-1], true]
    kwargs: {dtype: int32}
    labels: {stage: lowering, form: "sum, dtype=int32", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the sum is given in LSBs", cause: mismatch}
  - name: a-float-added-to-integers
    target: tosa
    op: add.Scalar
    inputs: [{data: [2, 3], dtype: int32}, -2.5]
    labels: {stage: lowering, form: "a sum|mul, self is integer, other is float", says: changes what the model computes, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the number is cast to the tensor's type, where PyTorch promotes the tensor", cause: mismatch}
  - name: bools-times-an-integer
    target: tosa
    op: mul.Scalar
    inputs: [{data: [true, false]}, -3]
    labels: {stage: lowering, form: "a sum|mul|a bitwise op, self is bool", says: changes what the model computes, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the number is cast to bool, where PyTorch promotes the tensor", cause: mismatch}
  - name: rsub-with-alpha
    target: tosa
    op: rsub.Scalar
    inputs: [{data: [-2, 1]}, 1.5, 6]
    labels: {stage: lowering, form: "rsub, alpha given", says: changes what the model computes, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the subtraction that replaces it has no alpha", cause: mismatch}
  - name: a-norm-with-the-default-eps
    target: tosa
    op: layer_norm
    inputs: [{data: [[0.009, 0.01]]}, [2]]
    labels: {stage: lowering, form: layer_norm|group_norm, says: changes what the model computes, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "an eps that the call leaves out is taken for 1.2e-7, where PyTorch has 1e-5", cause: mismatch}
  - name: avg-pool-with-a-divisor-in-ceil-mode
    target: tosa
    op: avg_pool2d
    inputs: [{data: [[[[-6], [1], [2]]]]}, [2, 1], [2, 1], [0, 0], true, true, 3]
    labels: {stage: lowering, form: "avg_pool2d, ceil_mode=true, divisor_override given", says: changes what the model computes, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a window that hangs over the edge is scaled as if it were whole", cause: mismatch}
  - name: a-number-and-a-tensor-of-rank-0
    target: tosa
    op: mul
    inputs: [{shape: [], fill: 2.5}, -1.5]
    labels: {stage: lowering, form: "a sum|mul|div|a comparison, self has rank 0", says: changes the shape, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the number becomes a tensor of rank 1, and so does the result", cause: quantization}
  - name: cosine-similarity-on-another-axis
    target: tosa
    op: cosine_similarity
    inputs: [{shape: [2, 3, 4], uniform: [-1, 1]}, {shape: [2, 3, 4], uniform: [-1, 1]}, 2]
    labels: {stage: lowering, form: "cosine_similarity, dim given", says: changes the shape, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the axis is looked for only among the keywords, so it is always 1", cause: quantization}
  - name: clamp-of-a-constant
    target: tosa
    quantize: 16a8w
    graph:
      - {name: c, op: new_full, args: [$0, [2], 1.5]}
      - {name: k, op: clamp, args: [$c, null, -3.0]}
      - {name: y, op: add, args: [$k, $0]}
    inputs: [{data: [-0.5, 1]}]
    labels: {stage: lowering, form: "new_full|full|full_like; a clamp; -", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the clamp is folded into a constant with the wrong value", cause: mismatch}
  - name: reciprocal-across-zero-in-16-bits
    target: tosa
    quantize: 16a8w
    op: reciprocal
    inputs: [{data: [-0.29, 0.81, -0.01, 0.24]}]
    labels: {stage: lowering, form: "reciprocal|div|floor_divide|true_divide, 16a8w", says: "slope <= 32767", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "two entries of the table are further apart than TOSA allows", cause: run}

  # Wrong numbers from Vela. The TOSA graph is right.
  - name: softmax-of-an-inner-axis
    target: ethos-u85
    op: softmax
    inputs: [{shape: [2, 8, 2, 1], uniform: [-2, 2]}, 2]
    labels: {stage: after_lowering, form: "softmax|log_softmax, dim inner", seen: ethos-u-vela 5.1.0}
    xfail: {reason: "the reciprocal's table takes the wrong shape", versions: {ethos-u-vela: "<5.2.0"}}
  - name: transpose-after-leaky-relu
    target: ethos-u85
    graph:
      - {name: a, op: leaky_relu, args: [$0]}
      - {name: y, op: transpose, args: [$a, 2, 0]}
    inputs: [{shape: [1, 2, 2, 1], arange: [-1, 3, 1]}]
    labels: {stage: after_lowering, form: "leaky_relu|a curve; a permutation", seen: ethos-u-vela 5.1.0}
    xfail: {reason: "a table that is fused into a transposition takes the wrong shape", cause: mismatch, versions: {ethos-u-vela: "<5.2.0", executorch: ">=1.5"}}
  - name: clamps-around-a-flip
    target: ethos-u85
    graph:
      - {name: a, op: hardtanh, args: [$0, 0, 6]}
      - {name: f, op: flip, args: [$a, [-1]]}
      - {name: y, op: clamp, args: [$f, -1, 1]}
    inputs: [{data: [[8, 0.5, -1]]}]
    labels: {stage: after_lowering, form: "a clamp; flip|a permutation; a clamp", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "the second clamp's limits replace the first one's", cause: mismatch}
  - name: two-tables-in-a-chain
    target: ethos-u85
    quantize: {scheme: 16a8w}
    graph:
      - {name: g, op: sigmoid, args: [$0]}
      - {name: m, op: mul, args: [$g, $1]}
      - {name: y, op: tanh, args: [$m]}
    inputs: [{data: [-1, 1]}, {data: [0.5, -1]}]
    labels: {stage: after_lowering, form: "a curve, 16a8w; mul; a curve, 16a8w", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "chained operations both read the 16-bit table that was loaded last", cause: mismatch}
  - name: amin-of-a-chunk
    target: ethos-u85
    graph:
      - {name: c, op: chunk, args: [$0, 2, 2]}
      - {name: y, op: amin, args: ["$c[1]"]}
    inputs: [{data: [[[[4], [1]]]]}]
    labels: {stage: after_lowering, form: "a slice; a reduced extreme", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "the reduction reads the tensor from before the slice", cause: mismatch}
  - name: cumsum-of-a-split
    target: ethos-u85
    graph:
      - {name: s, op: split_with_sizes, args: [$0, [11, 13], 3]}
      - {name: y, op: cumsum, args: ["$s[1]", -1]}
    inputs: [{shape: [1, 1, 2, 24], uniform: [-1, 1]}]
    labels: {stage: after_lowering, form: "a slice; cumsum|conv1d|conv2d|avg_pool2d|max_pool2d", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "a batched window after a slice loses its top padding", cause: mismatch, versions: {executorch: ">=1.5"}}
  - name: where-with-its-condition
    target: ethos-u85
    graph:
      - {name: c, op: lt, args: [$0, $1]}
      - {name: y, op: where, args: [$c, $0, $1]}
    inputs: [{data: [-3, 1, 2, -1]}, {data: [3, -2, 0, 2]}]
    outputs: [$c, $y]
    labels: {stage: after_lowering, form: "a comparison, several readers; where|masked_fill", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "a condition that is also an output selects only the lowest bit", cause: mismatch}
  - name: batched-avg-pool-with-stride-4
    target: ethos-u85
    op: avg_pool2d
    inputs: [{shape: [2, 2, 8, 8], uniform: [-1, 1]}, [3, 3], [4, 4], [1, 1], false, false]
    # In the default mode, it also writes past the end of its scratch memory.
    options: {memory_mode: Dedicated_Sram_384KB}
    labels: {stage: after_lowering, form: "avg_pool2d, batched, stride>3", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "every batch gets the first one's sums", cause: mismatch}
  - name: batched-conv-with-stride-4
    target: ethos-u85
    graph:
      - {name: p, op: permute, args: [$0, [1, 0, 3, 2]]}
      - {name: y, op: conv2d, args: [$p, $1, null, [4, 3]]}
    inputs: [{shape: [1, 2, 4, 6], uniform: [-1, 1]}, {data: [[[[0.5]]], [[[-1]]]], constant: true}]
    labels: {stage: after_lowering, form: "-; conv2d, batched, stride>3", seen: ethos-u-vela 5.1.0}
    xfail: {reason: "with one input channel, every batch is written to one address", cause: mismatch, versions: {ethos-u-vela: "<5.2.0"}}
  - name: strided-conv-loses-padding
    target: ethos-u85
    op: conv2d
    inputs: [{shape: [1, 1, 8, 8], normal: [0, 1]}, {shape: [1, 1, 3, 3], normal: [0, 0.3], constant: true}, null, [4, 4], [1, 1]]
    labels: {stage: after_lowering, form: "conv1d|conv2d|convolution|max_pool2d, stride>3, padding given", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "with a stride above 3, the top and left padding is dropped", cause: mismatch, versions: {executorch: ">=1.5"}}
  - name: reshape-after-amin
    target: ethos-u55
    graph:
      - {name: r, op: amin, args: [$0, [2], true]}
      - {name: y, op: reshape, args: [$r, [-1]]}
    inputs: [{shape: [1, 2, 4, 8], normal: [0, 1]}]
    labels: {stage: after_lowering, form: "amin; a view", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "a part of the reduction's result is broadcast", cause: mismatch}
  - name: two-tables-around-an-add
    target: ethos-u85
    quantize: 16a8w
    graph:
      - {name: e, op: exp, args: [$1]}
      - {name: a, op: add, args: [$0, $e]}
      - {name: y, op: tanh, args: [$a]}
    inputs: [{shape: [8], uniform: [-1, 1]}, {shape: [8], uniform: [0.5, 1]}]
    labels: {stage: after_lowering, form: "a curve, 16a8w; a sum|an extreme|neg|abs|a clamp; a curve, 16a8w", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "the sum is chained to both curves, which then read the 16-bit table that was loaded last", cause: mismatch}
  - name: a-perceptron-in-16-bits
    target: ethos-u85
    quantize: 16a8w
    graph:
      - {name: a, op: linear, args: [$0, $1]}
      - {name: r, op: relu, args: [$a]}
      - {name: y, op: linear, args: [$r, $2]}
    inputs: [{shape: [8, 16], normal: [0, 1]}, {shape: [32, 16], normal: [0, 0.3], constant: true}, {shape: [16, 32], normal: [0, 0.3], constant: true}]
    labels: {stage: after_lowering, form: "a convolution, 16a8w; a clamp; any op", workaround: floats 2, seen: ethos-u-vela 5.1.0}
    xfail: {reason: "a clamp that is fused into a batched 1x1 convolution takes the wrong shape, so only the first row is right", cause: mismatch, versions: {ethos-u-vela: "<5.2.0", executorch: ">=1.5"}}
  - name: a-curve-after-a-batched-linear
    target: ethos-u85
    graph:
      - {name: a, op: linear, args: [$0, $1]}
      - {name: y, op: sigmoid, args: [$a]}
    inputs: [{data: [[[[-3, -6]]], [[[-8, -6]]]]}, {data: [[-0.3, 0.1]], constant: true}]
    labels: {stage: after_lowering, form: "linear, int8; a curve|a clamp", workaround: floats 2, seen: ethos-u-vela 5.1.0}
    xfail: {reason: "a table or a clamp that is fused into a batched 1x1 convolution takes the wrong shape", cause: mismatch, versions: {ethos-u-vela: "<5.2.0"}}
  - name: batched-grouped-conv
    target: ethos-u85
    op: conv2d
    inputs: [{shape: [2, 4, 3, 3], uniform: [-1, 1]}, {shape: [2, 2, 3, 3], uniform: [-1, 1], constant: true}, null, [1, 1], [1, 1], [1, 1], 2]
    labels: {stage: after_lowering, form: "conv2d, batched, groups given, padding given", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "each group is a slice, after which a batched window loses its top and left padding", cause: mismatch, versions: {executorch: ">=1.5"}}
  - name: grouped-conv3d
    target: ethos-u85
    op: conv3d
    inputs: [{data: [[[[[3]]], [[[2]]]]]}, {data: [[[[[2]]]], [[[[-2]]]], [[[[1]]]], [[[[-1]]]]], constant: true}, null, [2, 2, 2], [0, 0, 0], [1, 1, 1], 2]
    labels: {stage: after_lowering, form: "conv3d, groups given", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "every group reads the first one's channels", cause: mismatch}
  - name: conv-transpose-of-a-split
    target: ethos-u85
    graph:
      - {name: s, op: split, args: [$0, 2, 2]}
      - {name: y, op: conv_transpose2d, args: ["$s[1]", $1]}
    inputs: [{shape: [1, 2, 3, 2], arange: [-6, 6, 1]}, {data: [[[[-0.1]]], [[[0.6]]]], constant: true}]
    labels: {stage: after_lowering, form: "a slice; conv_transpose2d", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "the convolution reads from the start of the tensor, and not of the slice", cause: mismatch, versions: {executorch: ">=1.5"}}
  - name: expand-of-a-slice
    target: ethos-u85
    graph:
      - {name: s, op: slice, args: [$0, 2, 2, 3]}
      - {name: y, op: expand, args: [$s, [2, 2, 2, 2, 2]]}
    inputs: [{shape: [1, 2, 5, 2], arange: [1, 21, 1]}]
    labels: {stage: after_lowering, form: "a slice; expand|repeat|tile", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "the first copy takes padding for the slice's later rows", cause: mismatch}
  - name: sum-of-a-select
    target: ethos-u85
    quantize: 16a8w
    graph:
      - {name: a, op: select, args: [$0, 2, 5]}
      - {name: b, op: select, args: [$a, 0, 0]}
      - {name: y, op: sum, args: [$b, [1]]}
    inputs: [{shape: [1, 1, 7, 1], uniform: [0.5, 1]}]
    labels: {stage: after_lowering, form: "-; a slice; sum|mean", seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "the sum is over the tensor from before the slice", cause: mismatch, versions: {executorch: ">=1.5"}}
  - name: a-padded-pool-after-a-striped-sum
    target: ethos-u55
    options: {optimise: Size}
    graph:
      - {name: a, op: conv2d, args: [$0, $1]}
      - {name: b, op: conv2d, args: [$a, $2]}
      - {name: c, op: conv2d, args: [$b, $1]}
      - {name: s, op: add, args: [$c, $a]}
      - {name: y, op: max_pool2d, args: [$s, [2, 2], [2, 2], [1, 1]]}
    inputs: [{shape: [1, 1, 14, 1], normal: [0, 1]}, {shape: [16, 1, 1, 1], normal: [0, 0.5], constant: true}, {shape: [1, 16, 1, 1], normal: [0, 0.5], constant: true}]
    labels: {stage: after_lowering, form: "a convolution; a convolution; a convolution; a sum; max_pool2d|avg_pool2d, padding given", workaround: performance, seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "in a cascade, a sum works in place in a rolling buffer, and the layer before it overwrites a row that the pool has yet to read", cause: mismatch}
  - name: abs-before-a-sum-in-16-bits
    target: ethos-u85
    quantize: 16a8w
    graph:
      - {name: a, op: add, args: [$0, 0.5]}
      - {name: b, op: abs, args: [$1]}
      - {name: y, op: add, args: [$a, $b]}
    inputs: [{data: [0.2]}, {data: [3.0]}]
    labels: {stage: after_lowering, form: "any op; abs, 16a8w; a sum", seen: ethos-u-vela 5.2.0}
    xfail: {reason: "the absolute value is rescaled to 32 bits, and still clipped to 16", cause: mismatch, versions: {ethos-u-vela: ">=5.2.0"}}

  # Wrong numbers from ExecuTorch's CPU kernels.
  - name: unsqueeze-channels-last
    target: portable
    quantize: false
    op: unsqueeze
    inputs: [{shape: [1, 2, 1, 2], arange: [0, 4, 1], layout: channels_last}, 0]
    labels: {stage: kernels, form: "unsqueeze, channels last", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the input's layout is ignored", cause: mismatch}
  - name: pad-channels-last
    target: portable
    quantize: false
    op: pad
    inputs: [{shape: [1, 2, 1, 1], arange: [1, 3, 1], layout: channels_last}, [0, 1, 1, 1]]
    labels: {stage: kernels, form: "pad|constant_pad_nd, channels last", seen: executorch 1.4.1 1.5.1}
    xfail: {reason: "the output's layout is ignored", cause: mismatch, versions: {executorch: "<1.6.0"}}

  # Faults at run time.
  - name: an-input-that-is-not-read
    target: ethos-u85
    graph:
      - {name: s, op: sigmoid, args: [$0]}
      - {name: y, op: fill, args: [$s, -1.0]}
    inputs: [{data: [0.5, -1]}]
    labels: {stage: lowering, form: "-; fill|full_like|zeros_like|ones_like|new_zeros|new_ones|new_full", says: but is called with, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "an input that only gives its shape is dropped from the delegate, and the program still passes it; from 1.6.0 the lowering raises"}
  - name: cat-after-any
    target: ethos-u85
    graph:
      - {name: a, op: any, args: [$0, 2, true]}
      - {name: y, op: cat, args: [[$0, $a]]}
    inputs: [{data: [[[true]]]}]
    labels: {stage: after_lowering, form: "any|a reduced extreme; a join|pad|constant_pad_nd", says: of the command stream, seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "the reduction takes the size of the concatenation", cause: run}
  - name: cat-after-abs
    target: ethos-u85
    graph:
      - {name: s, op: sign, args: [$1]}
      - {name: a, op: abs, args: [$s]}
      - {name: y, op: cat, args: [[$0, $a]]}
    inputs: [{data: [0.3]}, {data: [0.9]}]
    labels: {stage: after_lowering, form: "any op; abs; a join", says: which nothing wrote, seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "both parts are written to one address", cause: run}
  - name: an-output-and-its-view
    target: ethos-u85
    graph:
      - {name: p, op: max_pool2d, args: [$0, [3, 3], [2, 2], [1, 1]]}
      - {name: y, op: permute, args: [$p, [0, 3, 2, 1]]}
    inputs: [{shape: [1, 1, 4, 4], uniform: [-1, 1]}]
    outputs: [$p, $y]
    labels: {stage: after_lowering, form: "any op, several readers; a permutation|a view|conv2d|conv_transpose2d|avg_pool2d|max_pool2d", says: but is called with, seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "the command stream has one output where the program has two", cause: run}
  - name: a-table-after-a-transposition
    target: ethos-u55-64
    graph:
      - {name: c, op: conv2d, args: [$0, $1]}
      - {name: y, op: sigmoid, args: [$c]}
    inputs: [{shape: [1, 2, 4, 4], uniform: [-1, 1]}, {shape: [3, 2, 1, 1], uniform: [-1, 1], constant: true}]
    labels: {stage: after_lowering, form: "-; a curve|leaky_relu|softmax|log_softmax", says: "of internal memory, which has 16384 bytes", evidence: message, seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "on a U55-32 or U55-64, a table that is fused into a transposition gets no room, and is loaded past the end of the NPU's internal memory", cause: run}
  - name: a-chunk-as-an-output
    target: tosa
    graph:
      - {name: c, op: chunk, args: [$0, 2]}
      - {name: y, op: roll, args: ["$c[0]", [3]]}
    inputs: [{data: [2, 1]}]
    outputs: ["$c[1]", $y]
    labels: {stage: lowering, form: "chunk|split|split_with_sizes; any op", says: in the TOSA graph, seen: executorch 1.4.1 1.5.1}
    xfail: {reason: "the delegate gives int8 where the program expects float32", cause: run, versions: {executorch: "<1.6.0"}}
  - name: transpose-after-stack
    target: ethos-u85
    quantize: 16a8w
    graph:
      - {name: s, op: stack, args: [[$0, $0], -1]}
      - {name: y, op: transpose, args: [$s, 2, 1]}
    inputs: [{shape: [2, 3], uniform: [-1, 1]}]
    labels: {stage: lowering, form: "a join, 16a8w, one tensor twice; a permutation", says: "bytes, but the program expects int16", seen: executorch 1.5.1 1.6.0}
    xfail: {reason: "where one tensor is joined to itself, the TOSA graph keeps only one copy", cause: run, versions: {executorch: ">=1.5"}}
  - name: one-hot
    target: ethos-u85
    op: one_hot
    inputs: [{data: [0, 2], dtype: int64}, 3]
    labels: {stage: lowering, form: "one_hot|upsample_bilinear2d|arange", says: but the program expects int64, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the delegate gives a range in int32 where the program expects int64", cause: run}
  - name: index-put-by-negative-indices
    target: ethos-u85
    op: index_put
    inputs: [{shape: [3, 2], uniform: [-1, 1]}, [{data: [-1], dtype: int32, constant: true}], {data: [[0.5, -0.5]]}]
    labels: {stage: lowering, form: "index_put, indices<0", says: is outside, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a negative index is not counted from the end, so the write is out of bounds", cause: run}
  - name: index-by-negative-inputs
    target: ethos-u85
    op: index.Tensor
    inputs: [{data: [1, 0.5]}, [{data: [-2], dtype: int32}]]
    labels: {stage: lowering, form: "index, indices<0", says: is outside, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a negative index is not counted from the end, so the read is out of bounds", cause: run}
  - name: amin-of-all-axes-with-keepdim
    target: ethos-u85
    graph:
      - {name: e, op: exp, args: [$0]}
      - {name: y, op: amin, args: [$e, [], true]}
    inputs: [{data: [[-0.8], [0.6]]}]
    labels: {stage: lowering, form: "-; a reduced extreme, keepdim=true", says: but the program expects int8, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "an empty list of axes stands for all of them, and the lowering reduces none", cause: run}
  - name: matmul-with-a-vector
    target: ethos-u85
    graph:
      - {name: s, op: sigmoid, args: [$0]}
      - {name: y, op: matmul, args: [$s, $1]}
    inputs: [{shape: [1, 2, 3], uniform: [-1, 1]}, {data: [3, 1, -1], constant: true}]
    labels: {stage: lowering, form: "any op; matmul, ranks differ", says: but the program expects float32, seen: executorch 1.4.1 1.5.1}
    xfail: {reason: "the delegate gives int8 where the program expects float32", cause: run, versions: {executorch: "<1.6.0"}}
  - name: conv-with-same-padding
    target: ethos-u85
    op: conv2d.padding
    inputs: [{shape: [1, 2, 2, 2], uniform: [-1, 1]}, {shape: [2, 2, 2, 2], uniform: [-1, 1], constant: true}, null, [1, 1], same]
    labels: {stage: lowering, form: "conv1d|conv2d, padding=same", says: but the program expects float32, seen: executorch 1.4.1 1.5.1}
    xfail: {reason: "with a kernel of even size, a quantized value leaves the delegate as if it were float32", cause: run, versions: {executorch: "<1.6.0"}}

  # Crashes. Each graph is valid PyTorch, and the partitioner takes it.
  - name: logical-ops-of-two-ranks
    target: ethos-u85
    op: logical_and
    inputs: [{shape: [2, 3], bernoulli: 0.5}, {shape: [3], bernoulli: 0.5}]
    labels: {stage: compile, form: "a logical op|a bitwise op, ranks differ", says: Input Rank does not match, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the lowering leaves the ranks unequal, and Vela rejects the graph", cause: compile}
  - name: pool-in-ceil-mode
    target: ethos-u85
    op: avg_pool2d
    inputs: [{shape: [1, 1, 1, 2], uniform: [-1, 1]}, [1, 1], [4, 4], [0, 0], true]
    labels: {stage: compile, form: "avg_pool2d|max_pool2d, ceil_mode=true", says: pad is smaller than zero, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the lowering makes a negative pad, and Vela rejects the graph", cause: compile}
  - name: strided-conv-after-rsub
    target: ethos-u85
    graph:
      - {name: r, op: rsub, args: [$0, -3.0]}
      - {name: y, op: conv2d, args: [$r, $1, null, [2, 2], [1, 1], [2, 1], 2]}
    inputs: [{shape: [1, 2, 2, 1], uniform: [-2, 1]}, {data: [[[[0.7]]], [[[-0.2]]]], constant: true}]
    labels: {stage: compile, form: "rsub|an extreme; conv2d", says: Parameters do not yield, seen: executorch 1.5.1}
    xfail: {reason: "the lowering's sizes do not fit the stride, and Vela rejects the graph", cause: compile, versions: {executorch: ">=1.5,<1.6.0"}}
  - name: an-input-passed-through
    target: ethos-u85
    op: constant_pad_nd
    inputs: [{data: [-2, 1]}, [0, 0]]
    labels: {stage: compile, form: "any op, does nothing", says: does not have any writers, seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "Vela rejects an output that no operator writes", cause: compile, versions: {executorch: ">=1.5"}}
  - name: depthwise-conv-with-stride-4
    target: ethos-u55
    op: conv1d
    inputs: [{shape: [1, 6, 6], uniform: [-1, 1]}, {shape: [6, 1, 1], uniform: [-1, 1], constant: true}, null, [4], [0], [1], 6]
    labels: {stage: compile, form: "conv1d|conv2d, stride>3", says: "(DepthwiseConv2D) could not run on NPU", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the partitioner takes a stride that Vela cannot run on the U55", cause: compile}
  - name: amin-of-an-axis-of-one
    target: ethos-u55
    op: amin
    inputs: [{shape: [1, 2, 1, 1, 1], uniform: [-1, 1]}, [2]]
    labels: {stage: compile, form: "amin, axis of one", says: SIGSEGV, seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "the compiler dies of a segmentation fault", cause: compile}
  - name: avg-pool-after-a-curve
    target: tosa
    graph:
      - {name: s, op: sin, args: [$0]}
      - {name: y, op: avg_pool2d, args: [$s, [3, 3], [1, 1], [1, 1]]}
    inputs: [{shape: [1, 1, 4, 4], uniform: [-1, 1]}]
    labels: {stage: compile, form: "a curve; avg_pool2d|adaptive_avg_pool2d", says: Unsupported input dtype torch.float32, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the lowering meets float32 in an integer graph", cause: compile}
  - name: cumsum-after-a-curve
    target: tosa
    graph:
      - {name: s, op: sinh, args: [$0]}
      - {name: y, op: cumsum, args: [$s, -1]}
    inputs: [{shape: [4], uniform: [-1, 1]}]
    labels: {stage: compile, form: "a curve; cumsum", says: but found torch.float32, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the weights that cumsum becomes are left in float32", cause: compile}
  - name: where-after-log-softmax
    target: tosa
    graph:
      - {name: s, op: log_softmax, args: [$1, -1]}
      - {name: y, op: where, args: [$0, $s, $2]}
    inputs: [{data: [true, false]}, {data: [0.2, 0.5]}, {data: [0.7, -1]}]
    labels: {stage: compile, form: "log_softmax; where", says: Expected matching dtypes, seen: executorch 1.4.1 1.5.1}
    xfail: {reason: "one branch is int8 and the other float32", cause: compile, versions: {executorch: "<1.6.0"}}
  - name: conv-transpose-after-minimum
    target: tosa
    graph:
      - {name: m, op: minimum, args: [$1, $0]}
      - {name: y, op: conv_transpose2d, args: [$m, $2]}
    inputs: [{shape: [2, 2, 1, 4], uniform: [-2, 2]}, {data: [0.5], constant: true}, {shape: [2, 1, 2, 3], uniform: [-1, 1], constant: true}]
    labels: {stage: compile, form: "an extreme|rsub; conv_transpose2d", says: is invalid for input of size, seen: executorch 1.5.1}
    xfail: {reason: "a pass reshapes the result to the wrong size", cause: compile, versions: {executorch: ">=1.5,<1.6.0"}}
  - name: max-with-indices
    target: tosa
    op: max.dim
    inputs: [{shape: [2, 8], normal: [0, 1]}, 1]
    labels: {stage: compile, form: "max|min, dim given", says: is not supported by the arm_quantizer, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the quantizer raises where the indices are used", cause: compile}
  - name: wide-conv-with-two-readers
    target: ethos-u55
    quantize: 16a8w
    graph:
      - {name: c, op: conv2d, args: [$0, $1, $2, [1, 1], [1, 1]]}
      - {name: a, op: add, args: [$c, $3]}
      - {name: s, op: sigmoid, args: [$c]}
    outputs: [$a, $s]
    inputs: [{shape: [1, 4, 6, 6], uniform: [-2, 2]}, {shape: [5, 4, 3, 3], normal: [0, 0.3], constant: true}, {shape: [5], normal: [0, 0.3], constant: true}, {shape: [1, 5, 6, 6], uniform: [-6, 6]}]
    labels: {stage: compile, form: "a convolution, 16a8w, several readers; any op; any op", says: "(Conv2D) could not run on NPU", workaround: pool_after 1, seen: executorch 1.4.1 1.5.1}
    xfail: {reason: "each reader gets its own rescale of the 48-bit sums, which Vela can only fuse into the convolution", cause: compile, versions: {executorch: "<1.6.0"}}
  - name: a-residual-block-in-16-bits
    target: ethos-u55
    quantize: 16a8w
    graph:
      - {name: c, op: conv2d, args: [$0, $1]}
      - {name: n, op: batch_norm, args: [$c, $2, $2, $2, $2, false, 0.1, 0.00001, false]}
      - {name: d, op: conv2d, args: [$n, $3]}
      - {name: y, op: add, args: [$4, $n]}
    outputs: [$d, $y]
    inputs: [{shape: [1, 4, 6, 6], uniform: [-2, 2]}, {shape: [5, 4, 1, 1], normal: [0, 0.3], constant: true}, {shape: [5], uniform: [0.5, 1], constant: true}, {shape: [5, 5, 1, 1], normal: [0, 0.3], constant: true}, {shape: [1, 5, 6, 6], uniform: [-6, 6]}]
    labels: {stage: compile, form: "a convolution, 16a8w; batch_norm, several readers; any op; any op", says: "(Conv2D) could not run on NPU", workaround: pool_after 2, seen: executorch 1.5.1}
    xfail: {reason: "the skip connection gets its own rescale of the 48-bit sums, which Vela can only fuse into the convolution", cause: compile, versions: {executorch: "<1.6.0"}}
  - name: a-recurrent-cell-that-writes-a-buffer
    target: ethos-u55
    graph:
      - {name: c, op: gru_cell, args: [$0, $1, $2, $2]}
      - {name: w, op: copy_, args: [$1, $c]}
      - {name: y, op: abs, args: [$c]}
    inputs: [{shape: [1, 2], uniform: [-1, 1]}, {shape: [1, 2], fill: 0, constant: true, role: buffer}, {shape: [6, 2], uniform: [-1, 1], constant: true, role: parameter}]
    labels: {stage: compile, form: "gru_cell|lstm_cell|rnn_tanh_cell|rnn_relu_cell; copy; -", says: "a leaf Variable that requires grad", seen: executorch 1.5.1 1.6.0}
    xfail: {reason: "Arm's quantizer leaves the cell in floats, so the new state still needs gradients when it is written to its buffer", cause: compile}
  - name: conv-transpose-in-16-bits
    target: ethos-u55
    quantize: 16a8w
    op: conv_transpose2d
    inputs: [{shape: [1, 2, 3, 3], uniform: [-1, 1]}, {shape: [2, 2, 2, 2], normal: [0, 0.3], constant: true}, {shape: [2], normal: [0, 0.3], constant: true}, [2, 2]]
    labels: {stage: compile, form: "conv_transpose2d, 16a8w", says: "(Conv2D) could not run on NPU", workaround: int8 1, seen: ethos-u-vela 5.1.0 5.2.0}
    xfail: {reason: "the partitioner takes a transposed convolution with 48-bit sums, which Vela cannot run on a U55", cause: compile}
  - name: softmax-of-a-conv-in-16-bits
    target: ethos-u55
    quantize: 16a8w
    graph:
      - {name: c, op: conv2d, args: [$0, $1, $2]}
      - {name: y, op: softmax, args: [$c, 1]}
    inputs: [{shape: [1, 2, 3, 3], uniform: [-1, 1]}, {shape: [3, 2, 1, 1], normal: [0, 0.3], constant: true}, {shape: [3], normal: [0, 0.3], constant: true}]
    labels: {stage: compile, form: "a convolution, 16a8w; softmax|log_softmax", says: "(Conv2D) could not run on NPU", workaround: pool_after 1, seen: executorch 1.5.1}
    xfail: {reason: "the softmax reads its input twice, and each gets its own rescale of the 48-bit sums", cause: compile, versions: {executorch: "<1.6.0"}}
  - name: avg-pool-after-conv-transpose
    target: tosa
    graph:
      - {name: t, op: tanh, args: [$0]}
      - {name: c, op: conv_transpose2d, args: [$t, $1, $2, [2, 2]]}
      - {name: y, op: avg_pool2d, args: [$c, [2, 2], [2, 2]]}
    inputs: [{shape: [1, 2, 3, 3], uniform: [-1, 1]}, {shape: [2, 2, 2, 2], normal: [0, 0.3], constant: true}, {shape: [2], normal: [0, 0.3], constant: true}]
    labels: {stage: compile, form: "a curve; conv_transpose2d; avg_pool2d|adaptive_avg_pool2d", says: Unsupported input dtype torch.float32, seen: executorch 1.5.1 1.6.0}
    xfail: {reason: "the lowering meets float32 in an integer graph", cause: compile}
  - name: cumsum-in-16-bits
    target: tosa
    quantize: 16a8w
    op: cumsum
    inputs: [{shape: [2, 4], uniform: [-1, 1]}, -1]
    labels: {stage: compile, form: "cumsum, 16a8w", says: weights for torch.int16 input, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the weights that cumsum becomes get 16 bits, which a convolution cannot have", cause: compile}
  - name: hardtanh-by-default
    target: tosa
    op: hardtanh
    inputs: [{shape: [4], uniform: [-1, 1]}]
    labels: {stage: compile, form: hardtanh, says: in fuse_quantized_activation_pass.py, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a pass reads limits that the call leaves to their defaults", cause: compile}
  - name: pool-with-one-number
    target: tosa
    op: avg_pool2d
    inputs: [{shape: [1, 1, 4, 4], uniform: [-1, 1]}, [2]]
    labels: {stage: compile, form: "avg_pool2d|max_pool2d|max_pool2d_with_indices", says: "not enough values to unpack (expected 2, got 1)", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a window that is one number for both axes is not expanded", cause: compile}
  - name: adaptive-pool-without-a-batch
    target: tosa
    op: adaptive_avg_pool2d
    inputs: [{shape: [2, 2, 4], uniform: [-1, 1]}, [1, 2]]
    labels: {stage: compile, form: adaptive_avg_pool2d, says: "(expected 4, got 3)", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the pass takes the input to have four axes", cause: compile}
  - name: linear-with-a-fed-weight
    target: ethos-u85
    op: linear
    inputs: [{shape: [2, 4], uniform: [-1, 1]}, {shape: [3, 4], uniform: [-1, 1]}, {shape: [3], uniform: [-1, 1], constant: true}]
    labels: {stage: compile, form: "linear, bias given", says: unsupported param type, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "with a bias, the weight is taken to be a constant", cause: compile}
  - name: a-curve-of-integers
    target: tosa
    op: tanh
    inputs: [{data: [1, -2], dtype: int32}]
    labels: {stage: compile, form: "a curve|softmax|log_softmax", says: Unsupported dtype torch., seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the partitioner takes a float op whose input is not quantized", cause: compile}
  - name: a-product-of-int8
    target: tosa
    op: mul
    inputs: [{data: [3, -2], dtype: int8}, {data: [2, 5], dtype: int8}]
    labels: {stage: compile, form: "mul|ger|outer|square, self is integer", says: "tosa.MUL.default: Expected all tensors", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the product is int32 in TOSA, and is not cast back", cause: compile}
  - name: logical-ops-of-integers
    target: tosa
    op: logical_xor
    inputs: [{data: [3, 0], dtype: int32}, {data: [2, 5], dtype: int32}]
    labels: {stage: compile, form: "a logical op|logical_not, self is integer", says: for LOGICAL_, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the operands are not cast to bool", cause: compile}
  - name: equality-of-bools
    target: tosa
    op: ne
    inputs: [{data: [true, false]}, {data: [true, true]}]
    labels: {stage: compile, form: "eq|ne, self is bool", says: torch.bool for EQUAL, seen: executorch 1.4.1 1.5.1}
    xfail: {reason: "the partitioner takes a comparison that TOSA has only for numbers", cause: compile, versions: {executorch: "<1.6.0"}}
  - name: a-norm-of-another-order
    target: tosa
    op: linalg_vector_norm
    inputs: [{shape: [3, 4], uniform: [-1, 1]}, 3, [0]]
    labels: {stage: compile, form: "linalg_vector_norm, ord given", says: is not supported for linalg_vector_norm, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a pass raises for an order other than 1 and 2, where the op could stay on the CPU", cause: compile}
  - name: attention-with-a-negative-scale
    target: tosa
    op: scaled_dot_product_attention
    inputs: [{shape: [1, 2, 4], uniform: [-1, 1]}, {shape: [1, 2, 4], uniform: [-1, 1]}, {shape: [1, 2, 4], uniform: [-1, 1]}]
    kwargs: {scale: -1.0}
    labels: {stage: compile, form: "scaled_dot_product_attention, scale<0", says: math domain error, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a pass takes the scale's square root", cause: compile}
  - name: stack-with-a-constant
    target: tosa
    quantize: 16a8w
    op: stack
    inputs: [[{shape: [2, 3], uniform: [-1, 1]}, {shape: [2, 3], uniform: [-1, 1], constant: true}], -1]
    labels: {stage: compile, form: "stack, tensors is constant", says: "doesn't support tensor", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the constant is left in float32", cause: compile}
  - name: pad-of-int16
    target: tosa
    op: pad
    inputs: [{data: [3, -2], dtype: int16}, [0, 2]]
    labels: {stage: compile, form: "pad|constant_pad_nd, self is integer", says: No input quantization parameters found, seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a tensor of plain integers is taken to be quantized", cause: compile}
  - name: cat-of-two-types
    target: ethos-u85
    op: cat
    inputs: [[{data: [-3], dtype: int32}, {data: [1.0]}]]
    labels: {stage: compile, form: "a join", says: "CONCAT requires matching dtypes", seen: executorch 1.4.1 1.5.1}
    xfail: {reason: "the operands are not promoted to one type", cause: compile, versions: {executorch: "<1.6.0"}}
  - name: a-negative-pad
    target: ethos-u85
    op: pad
    inputs: [{shape: [2, 3, 4], uniform: [-1, 1]}, [1, 1, -1, 0]]
    labels: {stage: compile, form: "pad|constant_pad_nd, pad<0", says: "Expected padding values to be non-negative", seen: executorch 1.4.1 1.5.1}
    xfail: {reason: "a pad that crops is passed on to TOSA, which has none", cause: compile, versions: {executorch: "<1.6.0"}}
  - name: bools-compared-with-floats
    target: ethos-u85
    op: lt.Tensor
    inputs: [{data: [true, false]}, {data: [-3.0, 1]}]
    labels: {stage: compile, form: "a comparison, self is bool", says: "KeyError in prepare.py", seen: executorch 1.4.1 1.5.1}
    xfail: {reason: "the quantizer shares a range with an operand that it does not quantize", cause: compile, versions: {executorch: "<1.6.0"}}
  - name: hardtanh-with-one-limit
    target: ethos-u85
    op: hardtanh
    inputs: [{shape: [4], uniform: [-1, 1]}, 0.25]
    labels: {stage: compile, form: "hardtanh", says: "in convert_to_clamp_pass.py", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a pass reads the upper limit, which the call leaves to its default", cause: compile}
  - name: linear-with-a-vector
    target: ethos-u85
    op: linear
    inputs: [{shape: [3], uniform: [-1, 1]}, {shape: [3], uniform: [-1, 1], constant: true}]
    labels: {stage: compile, form: "linear", says: "IndexError in observer.py", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a weight of rank 1 is taken to have channels", cause: compile}
  - name: conv-with-a-fed-weight
    target: ethos-u85
    op: conv2d
    inputs: [{shape: [1, 1, 2, 2], uniform: [-1, 1]}, {shape: [1, 1, 1, 1], uniform: [-1, 1]}]
    labels: {stage: compile, form: "conv1d|conv2d|conv_transpose2d", says: "unsupported param type", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the weight is taken to be a constant", cause: compile}
  - name: group-norm-without-a-bias
    target: ethos-u85
    op: group_norm
    inputs: [{shape: [1, 2, 3], uniform: [-1, 1]}, 1, {shape: [2], uniform: [-1, 1], constant: true}]
    labels: {stage: compile, form: "group_norm, weight given", says: "Unsupported group_norm argument pattern", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a pass knows no call with a weight and no bias", cause: compile}
  - name: avg-pool-without-a-batch
    target: ethos-u85
    op: avg_pool2d
    inputs: [{shape: [2, 4, 4], uniform: [-1, 1]}, [2, 2], [2, 2], [1, 1]]
    labels: {stage: compile, form: "avg_pool2d", says: "(expected 4, got 3)", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the pass takes the input to have four axes", cause: compile}
  - name: an-implicit-expand
    target: ethos-u85
    op: expand
    inputs: [{shape: [1, 3], uniform: [-1, 1]}, [2, 3]]
    kwargs: {implicit: true}
    labels: {stage: compile, form: "expand, implicit=true", says: "aten::repeat() expected at most", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the keyword is passed on to the repeat that replaces it", cause: compile}
  - name: a-sum-with-a-float-alpha-of-1
    target: ethos-u85
    op: add
    inputs: [{shape: [3], uniform: [-1, 1]}, {shape: [3], uniform: [-1, 1]}]
    kwargs: {alpha: 1.0}
    labels: {stage: compile, form: "a sum, alpha given", says: "alpha argument of type", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the keyword stays on a sum that has become one of integers", cause: compile}
  - name: an-index-that-must-be-int64
    target: ethos-u85
    op: index_fill
    inputs: [{shape: [2, 3], uniform: [-1, 1]}, 1, {data: [2], dtype: int64}, 1.0]
    labels: {stage: compile, form: "index_fill|index_copy|take|take_along_dim|max_unpool2d", says: " for index", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "the index is narrowed to int32, which the op rejects", cause: compile}
  - name: addmm-with-a-constant-bias
    target: ethos-u85
    op: addmm
    inputs: [{shape: [3], uniform: [-1, 1], constant: true}, {shape: [2, 4], uniform: [-1, 1]}, {shape: [4, 3], uniform: [-1, 1], constant: true}]
    labels: {stage: compile, form: "addmm|scaled_dot_product_attention", says: "has no attribute 'to_tensor'", seen: executorch 1.4.1 1.5.1 1.6.0}
    xfail: {reason: "a pass that scales a tensor cannot take a parameter", cause: compile}
