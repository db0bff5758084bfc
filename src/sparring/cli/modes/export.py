"""mode=export: team1 as ONNX, in a folder for the Hugging Face Hub, with its measured results."""

from sparring.pipeline.context import Context
from sparring.pipeline.exporting import export


def run(context: Context) -> None:
    folder, team2 = export(context), [f"team2={context.config.team2}"] * context.has_winner
    context.suggest("mode=evaluate", f"team1={folder}", *team2)
