"""Gives bot.py a running game: one match against a player that acts at random.

    python match.py FOLDER

Sparring's PettingZoo environment stands in for your game, and takes no part in the decisions.
"""

import sys

import numpy as np
from bot import Bot

from sparring.envs import parallel_env

if len(sys.argv) != 2:
    sys.exit("usage: python match.py FOLDER, of sparring mode=export")
bot = Bot(sys.argv[1])
env = parallel_env(bot.game, observation="tokens", max_ships=2, generated_maps=4, held_out=True)
observations, infos = env.reset(seed=0)
(ours, theirs), first = env.agents, True
env.action_space(theirs).seed(0)
while env.agents:
    # Each player's view lists itself first, and the network takes all in one order.
    own, other = observations[ours], observations[theirs]
    seen = {
        "tokens": own["tokens"],
        "player_edges": np.stack([own["edges"][[0, 1]], other["edges"][[1, 0]]]),
        "projectile_edges": np.stack([own["edges"][2:], other["edges"][2:]]),
        "first": np.array(first),
    }
    if "private" in own:  # the other's are not ours to know, and do not matter
        seen["private"] = np.stack([own["private"], np.zeros_like(own["private"])])
    logits = bot.logits({name: array[None] for name, array in seen.items()})
    actions = {ours: bot.sample(logits)[0, 0], theirs: env.action_space(theirs).sample()}
    (observations, _, _, _, infos), first = env.step(actions), False
outcome = {1: "won", 0: "drew", -1: "lost"}[infos[ours]["result"]]
print(f"the bot {outcome}, by {infos[ours]['kills']} kills to {infos[theirs]['kills']}")
