# What tankroyale changes in configs/config.yaml.
collect:
  massive: {rows: 400000}
  skill: {expert_share: 0.3, lowest: 0.75}

world_model:
  blocks: 1
  state_weight: 0.0  # the game has no transitions
  value_weight: 0.0  # the data's returns lack PPO's shaping

train:
  rl:
    tuned:
      world_model:
        steps: 5000000
        learning_rate: 0.002
        entropy_weight: 0.0003  # a round has 400 decisions, over which more would outweigh its hits
        state_weight: 0.0
        opponents: &mix
          {self: 0.25, expert: 0.35, intermediate: 0.1, beginner: 0.05, patrol: 0.06, circler: 0.06, chaser: 0.08, turret: 0.05}
      scratch: {steps: 8000000, entropy_weight: 0.001, opponents: *mix}
      mlp: {steps: 12000000, entropy_weight: 0.001, opponents: *mix}
    gamma: 0.985
    gae_lambda: 0.93
    rewards:
      preset: dense
      presets:  # the game's own reward is 1 for the round's top score, and -1 for less
        dense: {game: 0.5, damage: 0.025, hurt: -0.02, spent: -0.004, friendly_hit: -0.2, death: -0.2}
      fade_to: 1.0
  validation:
    every_steps: 2500000
    rooms: 4
