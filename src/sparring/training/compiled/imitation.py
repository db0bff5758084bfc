"""Pretraining's loss on actions and values, with its gradients and its counts of errors.

Shapes: H action heads.
"""

from sparring.kernels.rule import Array, f32
from sparring.model.fused.copies import clear
from sparring.model.fused.entry import entry
from sparring.model.fused.vectors import (
    ELEMENTS,
    floats_at,
    flush_denormals,
    if_less,
    load,
    restore_mode,
    splat,
    store,
    total,
)
from sparring.training.compiled import choices
from sparring.training.compiled.choices import Scheme, at, tally

# A decision's labels. Then come, of each head, the expert's action, and whether it counts (1)
# and is a change too (2).
RETURN, REAL, WEIGHT, ACTIONS = range(4)
# The sums. Each count of errors is followed by that of the chances, as is each head's after these.
SURPRISE, VALUE_LOSS, ACTION_ERRORS, _, CHANGE_ERRORS, _, ACTION_CHANGE_ERRORS, _, ERRORS = range(9)


def room_vectors(scheme: Scheme) -> int:
    """After the policy's block: the labels and the sums."""
    return ACTIONS + ERRORS + 4 * len(scheme.halves)


@entry
def differentiate(
    scheme: Scheme,
    near: Array,
    sums: Array,
    by_deviations: Array,
    addresses: tuple[int, ...],
    n: int,
    action_weight: float,
    value_weight: float,
) -> None:
    """Each weight is divided by that of all decisions. Actions within `near` are the same."""
    room, logits, values, by_logits, by_values, labels, marks = addresses
    mode, heads, block = flush_denormals(), len(scheme.halves), floats_at(room)
    own = block + choices.block_vectors(scheme) * ELEMENTS
    tallies, by_own = own + (ACTIONS + 2 * heads) * ELEMENTS, floats_at(by_deviations.ctypes.data)
    clear(tallies, len(sums) * ELEMENTS)
    clear(by_own, len(by_deviations))
    for i in range(0, n, ELEMENTS):
        count, any_wrong, most = min(n - i, ELEMENTS), splat(0), splat(0)
        choices.read(scheme, block, floats_at(logits), floats_at(marks), i, count)
        choices.turn(own, floats_at(labels), ACTIONS + 2 * heads, i, count)
        for head in range(heads):
            action, mark = at(own, ACTIONS + head), at(own, ACTIONS + heads + head)
            counts, changed = if_less(0, mark, 1, 0), if_less(1, mark, 1, 0)
            entropy, weight = choices.normalise(scheme, block, head), counts * at(own, WEIGHT)
            tally(tallies, SURPRISE, 0 - weight * choices.log_prob(scheme, block, head, action))
            miss = choices.likeliest(scheme, block, head) - action
            wrong = if_less(near[head], miss, counts, if_less(miss, -near[head], counts, 0))
            any_wrong, most = if_less(0, wrong, 1, any_wrong), if_less(most, mark, mark, most)
            tally(tallies, ERRORS + 2 * head, wrong)
            tally(tallies, ERRORS + 2 * head + 1, counts)
            tally(tallies, CHANGE_ERRORS, wrong * changed)
            tally(tallies, CHANGE_ERRORS + 1, changed)
            by = weight * -f32(action_weight), splat(0)
            choices.pull(scheme, block, head, action, entropy, by)
        choices.write(scheme, block, floats_at(by_logits), by_own, i, count)
        tally(tallies, ACTION_ERRORS, any_wrong)
        tally(tallies, ACTION_ERRORS + 1, if_less(0, most, 1, 0))
        tally(tallies, ACTION_CHANGE_ERRORS, if_less(1, most, any_wrong, 0))
        tally(tallies, ACTION_CHANGE_ERRORS + 1, if_less(1, most, 1, 0))
        error = (load(floats_at(values) + i, count) - at(own, RETURN)) * at(own, REAL)
        tally(tallies, VALUE_LOSS, error * error)
        store(floats_at(by_values) + i, 2 * error * value_weight, count)
    for term in range(len(sums)):
        sums[term] = total(at(tallies, term))
    restore_mode(mode)
