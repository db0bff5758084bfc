# What sumo changes in Sparring's defaults. It is a small game, so less of everything will do.
collect:
  massive: {rows: 100000}

world_model:
  size: tiny

train:
  rl:
    tuned:
      world_model: {steps: 1000000}
      mlp: {steps: 2000000}
