"""mode=models: list the registry's generations, show one, or compare several."""

from dataclasses import asdict

from sparring.analysis.catalogue import Catalogue
from sparring.config.compose import load_config
from sparring.pipeline.context import Context
from sparring.sources.stored import StoredSource


def run(context: Context) -> None:
    config, spec = context.config, context.source.spec
    catalogue, strongest = Catalogue(context.out, spec), spec.scripted[-1:]
    if config.models.show:
        same = "mode=models", f"game={config.game}", f"out={config.out}"  # these find any game
        generation = catalogue.find(config.models.show, "models.show")
        report, lines = catalogue.show(
            generation, lambda given: asdict(load_config("config", [*same, *given]))
        )
        following = ["mode=evaluate", f"team1={generation.id}", *(f"team2={n}" for n in strongest)]
    elif config.models.compare:
        chosen = [catalogue.find(name, "models.compare") for name in config.models.compare]
        report, lines = catalogue.compare(chosen)
        agents = ",".join([*(generation.id for generation in chosen), *strongest])
        following = [] if chosen[0].returns else ["mode=evaluate", f"agents=[{agents}]"]
    else:
        report, lines = catalogue.listing(config.group)
        shown = [catalogue.best or last for last in catalogue.generations[-1:]]
        following = ["mode=models", f"models.show={shown[0].id}"] if shown else ["mode=train"]
    if isinstance(context.source, StoredSource) and "mode=evaluate" in following:
        following = []  # only its own script can play it
    context.report.update(report)
    context.say("\n".join(lines))
    if following:
        context.suggest(*following)
