"""The terms of PPO's loss on some decisions, with the gradients of their logits and values.

Shapes: M matches, T decisions, S seats, H action heads.
"""

import torch
from torch import Tensor

from sparring.kernels.rule import Array
from sparring.model.fused.copies import clear
from sparring.model.fused.entry import entry
from sparring.model.fused.functions import exp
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
from sparring.training.compiled.choices import Scheme, at, put, tally

# A decision's labels. Then come each head's action, whether that counted, and its log probability.
ADVANTAGE, RETURN, PRESENT, ACTIONS = range(4)
# The sums. Then come each head's entropy, and how often each counted.
GAIN, VALUE_LOSS, ENTROPY, ANCHOR_KL, APPROX_KL, CLIPPED, ENTROPIES = range(7)
# The settings. Each weight is divided by the number of decisions that its mean is over.
CLIP, GAIN_WEIGHT, VALUE_WEIGHT, ENTROPY_WEIGHT, ANCHOR_WEIGHT = range(5)


def labels(of_seats_MTS: tuple[Tensor, ...], of_heads_MTSH: tuple[Tensor, ...]) -> Tensor:
    return torch.cat((*(each[..., None] for each in of_seats_MTS), *of_heads_MTSH), dim=3)


def room_vectors(scheme: Scheme) -> int:
    """After the policy's block: the reference's, the labels, the entropies and the sums."""
    return choices.block_vectors(scheme) + ACTIONS + ENTROPIES + 6 * len(scheme.halves)


@entry
def differentiate(
    scheme: Scheme, addresses: tuple[int, ...], settings: Array, n: int, sums: Array
) -> None:
    """Adds to `sums`, which end in the gradients of the policy's own deviations."""
    room, logits, values, by_logits, by_values, all_labels, marks, all_references = addresses
    mode, heads, block = flush_denormals(), len(scheme.halves), floats_at(room)
    width, counted, terms = scheme.starts[heads], ACTIONS + heads, ENTROPIES + 2 * heads
    reference = block + choices.block_vectors(scheme) * ELEMENTS
    own = reference + choices.block_vectors(scheme) * ELEMENTS
    entropies = own + (ACTIONS + 3 * heads) * ELEMENTS
    tallies, by_own = entropies + heads * ELEMENTS, floats_at(sums.ctypes.data) + terms
    clear(tallies, terms * ELEMENTS)
    for i in range(0, n, ELEMENTS):
        count, log_ratio, acted = min(n - i, ELEMENTS), splat(0), splat(0)
        choices.read(scheme, block, floats_at(logits), floats_at(marks), i, count)
        choices.turn(own, floats_at(all_labels), ACTIONS + 3 * heads, i, count)
        if all_references:
            choices.turn(reference, floats_at(all_references), width, i, count)
        for head in range(heads):
            counts, entropy = at(own, counted + head), choices.normalise(scheme, block, head)
            log_prob = choices.log_prob(scheme, block, head, at(own, ACTIONS + head))
            log_ratio += counts * (log_prob - at(own, counted + heads + head))
            acted = if_less(0, counts, 1, acted)
            put(entropies, head, entropy)
            tally(tallies, ENTROPY, counts * entropy)
            tally(tallies, ENTROPIES + head, counts * entropy)
            tally(tallies, ENTROPIES + heads + head, counts)

        ratio, low, high = exp(log_ratio), 1 - settings[CLIP], 1 + settings[CLIP]
        gain = ratio * at(own, ADVANTAGE)
        limit = if_less(ratio, low, low, if_less(high, ratio, high, ratio)) * at(own, ADVANTAGE)
        by_log_ratio = if_less(limit, gain, 0, gain) * -settings[GAIN_WEIGHT]
        tally(tallies, GAIN, acted * if_less(limit, gain, limit, gain))
        tally(tallies, APPROX_KL, ratio - 1 - log_ratio)
        tally(tallies, CLIPPED, if_less(ratio, low, 1, if_less(high, ratio, 1, 0)))
        error = (load(floats_at(values) + i, count) - at(own, RETURN)) * at(own, PRESENT)
        tally(tallies, VALUE_LOSS, error * error)
        store(floats_at(by_values) + i, 2 * error * settings[VALUE_WEIGHT], count)

        for head in range(heads):
            counts = at(own, counted + head)
            if all_references:
                choices.normalise(scheme, reference, head)
                tally(tallies, ANCHOR_KL, counts * choices.diverge(scheme, block, reference, head))
            by = counts * by_log_ratio, counts * -settings[ENTROPY_WEIGHT]
            choices.pull(scheme, block, head, at(own, ACTIONS + head), at(entropies, head), by)
            if all_references:
                for c in range(width + scheme.starts[head], width + scheme.starts[head + 1]):
                    tally(block, c, counts * settings[ANCHOR_WEIGHT] * at(reference, c))
        choices.write(scheme, block, floats_at(by_logits), by_own, i, count)
    for term in range(terms):
        sums[term] += total(at(tallies, term))
    restore_mode(mode)
