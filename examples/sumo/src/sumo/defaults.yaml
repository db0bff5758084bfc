# What sumo changes in Sparring's defaults. It is a small game, so little data and few steps will do.
collect:
  massive: {rows: 100000}

world_model:
  size: tiny
  epochs: 6  # one is enough to imitate, but not to roll forward
  lanes: 12

train:
  rl:
    tuned:
      world_model: {steps: 1000000}
      mlp: {steps: 2000000}
