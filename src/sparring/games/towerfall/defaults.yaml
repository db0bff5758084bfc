# What towerfall changes in configs/config.yaml.
train:
  rl:
    tuned:  # a policy that is not pretrained needs more of an easy opponent
      world_model: {opponents: {chaser: 0.05}}
      scratch: {opponents: {chaser: 0.25}}
      mlp: {opponents: {chaser: 0.25}}
  evaluation:
    opponents: [chaser, expert]
  validation:
    opponent: chaser
