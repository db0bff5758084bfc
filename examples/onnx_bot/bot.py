"""Plays an exported bot with onnxruntime and numpy alone.

    python bot.py FOLDER

Observations are the game's to supply. Here they are the recorded ones in FOLDER/sample.npz, which
also says what torch made of them. match.py gives the same class a running game.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


class Bot:
    def __init__(self, folder, seed=0):
        config = json.loads(Path(folder, "config.json").read_text())
        self.game, self.inputs = config["game"], config["inputs"]
        self.heads = {head["name"]: head for head in config["heads"]}
        self.log_deviations = config.get("log_deviations")  # their limits, if a head is continuous
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)
        self.state, self.rng = None, np.random.default_rng(seed)

    def logits(self, seen):
        """`seen` has an array for each input but the state. Call this once at every decision."""
        if "state" in self.inputs and self.state is None:  # an MLP has none
            shape = *seen[next(iter(self.inputs))].shape[:2], self.inputs["state"]["shape"][2]
            self.state = np.zeros(shape, np.float32)
        feed = {name: self.state if name == "state" else seen[name] for name in self.inputs}
        logits, _value, *state = self.session.run(None, feed)
        self.state = state[0] if state else None
        return logits

    def sample(self, logits):
        """Actions [batch, seats, heads]."""
        ends = np.cumsum([head["size"] for head in self.heads.values()])
        parts = np.split(logits, ends[:-1], axis=-1)
        return np.stack(list(map(self.sample_head, self.heads.values(), parts)), axis=-1)

    def sample_head(self, head, logits):
        if "low" not in head:  # the largest of logits plus Gumbel noise is a sample
            return (logits + self.rng.gumbel(size=logits.shape)).argmax(axis=-1)
        unit = self.rng.normal(logits[..., 0], np.exp(logits[..., 1].clip(*self.log_deviations)))
        return np.interp(unit, (-1, 1), (head["low"], head["high"]))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python bot.py FOLDER, of sparring mode=export")
    bot, recorded = Bot(sys.argv[1]), dict(np.load(Path(sys.argv[1], "sample.npz")))
    difference = 0.0
    for step, expected in enumerate(recorded["logits"]):
        logits = bot.logits({name: array[step] for name, array in recorded.items()})
        print(step, dict(zip(bot.heads, bot.sample(logits)[0, 0].tolist(), strict=True)))
        difference = max(difference, np.abs(logits - expected).max())
    print(f"largest difference from torch: {difference:.1e}")
