"""Makes replays of the matches that a simulator plays."""

from collections.abc import Callable, Sequence

from torch import Tensor

from sparring.core.vec_env import VecEnv
from sparring.games.interface import RUNNING, SimulatorEnv
from sparring.replays.replay import Keeper, Replay


class Recorder:
    """Follows one row of a simulator, from now to the end of its match."""

    def __init__(self, env: SimulatorEnv, row: int, names: Sequence[str]) -> None:
        snapshot, outcome = env.simulator.snapshot, env.simulator.outcome
        self._simulator, self._row, self._decisions = env.simulator, row, 0
        self.replay = Replay(env.game, env.maps.documents()[int(snapshot.map_ids[row])], names)
        players_SF, projectiles_AF = snapshot.players[row].cpu(), snapshot.projectiles[row].cpu()
        scores_S = outcome.kills[row] * (outcome.ended[row] == RUNNING)
        self.replay.add(0, players_SF, projectiles_AF, scores_S.cpu())

    def note(self) -> None:
        """Call it after each step, until the replay has its results."""
        outcome, row, replay = self._simulator.outcome, self._row, self.replay
        self._decisions += 1
        projectiles_AF = self._simulator.snapshot.projectiles[row].cpu().numpy()
        if outcome.ended[row] != RUNNING:  # the snapshot is of the next match already
            projectiles_AF = replay.moments[-1].projectiles
            replay.results = outcome.results[row].tolist()
        seconds = self._decisions * replay.game.spec.decision_seconds
        replay.add(seconds, outcome.players[row].cpu(), projectiles_AF, outcome.kills[row].cpu())


def record_series(
    names: tuple[str, str], keeper: Keeper
) -> Callable[[VecEnv, int, Tensor], Callable[[], None]]:
    """The `watch` of `play_matches` that hands its first matches to a keeper."""

    def watch(env: VecEnv, first: int, is_team1_MS: Tensor) -> Callable[[], None]:
        assert isinstance(env, SimulatorEnv)
        recorders = [
            Recorder(env, row, [names[not is1] for is1 in is_team1_S])
            for row, is_team1_S in enumerate(is_team1_MS[: max(keeper.matches - first, 0)].tolist())
        ]

        def note() -> None:
            for recorder in list(recorders):
                recorder.note()
                if recorder.replay.results is not None:
                    keeper.keep(recorder.replay)
                    recorders.remove(recorder)

        return note

    return watch
