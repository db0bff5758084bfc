"""export.format=c: builds the whole bot as a library, and holds it to Sparring's own choices."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from sparring.core.extras import require_extra
from sparring.core.progress import Progress, Stage, rescaled
from sparring.core.source import EnvFactory, Source
from sparring.errors import SparringError
from sparring.evaluation.library_parity import DECISIONS, LibraryParity, compare_library
from sparring.games.embedding import Embeddable
from sparring.games.interface import Game
from sparring.model.delay import Delayed, undelayed
from sparring.model.export.c import examples
from sparring.model.export.c.binding import Library
from sparring.model.export.c.build import TARGETS, WASM, build, host_target
from sparring.model.export.c.interface import Interface
from sparring.model.export.c.page import STEP, PageGame, bot_script
from sparring.model.export.c.rules import compile_rules
from sparring.model.export.c.source import rule_calls, sources
from sparring.model.networks.policy import Policy

SAMPLE_MATCHES, SAMPLE_DECISIONS = 2, 100  # of each
PAGE = f"{WASM}/index.html"


class Built(NamedTuple):
    files: dict[str, bytes]
    parity: LibraryParity
    measured: str  # in words
    size: int  # of the largest library, in bytes

    @property
    def figures(self) -> dict[str, float]:
        """For the report."""
        parity = self.parity
        return {
            "bytes": self.size,
            "decisions": parity.decisions,
            "same_choices": parity.decisions - parity.ties,
            "max_difference": parity.difference,
            "decision_microseconds": parity.microseconds,
        }


def check_embeddable(game: Source) -> None:
    if not isinstance(game, Embeddable):
        raise SparringError(
            f"export.format=c is for towerfall, dogfight and games of the kit, whose rules it "
            f"compiles: for game={game.name}, leave export.format out"
        )
    require_extra("c", "export.format=c")
    host_target()


class Builder:
    """Compiles a bot's rules, and then builds it for any target."""

    def __init__(
        self, game: Game, actor: Policy | Delayed, name: str, page: PageGame | None = None
    ) -> None:
        assert isinstance(game, Embeddable)
        (policy, delay), embedding = undelayed(actor), game.embedding()
        self.interface = Interface(name, game.spec, embedding, delay)
        self._sources = sources(self.interface, policy, map(game.teams, embedding.players))
        step = {STEP: (page.call, page.buffers)} if page else {}
        self._rules = compile_rules(rule_calls(self.interface) | step)
        self.step = self._rules.pop(STEP, "")

    def build(self, target: str) -> dict[str, bytes]:
        return build(self.interface.library, self._sources, self._rules, target)


def c_files(actor: Policy | Delayed, envs: EnvFactory, name: str, seed: int) -> Stage[Built]:
    """Its steps are the libraries, and the comparison."""
    game, host, steps = envs.source, host_target(), len(TARGETS) + 1
    assert isinstance(game, Game)
    yield Progress(0, steps)
    page = PageGame(game, envs, seed)
    builder = Builder(game, actor, name, page)
    interface, built = builder.interface, {host: builder.build(host)}
    # Windows keeps the file of a library that is loaded.
    with tempfile.TemporaryDirectory(prefix="sparring-c-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, TARGETS[host].file.format(interface.library))
        path.write_bytes(built[host][path.name])
        stage = compare_library(actor, Library(path, interface), envs, seed)
        parity = yield from rescaled(stage, 1, steps, 1 / DECISIONS)
    for target in [each for each in TARGETS if each != host]:
        built[target] = builder.build(target)
        yield Progress(len(built) + 1, steps)

    ties = " (in the others, rounding tipped a tie)" * bool(parity.ties)
    measured = (
        f"on {host}, it chose as Sparring does in {parity.decisions - parity.ties:,} of "
        f"{parity.decisions:,} decisions{ties}, with logits within {parity.difference:.1e}; one "
        f"takes {parity.microseconds:.0f} microseconds"
    )
    samples = [
        each._replace(decisions=each.decisions[:SAMPLE_DECISIONS])
        for each in parity.samples
        if each.decisions
    ][:SAMPLE_MATCHES]
    (wasm,) = built[WASM].values()
    texts = {
        "README.md": interface.filled("README.md", measured=f"When it was exported, {measured}."),
        f"{interface.library}.h": interface.header(),
        "example.c": examples.example_program(interface, samples[0]),
        "check.c": examples.check_program(interface),
        "samples.txt": examples.samples_text(samples),
        f"{WASM}/{interface.library}.js": bot_script(interface, wasm),
        f"{WASM}/game.js": page.script(interface, builder.step),
        PAGE: interface.filled("index.html"),
    }
    files = {f"{target}/{n}": each for target, own in built.items() for n, each in own.items()}
    size = max(map(len, files.values()))
    return Built(files | {n: text.encode() for n, text in texts.items()}, parity, measured, size)
