# What any game that runs its own rules changes in configs/config.yaml.
# Its steps are far dearer than a simulator's, so each is learnt from more often.
collect:
  small: {rows: 10000}
  massive: {rows: 50000}

world_model:
  blocks: 1
  epochs: 4
  lanes: 16
  value_weight: 0.0  # PPO scales the rewards, so its critic would have to unlearn these values

train:
  rl:
    tuned:
      world_model: &recipe
        steps: 1000000  # of a league, and over which a pretrained start's anchor fades
        minibatches: 4
        epochs: 3
        optimizer: muon
        learning_rate: 0.002
        value_weight: 3.0
        entropy_weight: 0.002
        state_weight: 0.0
      scratch: *recipe
      mlp: *recipe
    patience: 100000
    target_kl: 0.04
    gamma: 0.99
    gae_lambda: 0.95
    rewards:
      team_share: 0.0
  evaluation:
    matches: 100
