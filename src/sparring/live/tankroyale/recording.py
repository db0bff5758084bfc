"""Turns the ticks of a round into a data set's rows: each bot's view, and what it then did.

A bot's view owes nothing to the other seats of its row. So a round of more bots than a data set
has seats is stored as several matches, and recordings of all kinds of battle can be merged.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from sparring.data.layout import Rows
from sparring.games.interface import Game, Snapshot
from sparring.games.tankroyale import events
from sparring.games.tankroyale.arena import Message
from sparring.games.tankroyale.bot.controls import decides
from sparring.games.tankroyale.maps import document
from sparring.games.tankroyale.observation import ALIVE
from sparring.games.tankroyale.remote import Camera, Crew
from sparring.live.tankroyale.standings import Standings, result_of


def rows_of(
    game: Game, standings: Standings, ticks: Sequence[Message], scores: list[int], seats: int
) -> Iterator[tuple[str, Rows]]:
    """Each match's map, and its rows but for `map_ids`."""
    ids, count = standings.ids, len(standings.ids)
    places = {number: seat for seat, number in enumerate(ids)}
    crew, features, actions = Crew(standings.setup, standings.teams, range(count)), [], []
    for turn, tick in enumerate(ticks, 1):
        heard = {
            places[state["id"]]: (
                state,
                events.to_rows(events.sent_to(state["id"], tick["events"]), places),
            )
            for state in tick["botStates"]
        }
        crew.hear(turn, heard, explain=turn > 1)
        if turn > 1 and (decides(turn) or turn == len(ticks)):
            actions.append(crew.explained())
        if decides(turn) and turn < len(ticks):
            features.append(crew.features_BF.numpy().copy())
    results_B = np.array([result_of(scores, team) for team in standings.teams], np.float32)

    for first in range(0, count if actions else 0, seats):
        own = slice(first, first + seats)
        empty = seats - len(ids[own])
        camera, pictures = Camera(standings.setup, ids[own], standings.teams[own] + [0] * empty), []
        for turn, tick in enumerate(ticks[:-1], 1):
            if decides(turn):
                camera.look(tick["botStates"], tick["bulletStates"])
                pictures.append((camera.players_SF.copy(), camera.projectiles_AF.copy()))
        players_TSF, projectiles_TAF = map(np.stack, zip(*pictures, strict=True))
        alive_TS1, padding = players_TSF[..., ALIVE, None] > 0, ((0, 0), (0, empty), (0, 0))
        private_TSF, actions_TSH = (
            np.pad(np.stack(each)[:, own], padding) * alive_TS1 for each in (features, actions)
        )
        state = players_TSF, projectiles_TAF, private_TSF, np.zeros(len(pictures), np.int32)
        names = [each.name for each in standings.players[own]] + [""] * empty
        text = document(standings.setup, names)
        seen = game.observe(
            Snapshot(*map(torch.from_numpy, state)), game.read_maps([text], "the server")
        )
        rows = dict(zip(Snapshot._fields, state, strict=True))
        rows |= {"tokens": seen.tokens.numpy(), "action_masks": seen.masks.numpy()}
        rows |= dict.fromkeys(("actions", "expert_actions"), actions_TSH.astype(np.uint8))
        rows["agent_skills"] = np.ones(alive_TS1.shape[:2], np.float32)
        rows = {name: values[alive_TS1.any(axis=(1, 2))] for name, values in rows.items()}
        rows["rewards"] = np.zeros_like(rows["agent_skills"])
        rows["rewards"][-1, : seats - empty] = results_B[own]
        yield text, rows
