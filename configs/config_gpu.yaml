# A longer run, in batches that are sized to the GPU's free memory: see docs/training.md#on-a-gpu.
defaults:
  - config
  - _self_

device: cuda

gpu:
  sized: [collect.massive.matches, world_model.lanes, train.rl.matches, train.rl.minibatches]

collect:
  massive: {rows: 4000000}

train:
  rl: {steps: 200000000}
  validation: {every_steps: 50000000}
