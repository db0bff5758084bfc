# What dogfight changes in configs/config.yaml. A row of 4v4 holds four times the seats of a 1v1.
collect:
  massive: {rows: 150000}

world_model:
  lanes: 8
  threat_weight: 1.0  # the expert does not dodge
  two_step: false
