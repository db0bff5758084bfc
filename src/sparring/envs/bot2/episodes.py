"""bot2's rewards, endings and infos, for a batch of M matches."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.envs.bot2.inputs import LEARNER
from sparring.envs.bot2.options import Options

TRUNCATED = "max_timesteps"
Info = dict[str, Any]


class PlayerStats(NamedTuple):
    player_id: str
    player_name: str
    kills: int
    deaths: int


class Episodes:
    """The running episode of each match. Without `numbered`, names lack the match's number."""

    def __init__(self, options: Options, matches: int, names: list[str], numbered: bool) -> None:
        self._options, self._names, self._numbered = options, names, numbered
        self._steps_M = np.zeros(matches, np.int64)
        self._kills_M, self._deaths_M = np.zeros((2, matches), np.int64)
        self._infos = [self._info(m) for m in range(matches)]

    def reset_info(self, m: int) -> Info:
        room = {"room_id": f"room-{m}", "room_code": f"SIM{m}", "player_id": _player_id(m, LEARNER)}
        return room | self._number(m) | {"opponent_type": self._options.opponent_type}

    def restart(self, m: int) -> None:
        self._steps_M[m] = self._kills_M[m] = self._deaths_M[m] = 0
        self._infos[m] = self._info(m)

    def score(
        self, kills_MSS: NDArray[np.int32]
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_], list[Info]]:
        """Rewards, terminated, truncated and infos, from the kills by killer and victim."""
        weights, limit = self._options.rewards, self._options.endings.max_timesteps
        # Nobody kills itself, so the last seat will do even where there is no opponent.
        kills_M = kills_MSS[:, LEARNER, -1] - self._kills_M
        deaths_M = kills_MSS[:, -1, LEARNER] - self._deaths_M
        rewards_M = kills_M * float(weights.kill_reward) + deaths_M * float(weights.death_penalty)
        self._kills_M += kills_M
        self._deaths_M += deaths_M
        self._steps_M += 1

        truncated_M = self._steps_M >= (limit or np.inf)
        terminated_M = np.zeros_like(truncated_M)
        for m in np.flatnonzero(kills_M | deaths_M).tolist():
            self._infos[m] = self._info(m)
            terminated_M[m] = self._infos[m]["termination_reason"] is not None
        infos = [info.copy() for info in self._infos]
        for info, steps in zip(infos, self._steps_M.tolist(), strict=True):
            info["episode_step"] = info["episode_timesteps"] = steps
            info["stats"] = info["stats"].copy()
        for m in np.flatnonzero(truncated_M).tolist():  # in bot2, time comes before any other cause
            terminated_M[m], infos[m]["termination_reason"] = False, TRUNCATED
        return rewards_M + weights.timestep_penalty, terminated_M, truncated_M, infos

    def _info(self, m: int) -> Info:
        """All that changes only with a kill."""
        kills, deaths = int(self._kills_M[m]), int(self._deaths_M[m])
        suffix, scores = f"_{m}" if self._numbered else "", ((kills, deaths), (deaths, kills))
        players = [
            PlayerStats(_player_id(m, seat), f"{name}{suffix}", *scores[seat])
            for seat, name in enumerate(self._names)
        ]
        return {
            "episode_step": 0,
            "stats": {player.player_id: player for player in players},
            "episode_timesteps": 0,
            "episode_deaths": deaths,
            "episode_kills": kills,
            "episode_opponent_deaths": kills,
            "termination_reason": self._reason(kills, deaths),
            **self._number(m),
        }

    def _reason(self, kills: int, deaths: int) -> str | None:
        endings = self._options.endings
        causes = (
            ("max_deaths", deaths, endings.max_deaths),
            ("opponent_deaths", kills, endings.max_opponent_deaths),
            ("target_kills", kills, endings.target_kills),
            ("score_diff", abs(kills - deaths), endings.target_score_diff),
        )
        return next((name for name, count, limit in causes if limit and count >= limit), None)

    def _number(self, m: int) -> Info:
        return {"env_idx": m} if self._numbered else {}


def _player_id(m: int, seat: int) -> str:
    return f"player-{m}-{seat}"
