# What towerfall changes in configs/config.yaml.
train:
  rl:
    tuned:  # a policy that is not pretrained needs more of an easy opponent
      world_model: {opponents: {chaser: 0.05}}
      scratch: {opponents: {chaser: 0.25}}
      mlp: {opponents: {chaser: 0.25}}
    rewards:
      presets:  # the game's own reward is 1 for a kill and -1 for a death
        dense: {shot: -0.02, pickup: 0.05, pressure: 0.05}
        aggressive: {kill: 0.5, pickup: 0.05, pressure: 0.2}
        defensive: {death: -0.5, pickup: 0.05, survival: 0.02}
  evaluation:
    opponents: [chaser, expert]
  validation:
    opponent: chaser
