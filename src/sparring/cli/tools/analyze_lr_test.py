"""Plots a learning-rate range test, and suggests a rate: a tenth of where the loss levels off."""

import math
from collections.abc import Sequence

from sparring.cli.flags import ToolParser
from sparring.core.files import user_path
from sparring.errors import SparringError

FEW_UPDATES = 20  # below this, a curve is mostly chance


def analyze_lr_test(arguments: Sequence[str]) -> None:
    parser = ToolParser(description=__doc__)
    add = parser.add_argument
    add("run", nargs="?", metavar="RUN", help="a run's folder, its name, or its metrics.jsonl")
    add("--latest", action="store_true", help="the newest range test (the default)")
    add(
        "--max_lr",
        "--max-lr",
        type=float,
        default=math.inf,
        metavar="RATE",
        help="the highest rate to plot or to suggest",
    )
    add("--out", type=user_path, default=".", metavar="DIR", help="where runs/ is")
    add("--output", type=user_path, metavar="PNG", help="default: runs/RUN/lr_test.png")
    flags = parser.parse_args(arguments)
    if flags.latest and flags.run:
        raise SparringError(f"give {flags.run} or --latest, not both")
    # Imported late, so that --help does not wait for matplotlib.
    from sparring.analysis import range_test
    from sparring.analysis.pictures import check_png_path, save_png

    runs, max_lr = flags.out / "runs", flags.max_lr
    folder = flags.run and range_test.named_folder(flags.run, runs)
    test = range_test.read_range_test(folder or range_test.newest_range_test(runs))
    first, last = test.rates[[0, -1]]
    if not max_lr > first:
        raise SparringError(f"--max_lr {max_lr:g} must be above the test's first rate, {first:g}")
    output = flags.output or test.folder / "lr_test.png"
    check_png_path(output)
    reading = range_test.analyze(test)
    diverged, rate = reading.diverged_rate, reading.suggestion(max_lr)
    within = int((test.rates <= max_lr).sum())
    too_few = within < range_test.FEWEST_UPDATES
    save_png(
        range_test.plot_range_test(test, reading, rate, math.inf if too_few else max_lr), output
    )
    print(f"{test.folder}: {test.type}, {len(test.rates):,} updates from {first:.2g} to {last:.2g}")
    print(f"plot: {output}")

    if rate is None:
        change = "lower world_model.scheduler.start_lr"
        change = change if diverged else "raise world_model.scheduler.end_lr"
        raise SparringError(f"the loss never fell in {test.folder}, so no rate is best: {change}")
    if diverged:
        print(f"the loss stops falling at {reading.floor_rate:.2g}, and diverges at {diverged:.2g}")
    else:
        print("the loss never diverged, so this may be low: raise world_model.scheduler.end_lr")
    if len(test.rates) < FEW_UPDATES:
        print("so few updates give a rough answer: use more data, or raise world_model.epochs")
    if too_few:
        print(
            f"--max_lr leaves only {within} of the updates, so the plot shows them all: "
            f"world_model.scheduler.end_lr={max_lr:g} sweeps that range"
        )
    if rate != reading.suggestion():
        print(f"without --max_lr, the suggestion would be {reading.suggestion():g}")
    print(f"suggested learning rate: {rate:g} (use world_model.learning_rate={rate:g})")
