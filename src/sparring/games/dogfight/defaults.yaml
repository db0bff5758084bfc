# What dogfight changes in configs/config.yaml. A row of 4v4 holds four times the seats of a 1v1.
collect:
  massive: {rows: 100000}

world_model:
  lanes: 8
  threat_weight: 1.0  # the expert does not dodge
  two_step: false

train:
  rl:
    tuned:
      world_model: {opponents: {self: 0.5, expert: 0.5}}
      scratch: {opponents: {self: 0.3, expert: 0.45, chaser: 0.25}}
      mlp: {opponents: {self: 0.3, expert: 0.45, chaser: 0.25}}
    matches: 128
    gamma: 0.98
    rewards:
      preset: dense
      presets:  # the game's own reward is 1 for a win, -1 for a loss and 0.001 for a hit
        dense: {hit: 0.05, aim: 0.05, friendly_hit: -0.05, hurt: -0.07, shot: -0.005, kill: 0.2, death: -0.2}
        aggressive: {hit: 0.08, aim: 0.08, friendly_hit: -0.05, hurt: -0.02, kill: 0.4}
        defensive: {hit: 0.03, friendly_hit: -0.05, hurt: -0.1, death: -0.4, survival: 0.01}
      fade_to: 0.5
