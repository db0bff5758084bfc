# What a kit game with derived features and no expert changes in configs/config.yaml.
# It learns by playing itself and its past selves, for under five minutes on two cores.
train:
  rl:
    policy_type: mlp
    tuned:
      mlp:
        steps: 24000000
        learning_rate: 0.003
        value_weight: 1.0
    gamma: 0.99

league:
  generations: 6
  shares: {self: 0.8, scripted: 0.0, generations: 0.2}
  at_once: 2
  matches: 200
