"""Who plays in a game, and each round's scores, from what an observer is told."""

from sparring.games.tankroyale.arena import Message, Player, setup_of, teams_of


class Standings:
    def __init__(self, started: Message) -> None:
        entries = sorted(started["participants"], key=lambda each: each["id"])
        self.setup, self.sessions = (
            setup_of(started["gameSetup"]),
            [e["sessionId"] for e in entries],
        )
        self.players = [Player(e["id"], e.get("teamId"), name=str(e["name"])) for e in entries]
        self.ids, self.teams = [each.id for each in self.players], teams_of(self.players)
        self._totals = [0] * (max(self.teams) + 1)

    def scores(self, ended: Message) -> list[int]:
        """By team, of this round. The server gives running totals, so call it after each."""
        rows = {(row["isTeam"], row["id"]): int(row["totalScore"]) for row in ended["results"]}
        before, self._totals = self._totals, list(self._totals)
        for player, team in zip(self.players, self.teams, strict=True):
            self._totals[team] = rows[
                (False, player.id) if player.team is None else (True, player.team)
            ]
        return [now - old for now, old in zip(self._totals, before, strict=True)]


def result_of(scores: list[int], team: int) -> int:
    """1 for the top score, 0 for a share of it, and otherwise -1."""
    return -1 if scores[team] < max(scores) else int(scores.count(scores[team]) == 1)
