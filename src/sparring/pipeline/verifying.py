"""Checks the simulator against recordings of the real game, or against its server."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from sparring.agents.agent import FINE_TUNED, RANDOM, has_trained
from sparring.core.devices import Backend
from sparring.core.files import check_writable, user_path, write_json
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.games.kit.game import KitGame
from sparring.live.interface import RuleCheck, Wire
from sparring.live.link import verify
from sparring.pipeline.context import Context
from sparring.pipeline.run import Run

SLIGHT = 1e-5  # of a field's size


def replay_traces(run: Run, game: Game, traces: str, backend: Backend) -> None:
    replay = game.replay(user_path(traces), backend)
    for difference in replay.differences:
        run.say(difference)
    run.report.update({name: value for name, value in asdict(replay).items() if value is not None})
    if replay.rounds:
        _count_rounds(run, replay.rounds, replay.rounds_matched or 0)
    _check_share(run, traces, replay.ticks_matched, replay.ticks, replay.required_share)


def probe_server(run: Run, wire: Wire, url: str, folder: Path | None) -> None:
    if folder:
        check_writable(folder / "map.json")
    drift = run.follow(
        "probes",
        "rounds" if wire.counts == "rounds" else "rooms",
        wire.drift(url, with_maps=folder is not None),
    )
    run.say(f"{url}, {drift.server}:")
    if drift.rules:
        run.say(f"{'rule':<15}{'server':>9}{'simulator':>11}  {'':<22}{'samples':>8}")
    for check in drift.rules:
        found = "-" if check.server is None else f"{check.server:z.2f}"
        row = f"{check.rule:<15}{found:>9}{check.simulator:>11.2f}  {check.unit:<22}"
        run.say(f"{row}{check.samples:>8}  {_verdict(check)}")
    failed = [c for c in drift.rules if not c.agrees and (c.samples or not c.needs_a_map)]
    differences = [_difference(check) for check in failed]
    for difference in drift.differences:
        run.say(difference)
    if drift.rounds:
        _count_rounds(run, *drift.rounds)
    run.report.update(
        server=drift.server,
        ticks=drift.ticks,
        ticks_matched=drift.ticks_matched,
        required_share=drift.required_share,
        rules=[asdict(check) | {"verdict": _verdict(check)} for check in drift.rules],
        differences=[*differences, *drift.differences],
    )
    if folder:
        _save_maps(run, folder, drift.maps)
    required = 0 if failed else drift.required_share  # a rule says more than a share does
    _check_share(run, url, drift.ticks_matched, drift.ticks, required)
    if failed:
        raise SparringError(f"{url} differs from the simulator: {'; '.join(differences)}")


def compare_with_real_game(context: Context, game: KitGame, url: str) -> None:
    """Over the link."""
    config, run, environment = context.config, context.run, context.environment
    trained = has_trained(game.spec, context.out, FINE_TUNED)
    strong = context.agent(config.team1 if trained else game.spec.scripted[-1], "team1")
    players, rooms = (strong, context.agent(RANDOM, "team2")), config.live.rooms
    series = config.matches or 2 * rooms, rooms, context.seed_for("live")
    playing = verify.record(game, url, environment, *players, *series)
    recordings = run.follow("live", "match-seconds", playing)
    job = environment.max_ships, recordings, config.live.tolerance, config.seed
    verdict = run.follow("compare", "matches", verify.compare(game, *job))

    run.say(f"{url}, played by {strong.label} and {RANDOM}:")
    for difference in verdict.differences:
        run.say(str(difference))
    first = asdict(verdict.differences[0]) if verdict.differences else None
    run.report.update(asdict(verdict), differences=list(map(str, verdict.differences)), first=first)
    if first:
        if max(each.gap for each in verdict.differences) < SLIGHT:
            run.say("these are slight: if they are only rounding, raise live.tolerance")
        raise SparringError(
            f"the real game at {url} and the copy part at tick {first['tick']} of match "
            f"{first['match']}, in {first['field']}"
        )
    run.say(f"all {verdict.ticks:,} ticks of {verdict.matches} matches agree with the copy")
    if verdict.by_chance:
        counts = ", ".join(f"{name} in {count:,}" for name, count in verdict.by_chance.items())
        run.say(f"left to chance, and so checked only for range and odds: {counts} ticks")
    if verdict.unchanged:
        run.say(f"never changed, and so not tested: {', '.join(verdict.unchanged)}")


def _count_rounds(run: Run, rounds: int, matched: int) -> None:
    run.report.update(rounds=rounds, rounds_matched=matched)
    run.say(f"{matched} of {rounds} rounds matched whole from their intents, scores included")


def _check_share(run: Run, source: str, matched: int, ticks: int, required: float) -> None:
    share = matched / max(ticks, 1)
    run.say(f"{matched:,} of {ticks:,} ticks matched ({share:.4%})")
    if share < required:
        raise SparringError(f"{source}: {share:.3%} of ticks matched, under {100 * required:g}%")


def _verdict(check: RuleCheck) -> str:
    return "same" if check.agrees else "differs" if check.samples else "not seen"


def _difference(check: RuleCheck) -> str:
    if check.server is None:
        return f"{check.rule} was never seen"
    return f"{check.rule} is {check.server:.4g} {check.unit}, not {check.simulator:.4g}"


def _save_maps(run: Run, folder: Path, maps: dict[str, str]) -> None:
    paths = []
    for name, text in maps.items():
        stem = re.sub(r"[^\w-]", "_", name)[:64] or "map"  # the server chose the name
        path, copies = folder / f"{stem}.json", 1
        while path.exists() and not _holds(path, text):  # it may have been edited
            copies += 1
            path = folder / f"{stem}_{copies}.json"
        write_json(path, json.loads(text))
        paths.append(str(path))
    run.report.update(maps=paths)
    run.say(f"saved {len(paths)} maps in {folder}")


def _holds(path: Path, text: str) -> bool:
    try:
        return bool(json.loads(path.read_bytes()) == json.loads(text))
    except ValueError:
        return False
