"""Writes team1 as ONNX, holds that to the network, plays it, and describes it."""

import io
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np

from sparring.agents.agent import CHAMPION, Agent, find_weights, name_of
from sparring.agents.onnx_agent import load_onnx
from sparring.analysis.model_card import Measured, model_card, model_config
from sparring.config.modes import GODOT, ONNX, C
from sparring.core.extras import require_extra
from sparring.core.files import replacing, sha256_of, user_path
from sparring.core.provenance import Provenance
from sparring.core.spaces import EnvSpec
from sparring.core.vec_env import EXTERNAL
from sparring.errors import SparringError
from sparring.evaluation.parity import compare, decision_seconds
from sparring.evaluation.results import Returns, Summary
from sparring.live.interface import has_wire, load_wire
from sparring.model.delay import Delayed, undelayed
from sparring.model.export.session import Session
from sparring.model.networks.policy import Policy
from sparring.model.weights import (
    ONNX_FILE,
    WEIGHTS_FILE,
    is_onnx,
    load_actor,
    read_header,
    save_policy,
)
from sparring.pipeline.context import Context
from sparring.pipeline.export_folder import CARD_FILE, SAMPLE_FILE, ExportFolder
from sparring.pipeline.exporting_c import PAGE, c_files, check_embeddable
from sparring.pipeline.judging import describe_maps, evaluate
from sparring.pipeline.public_config import public_config
from sparring.sources.godot.source import GodotSource
from sparring.sources.registry import has_name

DEFAULT_MATCHES = 200
WRONG_BEYOND = 1e-2  # rounding stays far below this, even in a large model


def export(context: Context) -> Path:
    """Returns the folder."""
    config, spec = context.config, context.source.spec
    if config.team1.lower() in (*spec.scripted, "scripted"):
        raise SparringError(
            f"team1={config.team1} is scripted, and has no network to export: give a trained "
            "agent, such as most_recent_rl or champion"
        )
    require_extra("onnx", "mode=export")
    if config.export.format == C:
        check_embeddable(context.source)
    from sparring.model.export.delayed_graph import with_delay
    from sparring.model.export.onnx_graph import to_onnx

    weights = find_weights(config.team1, spec, context.out, "team1")
    # Both now, since training may replace the file while this runs.
    actor, (provenance, steps) = load_actor(weights, spec), _public_stamp(weights, spec)
    policy, delay = undelayed(actor)
    opponent = context.agent(config.team2, "team2") if context.has_winner else None
    folder = context.out / "models" / spec.name / "export" / context.run_name
    folder = folder if config.export.folder is None else user_path(config.export.folder)
    for_godot, for_server = _for_godot(context, actor), _for_server(context, actor)
    more = for_godot | for_server
    ExportFolder(folder, spec.name, more)  # to refuse it before the work
    context.announce()
    if (name := Path(name_of(weights, spec, context.out)).name) == CHAMPION:
        context.say(f"exporting the champion that ships with {spec.name}: team1 can name another")
    library = None
    if config.export.format == C:
        stage = c_files(
            actor, context.held_out_envs, config.export.name, context.seed_for("evaluate")
        )
        library = context.follow("build", "steps", stage)
        more = {f"{C}/{file}": content for file, content in library.files.items()}

    # Nothing takes its name before all is written, so a failure leaves an earlier export whole.
    with ExitStack() as staged:
        graph = staged.enter_context(replacing(folder / ONNX_FILE))
        graph.write_bytes(with_delay(to_onnx(policy), spec, delay))
        measured = _measure(context, actor, graph, opponent)
        copy = staged.enter_context(replacing(folder / WEIGHTS_FILE))
        save_policy(actor, copy, provenance, steps)
        np.savez_compressed(sample := io.BytesIO(), allow_pickle=False, **measured.parity.sample)
        contents = {ONNX_FILE: graph.read_bytes(), WEIGHTS_FILE: copy.read_bytes()}
        contents |= {SAMPLE_FILE: sample.getvalue(), **more}
        stock = _as_stock(context, policy) if any(map(is_onnx, map(Path, more))) else None
        card = model_card(name, actor, context.source, measured)
        # Read again, since the card may have been edited in the meantime.
        texts = ExportFolder(folder, spec.name, more).describe(model_config(actor), card, contents)
        for file, content in {SAMPLE_FILE: contents[SAMPLE_FILE], **more, **texts}.items():
            (written := staged.enter_context(replacing(folder / file))).write_bytes(content)
            if content.startswith(b"#!"):
                written.chmod(written.stat().st_mode | 0o111)

    difference = max(measured.parity.differences.values())
    against = f" against {opponent.name}" if opponent else ""
    context.say(f"as ONNX, {name}{against}, on {measured.maps}:")
    context.say(measured.summary.describe(spec))
    context.say(
        f"within {difference:.1e} of torch over {measured.parity.steps:,} decisions; "
        f"one takes {measured.decision_ms:.2f} ms on one thread"
    )
    if texts[CARD_FILE].decode().splitlines() != card.text.splitlines():
        context.say(f"{CARD_FILE} keeps your edits: check that they hold for these weights")
    if for_server:
        context.say(
            f"bot directory: {folder / config.export.name}; give the GUI {folder} as a root"
        )
        context.report.update(bot=str(folder.absolute() / config.export.name))
    if for_godot:
        context.say(f"for Godot, copy {folder / GODOT} into the project, and add its player.gd")
        context.report.update(godot=str(folder.absolute() / GODOT))
    if library:
        context.say(f"as a C library of at most {library.size / 1e6:.2f} MB: {library.measured}")
        context.say(
            f"begin with {folder / C / CARD_FILE}, or open {folder / C / PAGE} in a browser"
        )
        context.report.update(c={"path": str(folder.absolute() / C), **library.figures})
    elif (folder / C / CARD_FILE).exists():
        context.say(f"{folder / C} is from an earlier export: export.format={C} builds it anew")
    if stock:
        forgets = ", and no memory" * bool(policy.state_shapes)
        context.say(f"as the plug-in plays ONNX, with the likeliest action{forgets}:\n{stock}")
        context.report.update(stock=asdict(stock))
    context.say(f"folder: {folder}")
    context.report.update(
        path=str(folder.absolute()),
        onnx=str(folder.absolute() / ONNX_FILE),
        team1=str(weights),
        **({"team2": opponent.source} if opponent else {}),
        max_difference=difference,
        decision_ms=measured.decision_ms,
        **asdict(measured.summary),
    )
    return folder


def _for_godot(context: Context, policy: Policy | Delayed) -> dict[str, bytes]:
    """The files that the format adds."""
    is_godot, asked = isinstance(context.source, GodotSource), context.config.export.format
    if asked == GODOT and not is_godot:
        raise SparringError(
            f"export.format={GODOT} is for a bot of game=godot:PATH or godot:editor"
        )
    if asked == ONNX or not is_godot:
        return {}
    from sparring.model.export.godot.files import godot_files

    return {f"{GODOT}/{name}": content for name, content in godot_files(policy).items()}


def _for_server(context: Context, policy: Policy | Delayed) -> dict[str, bytes]:
    """The files of a bot that joins the game's server by itself, if its wire has such a format."""
    config, asked = context.config, context.config.export.format
    wire = load_wire(config.game) if has_name(context.source) and has_wire(config.game) else None
    if wire and wire.export_format and asked in (None, wire.export_format):
        return wire.bot_files(policy, config.export.name)
    if asked not in (None, ONNX, C, GODOT):
        raise SparringError(f"export.format={asked} is for a bot of game={asked}")
    return {}


def _as_stock(context: Context, policy: Policy) -> Summary | Returns:
    from sparring.model.export.godot.files import AsStock

    bot = Agent(context.config.team1, EXTERNAL, AsStock(policy))
    return evaluate(context.run, context, (bot, bot), context.config.matches or DEFAULT_MATCHES)


def _public_stamp(weights: Path, spec: EnvSpec) -> tuple[Provenance, int]:
    """And the steps that the weights were trained for."""
    header = read_header(weights)
    try:
        config, seed = public_config(header["config"], spec), int(header["seed"])
        return Provenance(spec.name, spec.rules_version, seed, config), int(header["steps"])
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise SparringError(f"{weights} is damaged: its header holds no run's config") from error


def _measure(
    context: Context, policy: Policy | Delayed, graph: Path, opponent: Agent | None
) -> Measured:
    config, session = context.config, Session(graph)
    stage = compare(policy, session, context.held_out_envs, context.seed_for("evaluate"))
    parity = context.follow("compare", "decisions", stage)
    for output, difference in parity.differences.items():
        if not difference <= WRONG_BEYOND:
            raise SparringError(
                f"team1={config.team1} was not exported: as ONNX, its output {output} is up to "
                f"{difference:.2g} from torch's"
            )
    decision_ms = 1000 * decision_seconds(session, parity.sample)
    exported = Agent(config.team1, EXTERNAL, load_onnx(graph, policy.spec))
    teams = exported, opponent or exported
    summary = evaluate(context.run, context, teams, config.matches or DEFAULT_MATCHES)
    against = Path(opponent.name).name if opponent else None
    setting = context.environment, describe_maps(context), config.seed
    return Measured(against, *setting, summary, parity, decision_ms, sha256_of(graph))
