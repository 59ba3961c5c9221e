# A first suite: oprig run examples/first.yaml
name: first
defaults:
  target: [tosa, ethos-u55, ethos-u85]
  quantize: true
jobs:
  - name: cosh
    op: cosh
    inputs: [{shape: [10, 10], uniform: [-0.5, 0.5]}]

  - name: conv-relu
    graph:
      - {name: features, op: conv2d, args: [$0, $1, $2], kwargs: {padding: [1, 1]}}
      - {op: relu, args: [$features]}
    inputs:
      - {shape: [1, 3, 16, 16], normal: [0, 1]}
      - {shape: [8, 3, 3, 3], normal: [0, 0.2], constant: true}
      - {shape: [8], normal: [0, 0.2], constant: true}

  # A real miscompile. Take out the `xfail` to see how a failure is explained.
  - name: neg-of-relu
    graph:
      - {name: positive, op: relu, args: [$0]}
      - {op: neg, args: [$positive]}
    inputs: [{data: [-2, -1, 1, 2]}]
    xfail: {reason: ExecuTorch 1.5.1 halves the result, cause: mismatch}
