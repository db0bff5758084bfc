"""mode=clean: show what takes the space under `out`, and delete the kinds that are named."""

from sparring.core.plain_text import table
from sparring.pipeline.context import Context
from sparring.runs.storage import (
    DELETABLE,
    KINDS,
    LEFTOVERS,
    OLD_DATA,
    delete,
    sizes,
    survey,
)


def run(context: Context) -> None:
    out, chosen = context.out, context.config.clean.delete
    found, freed = survey(out, chosen), 0
    if chosen:
        before = sum(sizes(found).values())
        delete(out, [path for kind in chosen for path in found[kind]])
        found = survey(out)
        freed = max(0, before - sum(sizes(found).values()))
    taken = sizes(found)
    paths = {kind: [str(path.absolute()) for path in found[kind]] for kind in DELETABLE}
    context.report.update(bytes=taken, freed_bytes=freed, deletable=paths)

    rows = [["kind", "MiB", "files", "can be deleted", ""]]
    for kind, meaning in KINDS.items():
        if found[kind]:
            deletable = "yes" if kind in DELETABLE else "no"
            rows.append([kind, _mib(taken[kind]), f"{len(found[kind]):,}", deletable, meaning])
    context.say(table(rows) if rows[1:] else f"Sparring keeps nothing in {out.absolute()}")
    if chosen:
        context.say(f"freed {_mib(freed)} MiB")
    elif spare := [kind for kind in (LEFTOVERS, OLD_DATA) if found[kind]]:
        context.say("nothing was deleted")
        context.suggest("mode=clean", f"clean.delete={','.join(spare)}")


def _mib(size: int) -> str:
    return f"{size / (1 << 20):,.1f}"
