# What a kit game with derived features and no expert changes in configs/config.yaml.
# It learns by playing itself and its past selves, for under five minutes on two cores.
train:
  rl:
    policy_type: mlp
    tuned:
      mlp:
        steps: 30000000
        minibatches: 6
        epochs: 1  # a new step costs less than a second look at an old one
        learning_rate: 0.006
        value_weight: 0.5
    gamma: 0.99

league:
  generations: 6
  shares: {self: 0.85, scripted: 0.0, generations: 0.15}
  at_once: 2
  try_likeliest: true
