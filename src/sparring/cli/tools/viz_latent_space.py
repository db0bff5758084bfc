"""Draws a model's latents in two dimensions, by PCA and PaCMAP, coloured by game features."""

import argparse
import difflib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sparring.cli.flags import ToolParser
from sparring.core.extras import require_extra
from sparring.core.files import user_path
from sparring.errors import SparringError, check_range

if TYPE_CHECKING:
    from sparring.core.source import Source

METHODS = ("pca", "pacmap")
FEWEST_POINTS, MOST_POINTS = 50, 200_000  # PaCMAP needs some 35 partners for each point


def viz_latent_space(arguments: Sequence[str]) -> None:
    flags = _parse(arguments)
    # Imported late, so that --help does not wait for torch.
    from sparring.agents.agent import find_weights
    from sparring.agents.registry import Registry
    from sparring.analysis.latents import default_features, feature_names, sample_latents
    from sparring.analysis.pictures import check_png_path, save_png
    from sparring.analysis.projections import pacmap, pca, plot_latents
    from sparring.data.opening import open_data_set
    from sparring.data.sources import find_data_sets
    from sparring.model.weights import load_policy

    game = _game(flags)
    known = feature_names(game.spec)
    if flags.list_features:
        print("\n".join(known))
        return
    names = list(dict.fromkeys(flags.color)) or default_features(game.spec)
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]}?" if close else "--list-features lists them"
            raise SparringError(f"--color {name} is no feature of {game.spec.name}: {hint}")
    if flags.method != "pca":
        require_extra("pacmap", "anything but --method pca")

    weights = find_weights(flags.weights or "most_recent_bc", game.spec, flags.out, "WEIGHTS")
    model = load_policy(weights, game.spec)
    runs = {each.id: each.run for each in Registry(flags.out, game.spec).generations()}
    output = (
        flags.output
        or flags.out / "runs" / runs.get(weights.stem, weights.stem) / "latent_space.png"
    )
    source = flags.data or find_data_sets([], flags.out, game.spec.name)[0]
    with open_data_set(source, game) as data:
        check_png_path(output)
        latents = sample_latents(model, game, data, names, flags.points, flags.seed)
    points_ND = latents.points_ND
    if len(points_ND) < FEWEST_POINTS:
        raise SparringError(
            f"{source} gives {len(points_ND)} points, and {FEWEST_POINTS} are needed: "
            "collect more rows"
        )
    if (points_ND == points_ND[0]).all():
        raise SparringError(f"{weights} gives the same latent everywhere: there is nothing to draw")

    sample = f"{len(points_ND):,} latents from {latents.matches:,} matches"
    print(f"{sample} of {source}, by {weights}", flush=True)
    projections = [pca(points_ND)] if flags.method != "pacmap" else []
    if flags.method != "pca":
        print("running PaCMAP", flush=True)
        projections.append(pacmap(points_ND, flags.seed))
    title = f"{weights.name}: {sample}\nGrey marks an action that could have no effect."
    save_png(plot_latents(projections, latents.features, title), output)
    print(f"plot: {output}")


def _game(flags: argparse.Namespace) -> "Source":
    from sparring.config.compose import default_game
    from sparring.data.latest import latest_data_set
    from sparring.data.opening import game_of
    from sparring.data.sources import find_data_sets
    from sparring.games.registry import game_names
    from sparring.sources.registry import load_source

    if flags.game:
        # A game that a Python function made is known only from its files.
        own = flags.game.lower() not in game_names() and latest_data_set(flags.out, flags.game)
        return game_of(own) if own else load_source(flags.game)
    try:
        source = flags.data or find_data_sets([], flags.out)[0]
    except SparringError:  # --list-features needs no data set, and all else says so later
        return load_source(default_game())
    return game_of(source)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = ToolParser(description=__doc__)
    add = parser.add_argument
    add("weights", nargs="?", metavar="WEIGHTS", help="a weights file, or most_recent_rl")
    add("--latest", action="store_true", help="the newest pretrained model (the default)")
    add("--data", type=user_path, metavar="FILE", help="a data set (default: the newest)")
    add(
        "--color",
        type=lambda text: text.replace(",", " ").split(),
        default=[],
        metavar="NAME,...",
        help="the features that colour the panels (default: value, expert actions, player state)",
    )
    add("--list-features", action="store_true", help="print the names that --color takes")
    add("--method", type=str.lower, choices=METHODS, help="only this projection (default: both)")
    add("--points", type=int, default=4000, help="how many latents (default 4000)")
    add("--seed", type=int, default=0, help="of the sample and of PaCMAP (default 0)")
    add("--game", help="the model's game (default: that of the data set)")
    add("--out", type=user_path, default=".", metavar="DIR", help="where data/ and models/ are")
    add("--output", type=user_path, metavar="PNG", help="default: runs/RUN/latent_space.png")
    flags = parser.parse_args(arguments)
    if flags.latest and flags.weights:
        raise SparringError(f"give {flags.weights} or --latest, not both")
    check_range("--points", flags.points, FEWEST_POINTS, MOST_POINTS)
    check_range("--seed", flags.seed, 0, 2**31 - 1)
    return flags
