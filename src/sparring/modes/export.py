"""mode=export: team1 as ONNX, in a folder for the Hugging Face Hub, with its measured results."""

import io
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from sparring.agents.agent import CHAMPION, Agent, find_weights, name_of
from sparring.agents.onnx_agent import load_onnx
from sparring.agents.onnx_session import Session
from sparring.analysis.model_card import FORMAT, Measured, model_card, model_config
from sparring.errors import SparringError
from sparring.evaluation.parity import compare, decision_seconds
from sparring.extras import require_extra
from sparring.files import check_writable, read_text, replacing, user_path
from sparring.games.interface import EXTERNAL
from sparring.model.policy import Policy
from sparring.model.weights import ONNX_FILE, WEIGHTS_FILE, load_policy
from sparring.modes.context import Context
from sparring.modes.evaluate import describe_maps, evaluate

DEFAULT_MATCHES = 200
CONFIG_FILE, CARD_FILE, SAMPLE_FILE = "config.json", "README.md", "sample.npz"
FILES = (CONFIG_FILE, WEIGHTS_FILE, SAMPLE_FILE, CARD_FILE, ONNX_FILE)
WRONG_BEYOND = 1e-2  # rounding stays far below this, even in a large model
MAX_CONFIG_BYTES = 1 << 20


def run(context: Context) -> None:
    config, spec = context.config, context.game.spec
    if config.team1.lower() in (*spec.scripted, "scripted"):
        raise SparringError(
            f"team1={config.team1} is scripted, and has no network to export: give a trained "
            "agent, such as most_recent_rl or champion"
        )
    require_extra("onnx", "mode=export")
    from sparring.model.onnx_graph import to_onnx

    weights = find_weights(config.team1, spec, context.out, "team1")
    # Training may replace the file while this runs.
    policy, contents = load_policy(weights, spec), {WEIGHTS_FILE: weights.read_bytes()}
    opponent, folder = context.agent(config.team2, "team2"), _folder(context)
    context.announce()
    if (name := Path(name_of(weights, spec, context.out)).name) == CHAMPION:
        context.say(f"exporting the champion that ships with {spec.name}: team1 can name another")

    # Nothing takes its name before all is measured, so a failure leaves an earlier export whole.
    with replacing(folder / ONNX_FILE) as graph:
        graph.write_bytes(to_onnx(policy))
        measured = _measure(context, policy, graph, opponent)
        np.savez_compressed(sample := io.BytesIO(), allow_pickle=False, **measured.parity.sample)
        contents |= {
            CONFIG_FILE: (json.dumps(model_config(policy), indent=2) + "\n").encode(),
            SAMPLE_FILE: sample.getvalue(),
            CARD_FILE: model_card(name, policy, context.game, measured).encode(),
        }
        for file in FILES[:-1]:
            with replacing(folder / file) as temporary:
                temporary.write_bytes(contents[file])

    difference = max(measured.parity.differences.values())
    context.say(f"as ONNX, {name} against {opponent.name}, on {measured.maps}:")
    context.say(str(measured.summary))
    context.say(
        f"within {difference:.1e} of torch over {measured.parity.steps:,} decisions; "
        f"one takes {measured.decision_ms:.2f} ms on one thread"
    )
    context.say(f"folder: {folder}")
    context.report.update(
        path=str(folder.absolute()),
        onnx=str(folder.absolute() / ONNX_FILE),
        team1=str(weights),
        team2=opponent.source,
        max_difference=difference,
        decision_ms=measured.decision_ms,
        **asdict(measured.summary),
    )
    context.suggest("mode=evaluate", f"team1={folder}", f"team2={config.team2}")


def _folder(context: Context) -> Path:
    """Only an earlier export is written over."""
    if (given := context.config.export.folder) is None:
        return context.out / "models" / context.game.spec.name / "export" / context.run_name
    folder = user_path(given)
    if folder.is_file():
        raise SparringError(f"export.folder={given} is a file: give a folder")
    taken = [name for name in FILES if (folder / name).exists()]
    if taken and not _holds_export(folder):
        raise SparringError(
            f"export.folder={given} has a {taken[0]} that no export wrote: choose another folder"
        )
    for name in taken:
        check_writable(folder / name)
    return folder


def _holds_export(folder: Path) -> bool:
    try:
        config = json.loads(read_text(folder / CONFIG_FILE, MAX_CONFIG_BYTES))
    except (SparringError, ValueError, RecursionError):
        return False
    return isinstance(config, dict) and config.get("format") == FORMAT


def _measure(context: Context, policy: Policy, graph: Path, opponent: Agent) -> Measured:
    config, game, environment = context.config, context.game, context.environment
    session, maps, seed = Session(graph), context.held_out_maps, context.seed_for("evaluate")
    stage = compare(policy, session, game, environment, maps, seed)
    parity = context.follow("compare", "decisions", stage)
    for output, difference in parity.differences.items():
        if not difference <= WRONG_BEYOND:
            raise SparringError(
                f"team1={config.team1} was not exported: as ONNX, its output {output} is up to "
                f"{difference:.2g} from torch's"
            )
    decision_ms = 1000 * decision_seconds(session, parity.sample)
    exported = Agent(config.team1, EXTERNAL, load_onnx(graph, game.spec))
    summary = evaluate(context, (exported, opponent), config.matches or DEFAULT_MATCHES)
    against, described = Path(opponent.name).name, describe_maps(context)
    return Measured(against, environment, described, config.seed, summary, parity, decision_ms)
