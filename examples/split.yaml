# split, written for TOSA 0.80, which runs as 1.0: MI is float and BI is int8.
# The cases are those of ExecuTorch's Arm op tests (BSD-3-Clause, Arm Limited).
name: split
defaults:
  op: split
  target: TOSA-0.80.0+MI
  expect: {edge_ops: [split_with_sizes_copy]}
jobs:
  # Given a list of sizes, Python's `x.split` calls the op split_with_sizes, so these jobs do too.
  # Upstream expected a list of sizes not to compile for U55 and U85. On this toolchain it does.
  - name: split/1d
    inputs: &1d [{shape: [10], uniform: [0, 1]}, 2, 0]
    target: &all [TOSA-0.80.0+MI, TOSA-0.80.0+BI, ethos-u55, ethos-u85]
  - name: split/2d
    inputs: &2d [{shape: [10, 10], uniform: [0, 1]}, 3, 1]
    target: *all
  - name: split/2d_last
    inputs: &2d_last [{shape: [10, 10], uniform: [0, 1]}, 4, -1]
    target: *all
  - name: split/3d_sizes
    op: split_with_sizes
    inputs: &3d_sizes [{shape: [10, 15, 10], uniform: [0, 1]}, [2, 2, 11], 1]
    target: *all
  - name: split/4d
    inputs: &4d [{shape: [4, 4, 4, 4], uniform: [0, 1]}, 2, 0]
    target: *all
  - name: split/4d_sizes
    op: split_with_sizes
    inputs: &4d_sizes [{shape: [4, 4, 4, 4], uniform: [0, 1]}, [1, 1, 1, 1], -2]
    target: *all

  - {name: split_with_sizes/3d_sizes, op: split_with_sizes, inputs: *3d_sizes}
  - {name: split_with_sizes/4d_sizes, op: split_with_sizes, inputs: *4d_sizes}

  - {name: split_one_out/1d, inputs: *1d, outputs: [1]}
  - {name: split_one_out/2d, inputs: *2d, outputs: [1]}
  - {name: split_one_out/2d_last, inputs: *2d_last, outputs: [1]}
  - {name: split_one_out/3d_sizes, op: split_with_sizes, inputs: *3d_sizes, outputs: [1]}
  - {name: split_one_out/4d, inputs: *4d, outputs: [1]}
  - {name: split_one_out/4d_sizes, op: split_with_sizes, inputs: *4d_sizes, outputs: [1]}

  - {name: split_two_out/1d, inputs: *1d, outputs: [1, 2]}
  - {name: split_two_out/2d, inputs: *2d, outputs: [1, 2]}
  - {name: split_two_out/2d_last, inputs: *2d_last, outputs: [1, 2]}
  - {name: split_two_out/3d_sizes, op: split_with_sizes, inputs: *3d_sizes, outputs: [1, 2]}
  # This split has two parts, so the slice [1:3] holds one.
  - {name: split_two_out/4d, inputs: *4d, outputs: [1]}
  - {name: split_two_out/4d_sizes, op: split_with_sizes, inputs: *4d_sizes, outputs: [1, 2]}
