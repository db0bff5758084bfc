# Every stage, tiny. It shows that the chain works; the bot that it makes is not meant to be good.
defaults:
  - config
  - _self_

smoke_test: true

environment:
  match_seconds: 4
  generated_maps: 8

collect:
  small: {rows: 1000}
  massive: {rows: 20000, matches: 256}

world_model:
  size: tiny
  lanes: 8
  warmup_updates: 5

eval_wm:
  windows: 64

train:
  rl: {steps: 24000, patience: 0, matches: 64, minibatches: 2}
  evaluation: {matches: 32}
  validation: {every_steps: 10000, rooms: 2}

league:
  matches: 32

ablation:
  seeds: [0]
  steps: {scratch: 10000, imitation: 10000, dynamics: 10000, mlp: 10000}
  matches: 16

bench:
  repeats: 1
  repeat_seconds: 0
  strength: {networks: [mlp], seeds: [0], matches: 32}

sweep:
  trials: 3

live:
  rooms: 3
