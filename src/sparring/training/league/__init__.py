"""The league: rounds of PPO, with judging between."""
