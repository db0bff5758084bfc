"""Runs training's feed over data sets, and checks it against a direct read of the files."""

from collections.abc import Sequence
from pathlib import Path

from sparring.cli.flags import ToolParser
from sparring.core.plain_text import plain, plain_errors
from sparring.core.progress import finish
from sparring.errors import SparringError, check_range

SHARES = 2
MAX_BATCH_ROWS = 1 << 16


def verify_data_loading(arguments: Sequence[str]) -> None:
    parser = ToolParser(
        description=__doc__, epilog="The exit status is 1 if a file is refused or a check fails."
    )
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="files, folders or globs (default: the newest under the working directory)",
    )
    parser.add_argument("--lanes", type=int, default=32, help="lanes to a batch (default 32)")
    parser.add_argument("--segment", type=int, default=32, help="rows to a lane (default 32)")
    parser.add_argument("--seed", type=int, default=0, help="of the shuffle (default 0)")
    flags = parser.parse_intermixed_args(arguments)
    check_range("--lanes", flags.lanes, 1, 4096)
    check_range("--segment", flags.segment, 2, min(1024, MAX_BATCH_ROWS // flags.lanes))
    check_range("--seed", flags.seed, 0, 2**63 - 1)
    with plain_errors():
        _verify(flags.files, flags.lanes, flags.segment, flags.seed)


def _verify(names: Sequence[str], lanes: int, length: int, seed: int) -> None:
    # Imported late, so that --help does not wait for torch.
    import numpy as np

    from sparring.analysis.loading import check_loading
    from sparring.data.corpus import Corpus
    from sparring.data.feed import Feed, shuffled
    from sparring.data.opening import game_of
    from sparring.data.sources import find_data_sets

    paths = find_data_sets(names, Path())
    game = game_of(paths[0])
    with Corpus(paths, game) as corpus:

        def new_feed() -> Feed:
            return shuffled(corpus.whole(), lanes, length, SHARES, np.random.default_rng(seed))

        print(plain("\n".join(map(str, paths))))
        print(f"checking {corpus.rows:,} rows in {new_feed().count:,} batches", flush=True)
        finish(corpus.verify())
        loading = check_loading(paths, game, new_feed)
    for check, fault in loading.faults.items():
        print(plain(f"FAILED  {check}: {fault}" if fault else f"ok      {check}"))
    print(
        f"the feed alone: {loading.rows_per_second:,.0f} rows/s; "
        f"peak memory of the process {loading.peak_bytes >> 20:,} MiB"
    )
    if failed := [f"{check} ({fault})" for check, fault in loading.faults.items() if fault]:
        raise SparringError(
            f"{len(failed)} of {len(loading.faults)} checks failed, the first being: {failed[0]}"
        )
