# pytest collects this by its name. The jobs name no target, so they run on each --oprig-target.
defaults:
  inputs: [{shape: [4, 16], uniform: [-3, 3]}]
jobs:
  - {name: sigmoid, op: sigmoid}
  - {name: tanh, op: tanh}
