"""The agents that a request may name. No name is ever taken for a path."""

import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from sparring.agents.agent import BEST, CHAMPION, Agent, champion_path, find_weights, load_agent
from sparring.agents.levels import LEVELS, level_names
from sparring.agents.onnx_agent import load_onnx
from sparring.agents.registry import ID, Registry
from sparring.agents.standings import best_of, ratings_of
from sparring.core.vec_env import EXPERT
from sparring.errors import SparringError
from sparring.live.interface import Wire
from sparring.model.delay import Delayed, undelayed
from sparring.model.networks.policy import Policy

RULE_BASED, NEURAL = "rule_based", "neural_network"
DEFAULTS = {RULE_BASED: EXPERT, NEURAL: CHAMPION}


def generation_id(number: int) -> str:
    return f"ppo_gen_{number:03}"


class Catalog:
    """It reads files, so call it on a thread. Its errors go to strangers, and hold no path."""

    def __init__(self, wire: Wire, out: Path, onnx: bool) -> None:
        """With `onnx`, models run in onnxruntime, which beats torch but not the compiled path."""
        self.onnx, self._spec, self._scripted = onnx, wire.game.spec, wire.scripted
        self.levels = (*wire.scripted, *["scripted"] * (EXPERT in wire.scripted))
        self.shipped = [CHAMPION] * champion_path(self._spec).is_file()
        self._out, self._registry, self._lock = out, Registry(out, self._spec), threading.Lock()
        self._in_use: WeakValueDictionary[Path, Agent] = WeakValueDictionary()

    def type_of(self, name: str) -> str:
        return RULE_BASED if name in self.levels else NEURAL

    def agent(self, name: str) -> Agent:
        """Bots of the same weights get the same agent, and so share a batch."""
        if name in self.levels:
            return load_agent(name, self._spec, self._out)
        if name not in (CHAMPION, BEST, *LEVELS) and not ID.fullmatch(name):
            raise SparringError(
                f"model_id must be {CHAMPION}, {BEST}, {', '.join(LEVELS)}, a generation such as "
                f"{generation_id(3)}, or one of the levels {', '.join(self._scripted)}"
            )
        with self._lock:
            try:
                path = find_weights(name, self._spec, self._out, "model_id")
            except SparringError:
                raise SparringError(f"There is no model {name}: see /bots/models") from None
            try:
                agent = self._in_use.get(path) or self._load(path)
            except SparringError:
                cause = (
                    f"The weights of {name} cannot be loaded: mode=evaluate team1={name} says why"
                )
                raise SparringError(cause) from None
            self._in_use[path] = agent
            return agent

    def listing(self) -> list[dict[str, Any]]:
        """The champion, easy to hard, the generations from the oldest, and the scripted levels."""
        with self._lock:
            generations = self._registry.generations()
            ratings, best = ratings_of(self._registry), best_of(self._registry)
        trained = [
            {
                **self._entry(each.id),
                "generation": int(each.id.rpartition("_")[2]),
                "created_at": each.time,
                "run": each.run,
                "steps": each.steps,
                "verdict": each.verdict,
                "elo": round(ratings[each.id].elo) if each.id in ratings else None,
                "best": each is best,
            }
            for each in generations
        ]
        named = *self.shipped, *level_names(self._out, self._spec.name)
        return [*map(self._entry, named), *trained, *map(self._entry, self._scripted)]

    def _load(self, path: Path) -> Agent:
        agent = load_agent(str(path), self._spec, self._out)
        if not self.onnx:
            return agent
        from sparring.model.export.delayed_graph import with_delay  # they import an extra
        from sparring.model.export.onnx_graph import to_onnx

        assert isinstance(agent.policy, Policy | Delayed)
        policy, delay = undelayed(agent.policy)
        with tempfile.TemporaryDirectory() as folder:
            graph = Path(folder) / "model.onnx"
            graph.write_bytes(with_delay(to_onnx(policy), self._spec, delay))
            return replace(agent, policy=load_onnx(graph, self._spec))

    def _entry(self, name: str) -> dict[str, Any]:
        return {"model_id": name, "bot_type": self.type_of(name), "generation": None}
