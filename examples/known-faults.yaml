# Faults that hunts and sweeps have found in ExecuTorch 1.5.1 and Vela 5.1.0. Each is a strict xfail, so a
# toolchain that mends one gives `xpass`. The label `stage` says where the fault lies.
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
    labels: {stage: lowering}
    xfail: {reason: "the layout is not changed back after an op whose first operand is a constant", cause: mismatch}
  - name: transpose-after-minimum
    target: tosa
    graph:
      - {name: m, op: minimum, args: [$1, $0]}
      - {name: y, op: transpose, args: [$m, 1, 3]}
    inputs: [{shape: [1, 1, 2, 2], arange: [-2, 2, 1]}, {data: [0.9], constant: true}]
    labels: {stage: lowering}
    xfail: {reason: "a transposition is lost after an op whose first operand is a constant", cause: mismatch}
  - name: flatten-after-unbind
    target: tosa
    graph:
      - {name: u, op: unbind, args: [$0, 1]}
      - {name: y, op: flatten, args: ["$u[0]"]}
    inputs: [{shape: [2, 2, 1, 2], arange: [-4, 4, 1]}]
    labels: {stage: lowering}
    xfail: {reason: "the tensor's first elements are taken for the slice", cause: mismatch}
  - name: padded-avg-pool-in-ceil-mode
    target: tosa
    op: avg_pool2d
    inputs: [{shape: [1, 1, 1, 3], uniform: [-1, 1]}, [2, 2], [2, 4], [1, 1], true]
    labels: {stage: lowering}
    xfail: {reason: "quantizing adds a column to the output", cause: quantization}

  # Wrong numbers from Vela. The TOSA graph is right.
  - name: softmax-of-an-inner-axis
    target: ethos-u85
    op: softmax
    inputs: [{shape: [2, 2, 2, 8], uniform: [-2, 2]}, 2]
    labels: {stage: after_lowering}
    xfail: {reason: "the reciprocal's table takes the wrong shape", cause: mismatch}
  - name: transpose-after-leaky-relu
    target: ethos-u85
    graph:
      - {name: a, op: leaky_relu, args: [$0]}
      - {name: y, op: transpose, args: [$a, 2, 0]}
    inputs: [{shape: [1, 2, 2, 1], arange: [-1, 3, 1]}]
    labels: {stage: after_lowering}
    xfail: {reason: "a table that is fused into a transposition takes the wrong shape", cause: mismatch}
  - name: clamps-around-a-flip
    target: ethos-u85
    graph:
      - {name: a, op: hardtanh, args: [$0, 0, 6]}
      - {name: f, op: flip, args: [$a, [-1]]}
      - {name: y, op: clamp, args: [$f, -1, 1]}
    inputs: [{data: [[8, 0.5, -1]]}]
    labels: {stage: after_lowering}
    xfail: {reason: "the second clamp's limits replace the first one's", cause: mismatch}
  - name: two-tables-in-a-chain
    target: ethos-u85
    quantize: {scheme: 16a8w}
    graph:
      - {name: g, op: sigmoid, args: [$0]}
      - {name: m, op: mul, args: [$g, $1]}
      - {name: y, op: tanh, args: [$m]}
    inputs: [{data: [-1, 1]}, {data: [0.5, -1]}]
    labels: {stage: after_lowering}
    xfail: {reason: "chained operations both read the 16-bit table that was loaded last", cause: mismatch}
  - name: amin-of-a-chunk
    target: ethos-u85
    graph:
      - {name: c, op: chunk, args: [$0, 2, 2]}
      - {name: y, op: amin, args: ["$c[1]"]}
    inputs: [{data: [[[[4], [1]]]]}]
    labels: {stage: after_lowering}
    xfail: {reason: "the reduction reads the tensor from before the slice", cause: mismatch}
  - name: cumsum-of-a-split
    target: ethos-u85
    graph:
      - {name: s, op: split_with_sizes, args: [$0, [11, 13], 3]}
      - {name: y, op: cumsum, args: ["$s[1]", -1]}
    inputs: [{shape: [1, 1, 2, 24], uniform: [-1, 1]}]
    labels: {stage: after_lowering}
    xfail: {reason: "a batched window after a slice loses its top padding", cause: mismatch}
  - name: where-with-its-condition
    target: ethos-u85
    graph:
      - {name: c, op: lt, args: [$0, $1]}
      - {name: y, op: where, args: [$c, $0, $1]}
    inputs: [{data: [-3, 1, 2, -1]}, {data: [3, -2, 0, 2]}]
    outputs: [$c, $y]
    labels: {stage: after_lowering}
    xfail: {reason: "a condition that is also an output selects only the lowest bit", cause: mismatch}
  - name: batched-avg-pool-with-stride-4
    target: ethos-u85
    op: avg_pool2d
    inputs: [{shape: [2, 2, 8, 8], uniform: [-1, 1]}, [3, 3], [4, 4], [1, 1], false, false]
    # In the default mode, it also writes past the end of its scratch memory.
    options: {memory_mode: Dedicated_Sram_384KB}
    labels: {stage: after_lowering}
    xfail: {reason: "every batch gets the first one's sums", cause: mismatch}
  - name: batched-conv-with-stride-4
    target: ethos-u85
    graph:
      - {name: p, op: permute, args: [$0, [1, 0, 3, 2]]}
      - {name: y, op: conv2d, args: [$p, $1, null, [4, 3]]}
    inputs: [{shape: [1, 2, 4, 6], uniform: [-1, 1]}, {data: [[[[0.5]]], [[[-1]]]], constant: true}]
    labels: {stage: after_lowering}
    xfail: {reason: "with one input channel, every batch is written to one address", cause: mismatch}

  # Wrong numbers from ExecuTorch's CPU kernels.
  - name: unsqueeze-channels-last
    target: portable
    quantize: false
    op: unsqueeze
    inputs: [{shape: [1, 2, 1, 2], arange: [0, 4, 1], layout: channels_last}, 0]
    labels: {stage: kernels}
    xfail: {reason: "the input's layout is ignored", cause: mismatch}
  - name: pad-channels-last
    target: portable
    quantize: false
    op: pad
    inputs: [{shape: [1, 2, 1, 1], arange: [1, 3, 1], layout: channels_last}, [0, 1, 1, 1]]
    labels: {stage: kernels}
    xfail: {reason: "the output's layout is ignored", cause: mismatch}

  # Faults at run time.
  - name: cat-after-any
    target: ethos-u85
    graph:
      - {name: a, op: any, args: [$0, 2, true]}
      - {name: y, op: cat, args: [[$0, $a]]}
    inputs: [{data: [[[true]]]}]
    labels: {stage: after_lowering}
    xfail: {reason: "the reduction takes the size of the concatenation", cause: run}
  - name: cat-after-abs
    target: ethos-u85
    graph:
      - {name: s, op: sign, args: [$1]}
      - {name: a, op: abs, args: [$s]}
      - {name: y, op: cat, args: [[$0, $a]]}
    inputs: [{data: [0.3]}, {data: [0.9]}]
    labels: {stage: after_lowering}
    xfail: {reason: "both parts are written to one address", cause: run}
  - name: an-output-and-its-view
    target: ethos-u85
    graph:
      - {name: p, op: max_pool2d, args: [$0, [3, 3], [2, 2], [1, 1]]}
      - {name: y, op: permute, args: [$p, [0, 3, 2, 1]]}
    inputs: [{shape: [1, 1, 4, 4], uniform: [-1, 1]}]
    outputs: [$p, $y]
    labels: {stage: after_lowering}
    xfail: {reason: "the command stream has one output where the program has two", cause: run}
  - name: a-chunk-as-an-output
    target: tosa
    graph:
      - {name: c, op: chunk, args: [$0, 2]}
      - {name: y, op: roll, args: ["$c[0]", [3]]}
    inputs: [{data: [2, 1]}]
    outputs: ["$c[1]", $y]
    labels: {stage: lowering}
    xfail: {reason: "the delegate gives int8 where the program expects float32", cause: run}

  # Crashes. Each graph is valid PyTorch, and the partitioner takes it.
  - name: logical-ops-of-two-ranks
    target: ethos-u85
    op: logical_and
    inputs: [{shape: [2, 3], bernoulli: 0.5}, {shape: [3], bernoulli: 0.5}]
    labels: {stage: compile}
    xfail: {reason: "the lowering leaves the ranks unequal, and Vela rejects the graph", cause: compile}
  - name: pool-in-ceil-mode
    target: ethos-u85
    op: avg_pool2d
    inputs: [{shape: [1, 1, 1, 2], uniform: [-1, 1]}, [1, 1], [4, 4], [0, 0], true]
    labels: {stage: compile}
    xfail: {reason: "the lowering makes a negative pad, and Vela rejects the graph", cause: compile}
  - name: strided-conv-after-rsub
    target: ethos-u85
    graph:
      - {name: r, op: rsub, args: [$0, -3.0]}
      - {name: y, op: conv2d, args: [$r, $1, null, [2, 2], [1, 1], [2, 1], 2]}
    inputs: [{shape: [1, 2, 2, 1], uniform: [-2, 1]}, {data: [[[[0.7]]], [[[-0.2]]]], constant: true}]
    labels: {stage: compile}
    xfail: {reason: "the lowering's sizes do not fit the stride, and Vela rejects the graph", cause: compile}
  - name: an-input-passed-through
    target: ethos-u85
    op: constant_pad_nd
    inputs: [{data: [-2, 1]}, [0, 0]]
    labels: {stage: compile}
    xfail: {reason: "Vela rejects an output that no operator writes", cause: compile}
  - name: depthwise-conv-with-stride-4
    target: ethos-u55
    op: conv1d
    inputs: [{shape: [1, 6, 6], uniform: [-1, 1]}, {shape: [6, 1, 1], uniform: [-1, 1], constant: true}, null, [4], [0], [1], 6]
    labels: {stage: compile}
    xfail: {reason: "the partitioner takes a stride that Vela cannot run on the U55", cause: compile}
  - name: amin-of-an-axis-of-one
    target: ethos-u55
    op: amin
    inputs: [{shape: [1, 2, 1, 1, 1], uniform: [-1, 1]}, [2]]
    labels: {stage: compile}
    xfail: {reason: "the compiler dies of a segmentation fault", cause: compile}
  - name: avg-pool-after-a-curve
    target: tosa
    graph:
      - {name: s, op: sin, args: [$0]}
      - {name: y, op: avg_pool2d, args: [$s, [3, 3], [1, 1], [1, 1]]}
    inputs: [{shape: [1, 1, 4, 4], uniform: [-1, 1]}]
    labels: {stage: compile}
    xfail: {reason: "the lowering meets float32 in an integer graph", cause: compile}
  - name: cumsum-after-a-curve
    target: tosa
    graph:
      - {name: s, op: sinh, args: [$0]}
      - {name: y, op: cumsum, args: [$s, -1]}
    inputs: [{shape: [4], uniform: [-1, 1]}]
    labels: {stage: compile}
    xfail: {reason: "the weights that cumsum becomes are left in float32", cause: compile}
  - name: where-after-log-softmax
    target: tosa
    graph:
      - {name: s, op: log_softmax, args: [$1, -1]}
      - {name: y, op: where, args: [$0, $s, $2]}
    inputs: [{data: [true, false]}, {data: [0.2, 0.5]}, {data: [0.7, -1]}]
    labels: {stage: compile}
    xfail: {reason: "one branch is int8 and the other float32", cause: compile}
  - name: conv-transpose-after-minimum
    target: tosa
    graph:
      - {name: m, op: minimum, args: [$1, $0]}
      - {name: y, op: conv_transpose2d, args: [$m, $2]}
    inputs: [{shape: [2, 2, 1, 4], uniform: [-2, 2]}, {data: [0.5], constant: true}, {shape: [2, 1, 2, 3], uniform: [-1, 1], constant: true}]
    labels: {stage: compile}
    xfail: {reason: "a pass reshapes the result to the wrong size", cause: compile}
