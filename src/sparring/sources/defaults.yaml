# What any Gymnasium or PettingZoo environment changes in configs/config.yaml.
# Its steps are far dearer than a simulator's, so each is learnt from more often.
collect:
  small: {rows: 10000}
  massive: {rows: 50000}

world_model:
  epochs: 4
  lanes: 16
  value_weight: 0.0  # PPO scales the rewards, so its critic would have to unlearn these values

train:
  rl:
    tuned:
      world_model: &recipe
        steps: 200000
        minibatches: 4
        epochs: 4
        optimizer: adam
        learning_rate: 0.0005
        value_weight: 0.5
        entropy_weight: 0.01
        state_weight: 0.0
      scratch: *recipe
      mlp: {<<: *recipe, learning_rate: 0.003}  # at the others' rate, it learns far more slowly
    matches: 32
    gamma: 0.97
    gae_lambda: 0.9
    rewards:
      weights: {game: 0.1}  # rewards of 1 a step would give values that swamp the policy's loss
  evaluation:
    matches: 100
