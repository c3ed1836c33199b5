"""Paragraph Vector by stochastic gradient descent, one word at a time, with negative sampling.

With h the hidden vector of a position and v the output vectors, the position's loss is
-log sigmoid(h.v_word) - the sum over its noise words of log sigmoid(-h.v_noise).

    DBOW        h = d
    MEAN        h = (d + sum of the n context words' w) / (n + 1)
    ATTENTION   h = (d + n sum of a_j w_j) / (n + 1), with a = softmax over j of d'A w_j. At A = 0 it is MEAN.
    CONCAT      h = [d; w before ...; w after ...], with the padding token beyond the ends

As in word2vec, whatever is averaged into h takes a step of n + 1 times its gradient.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .draws import GOLDEN, draw, mix, u64
from .lanes import (
    LANES,
    add,
    aligned_zeros,
    assign,
    assume,
    compiled,
    dot,
    exp,
    f32,
    inlined,
    load,
    padded,
    prefetch,
    product,
    splat,
    store,
    total,
)

DBOW, MEAN, ATTENTION, CONCAT = range(4)
BLOCK = 32
"""Noise words are drawn for this many positions at once, and attention's query stays fixed for as many."""
AHEAD = 2
"""Output rows are fetched this many positions before they are needed."""
CURVATURE = f32(20)
"""Roughly the most that a position's loss curves with h."""
MOST_SCORE_STEP = f32(0.3)
"""Common words have long vectors, so an ordinary step of attention's query can swing their scores ever wider."""
GROUP = 3
"""Output rows that share one sweep over the hidden vector."""


class Recipe(NamedTuple):
    window: int
    negatives: int
    pad: int
    learn_words: bool
    score_share: float
    """Of the step that reaches d, w and A through attention's scores. The loss is far more curved that way."""
    matrix_share: float
    """Of that again, for A, which every position moves."""


class Words(NamedTuple):
    """The matrices as one thread sees them. Its row for a word below `own` is that word plus `offset`."""

    inputs_VD: np.ndarray
    outputs_VH: np.ndarray
    attention_DD: np.ndarray
    own: int = 0
    offset: int = 0


class Chances(NamedTuple):
    aliases_V: np.ndarray
    """For drawing noise words."""
    keep_V: np.ndarray
    """A word is used if 32 random bits are below this. It is 0 for words that training never saw."""


class Scratch(NamedTuple):
    words_T: np.ndarray
    targets_PK: np.ndarray
    signs_PK: np.ndarray
    """1 for the word, -1 for noise, and 0 for what is to count for nothing."""
    slopes_K: np.ndarray
    weights_W: np.ndarray
    vectors_4H: np.ndarray
    sums_2PD: np.ndarray
    """Running sums of words and of steps, from which MEAN has any window's at the cost of one subtraction."""
    loss_2: np.ndarray
    """The loss is the first number plus the logarithm of the second, which saves taking one for every word."""

    @classmethod
    def fitting(cls, recipe: Recipe, words: Words, longest: int) -> "Scratch":
        targets, span = -(-(recipe.negatives + 1) // GROUP) * GROUP, 2 * recipe.window + 1
        return cls(
            np.empty(longest, np.int64),
            np.zeros((BLOCK + AHEAD, targets), np.int64),
            aligned_zeros(BLOCK, padded(targets)),
            aligned_zeros(1, padded(targets))[0],
            aligned_zeros(1, padded(span))[0],
            aligned_zeros(4, words.outputs_VH.shape[1]),
            aligned_zeros(2 * (BLOCK + span), words.inputs_VD.shape[1]).reshape(2, BLOCK + span, -1),
            np.zeros(16),  # a cache line of its own
        )


@cache
def kernel(variant: int, width: int, negatives: int) -> Callable[..., None]:
    """Compiled on first use for these sizes, so that the loops over a vector unroll; and then kept on disk."""
    targets = -(-(negatives + 1) // GROUP) * GROUP

    def fit(
        recipe: Recipe,
        words: Words,
        chances: Chances,
        scratch: Scratch,
        ids_N: np.ndarray,
        offsets_B: np.ndarray,
        documents_RD: np.ndarray,
        rows_B: np.ndarray,
        seeds_B: np.ndarray,
        rates_E: np.ndarray,
        results_B2: np.ndarray,
    ) -> None:
        """Make a pass over each document for each rate. `results_B2` gets the last one's summed loss and its words."""
        assume(recipe.negatives == negatives)
        assume(scratch.targets_PK.shape[1] == targets)
        assume(len(scratch.slopes_K) == -(-targets // LANES) * LANES)
        assume(documents_RD.shape[1] == width)
        assume(words.inputs_VD.shape[1] == width)
        if variant != CONCAT:
            assume(words.outputs_VH.shape[1] == width)
            assume(scratch.vectors_4H.shape[1] == width)
        for number in range(len(rows_B)):
            state, vector_D = seeds_B[number], documents_RD[rows_B[number]]
            for rate in rates_E:
                words_T, state = _kept(words, chances, scratch, ids_N[offsets_B[number] : offsets_B[number + 1]], state)
                length, scratch.loss_2[0], scratch.loss_2[1] = len(words_T), 0, 1
                for start in range(0, length, BLOCK):
                    block = Block(words_T, start, min(start + BLOCK, length), vector_D, rate)
                    state = _draw_targets(recipe, words, chances, scratch, block, state)
                    if variant == DBOW:
                        _dbow(recipe, words, scratch, block)
                    elif variant == MEAN:
                        _mean(recipe, words, scratch, block)
                    elif variant == ATTENTION:
                        _attention(recipe, words, scratch, block)
                    else:
                        _concat(recipe, words, scratch, block)
                results_B2[number, 0], results_B2[number, 1] = scratch.loss_2[0] + math.log(scratch.loss_2[1]), length

    # Its own files on disk: processes that compiled two kernels of one name at once could swap them.
    fit.__qualname__ = f"fit_{variant}_{width}_{negatives}"
    return compiled(fit)


class Block(NamedTuple):
    """Consecutive positions of a document."""

    words_T: np.ndarray
    start: int
    stop: int
    vector_D: np.ndarray
    rate: np.float32


@inlined
def _row(words: Words, word: Any) -> Any:
    return np.int64(word) + words.offset * (np.int64(word) < words.own)


@inlined
def _kept(words: Words, chances: Chances, scratch: Scratch, ids_T: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
    """The rows of the words that subsampling leaves; or if it leaves none, of all that are known."""
    length, words_T = 0, scratch.words_T
    for attempt in range(2):
        for word in ids_T:
            keep = chances.keep_V[word]
            if keep > 0:
                state += GOLDEN
                words_T[u64(length)] = _row(words, word)
                length += (mix(state) >> u64(32) < keep) | (attempt > 0)
        if length:
            break
    return words_T[:length], state


@inlined
def _draw_targets(recipe: Recipe, words: Words, chances: Chances, scratch: Scratch, block: Block, state: Any) -> Any:
    for place in range(block.stop - block.start):
        targets_K, signs_K, word = (
            scratch.targets_PK[place],
            scratch.signs_PK[place],
            block.words_T[block.start + place],
        )
        targets_K[0], signs_K[0] = word, 1
        for slot in range(1, len(targets_K)):
            noise = word
            if slot <= recipe.negatives:
                state += GOLDEN
                noise = _row(words, draw(chances.aliases_V, mix(state)))
            targets_K[slot], signs_K[slot] = noise, -f32(noise != word)
    for place in range(AHEAD):
        for target in scratch.targets_PK[place]:
            prefetch(words.outputs_VH[u64(target)])
    return state


@inlined
def _dbow(recipe: Recipe, words: Words, scratch: Scratch, block: Block) -> None:
    step_D = scratch.vectors_4H[1]
    for place in range(block.stop - block.start):
        _predict(recipe, words, scratch, place, block.vector_D, block.rate)
        add(block.vector_D, f32(1), step_D)


@inlined
def _mean(recipe: Recipe, words: Words, scratch: Scratch, block: Block) -> None:
    words_T, start, stop, vector_D, rate = block
    window, inputs_VD = recipe.window, words.inputs_VD
    hidden_D, step_D, words_PD, steps_PD = (
        scratch.vectors_4H[0],
        scratch.vectors_4H[1],
        scratch.sums_2PD[0],
        scratch.sums_2PD[1],
    )
    low, high = max(0, start - window), min(len(words_T), stop + window)
    for place in range(low, high):
        prefetch(inputs_VD[u64(words_T[u64(min(place + 2 * AHEAD, high - 1))])])
        before_D, after_D, word_D = (
            words_PD[u64(place - low)],
            words_PD[u64(place - low + 1)],
            inputs_VD[u64(words_T[u64(place)])],
        )
        for k in range(0, len(vector_D), LANES):
            store(after_D, k, load(before_D, k) + load(word_D, k))
    for place in range(start, stop):
        first, last = max(low, place - window) - low, min(high, place + window + 1) - low
        first_D, last_D, own_D = words_PD[u64(first)], words_PD[u64(last)], inputs_VD[u64(words_T[u64(place)])]
        share = splat(f32(1) / f32(last - first))
        for k in range(0, len(vector_D), LANES):
            store(hidden_D, k, (load(last_D, k) - load(first_D, k) - load(own_D, k) + load(vector_D, k)) * share)
        _predict(recipe, words, scratch, place - start, hidden_D, rate)
        before_D, after_D = steps_PD[u64(place - start)], steps_PD[u64(place - start + 1)]
        for k in range(0, len(vector_D), LANES):
            store(after_D, k, load(before_D, k) + load(step_D, k))
            store(vector_D, k, load(vector_D, k) + load(step_D, k))
    for place in range(low, high if recipe.learn_words else low):
        first, last = max(start, place - window) - start, min(stop, place + window + 1) - start
        own, inside = min(max(place - start, 0), stop - start), start <= place < stop
        first_D, last_D, word_D = steps_PD[u64(first)], steps_PD[u64(last)], inputs_VD[u64(words_T[u64(place)])]
        before_D, after_D = steps_PD[u64(own)], steps_PD[u64(own + inside)]
        for k in range(0, len(vector_D), LANES):
            around = (load(last_D, k) - load(after_D, k)) + (load(before_D, k) - load(first_D, k))
            store(word_D, k, load(word_D, k) + around)


@inlined
def _attention(recipe: Recipe, words: Words, scratch: Scratch, block: Block) -> None:
    words_T, start, stop, vector_D, rate = block
    inputs_VD, attention_DD, weights_W = words.inputs_VD, words.attention_DD, scratch.weights_W
    hidden_D, step_D = scratch.vectors_4H[0], scratch.vectors_4H[1]
    query_D, query_step_D = scratch.vectors_4H[2], scratch.vectors_4H[3]
    assign(query_D, f32(0), vector_D)
    assign(query_step_D, f32(0), vector_D)
    for row in range(len(vector_D)):
        add(query_D, vector_D[row], attention_DD[row])
    for place in range(start, stop):
        first = max(0, place - recipe.window)
        context_W, own = words_T[first : place + recipe.window + 1], place - first
        prefetch(inputs_VD[words_T[min(place + recipe.window + AHEAD, len(words_T) - 1)]])
        _weigh(weights_W, query_D, inputs_VD, context_W, own)
        share = f32(1) / f32(len(context_W))
        assign(hidden_D, share, vector_D)
        for slot in range(len(context_W)):
            add(hidden_D, share * weights_W[slot], inputs_VD[u64(context_W[slot])])
        _predict(recipe, words, scratch, place - start, hidden_D, rate)
        # The weighted mean of step.w, which the softmax's gradient subtracts from each.
        usual = (dot(step_D, hidden_D) / share - dot(step_D, vector_D)) / f32(max(1, len(context_W) - 1))
        for slot in range(len(context_W)):
            word_D = inputs_VD[u64(context_W[slot])]
            # The loss curves with the square of a word's weight. A large one gets about the step of an implicit method.
            excess = max(weights_W[slot] * weights_W[slot] - f32(1), f32(0))
            weight = splat(weights_W[slot] / (f32(1) + CURVATURE * rate * share * excess))
            score_step = weight * splat(f32(recipe.score_share) * (dot(step_D, word_D) - usual))
            for k in range(0, len(vector_D), LANES):
                store(query_step_D, k, load(query_step_D, k) + score_step * load(word_D, k))
                if recipe.learn_words:
                    store(word_D, k, load(word_D, k) + weight * load(step_D, k) + score_step * load(query_D, k))
        add(vector_D, f32(1), step_D)
    _move_query(recipe, words, scratch, block)


@inlined
def _move_query(recipe: Recipe, words: Words, scratch: Scratch, block: Block) -> None:
    """Pass the query's step on to d and A, shortened if it would change a score by more than MOST_SCORE_STEP."""
    words_T, start, stop, vector_D, _ = block
    change_D, step_D, query_step_D = scratch.vectors_4H[0], scratch.vectors_4H[1], scratch.vectors_4H[3]
    attention_DD, matrix_share = words.attention_DD, f32(recipe.matrix_share * recipe.learn_words)
    assign(change_D, matrix_share * dot(vector_D, vector_D), query_step_D)
    for row in range(len(vector_D)):
        step_D[row] = dot(attention_DD[row], query_step_D)
        add(change_D, step_D[row], attention_DD[row])
    largest = MOST_SCORE_STEP
    for word in words_T[start:stop]:
        largest = max(largest, abs(dot(change_D, words.inputs_VD[u64(word)])))
    kept = MOST_SCORE_STEP / largest
    for row in range(len(vector_D) * recipe.learn_words):
        add(attention_DD[row], kept * matrix_share * vector_D[row], query_step_D)
    add(vector_D, kept, step_D)


@inlined
def _weigh(weights_W: np.ndarray, query_D: np.ndarray, inputs_VD: np.ndarray, context_W: np.ndarray, own: int) -> None:
    """The predicted word gets 0, and the others' weights have a mean of 1."""
    top, summed = f32(-1e30), f32(1e-30)
    for slot in range(len(context_W)):
        weights_W[slot] = f32(-1e30) if slot == own else dot(query_D, inputs_VD[u64(context_W[slot])])
        top = max(top, weights_W[slot])
    for slot in range(0, len(context_W), LANES):
        store(weights_W, slot, exp(load(weights_W, slot) - splat(top)))
    weights_W[own] = 0
    for slot in range(len(context_W)):
        summed += weights_W[slot]
    assign(weights_W, f32(len(context_W) - 1) / summed, weights_W)


@inlined
def _concat(recipe: Recipe, words: Words, scratch: Scratch, block: Block) -> None:
    words_T, start, stop, vector_D, rate = block
    hidden_H, step_H, width = scratch.vectors_4H[0], scratch.vectors_4H[1], len(vector_D)
    for place in range(start, stop):
        assign(hidden_H[:width], f32(1), vector_D)
        for slot in range(1, 2 * recipe.window + 1):
            word_D = words.inputs_VD[_beside(recipe, words, words_T, place, slot)]
            assign(hidden_H[slot * width : (slot + 1) * width], f32(1), word_D)
        _predict(recipe, words, scratch, place - start, hidden_H, rate)
        add(vector_D, f32(1), step_H)
        for slot in range(1, 2 * recipe.window * recipe.learn_words + 1):
            add(words.inputs_VD[_beside(recipe, words, words_T, place, slot)], f32(1), step_H[slot * width :])


@inlined
def _beside(recipe: Recipe, words: Words, words_T: np.ndarray, place: int, slot: int) -> int:
    other = place - recipe.window + slot - (slot <= recipe.window)
    return words_T[other] if 0 <= other < len(words_T) else _row(words, recipe.pad)


@inlined
def _predict(recipe: Recipe, words: Words, scratch: Scratch, place: int, hidden_H: np.ndarray, rate: Any) -> None:
    """At a place in the block: adds to the loss, moves the output vectors, and leaves h's step in `vectors_4H[1]`."""
    targets_K, signs_K = scratch.targets_PK[u64(place)], scratch.signs_PK[u64(place)]
    slopes_K, step_H, zero, one = scratch.slopes_K, scratch.vectors_4H[1], splat(f32(0)), splat(f32(1))
    for slot in range(0, len(targets_K), GROUP):
        a_H, b_H, c_H = _group(words.outputs_VH, targets_K, slot)
        a = b = c = zero
        for k in range(0, len(hidden_H), LANES):
            hidden = load(hidden_H, k)
            a, b, c = a + hidden * load(a_H, k), b + hidden * load(b_H, k), c + hidden * load(c_H, k)
        slopes_K[u64(slot)], slopes_K[u64(slot + 1)], slopes_K[u64(slot + 2)] = total(a), total(b), total(c)

    for slot in range(0, len(slopes_K), LANES):
        sign = load(signs_K, slot)
        against = exp(zero - sign * load(slopes_K, slot))
        store(slopes_K, slot, splat(rate) * sign * against / (one + against))
        scratch.loss_2[1] *= min(product(one + sign * sign * against), f32(1e38))
        if scratch.loss_2[1] > 1e200:
            scratch.loss_2[0], scratch.loss_2[1] = scratch.loss_2[0] + math.log(scratch.loss_2[1]), 1
    for target in scratch.targets_PK[u64(place + AHEAD)]:
        prefetch(words.outputs_VH[u64(target)])

    for slot in range(0, len(targets_K), GROUP):
        a_H, b_H, c_H = _group(words.outputs_VH, targets_K, slot)
        a, b, c = splat(slopes_K[u64(slot)]), splat(slopes_K[u64(slot + 1)]), splat(slopes_K[u64(slot + 2)])
        for k in range(0, len(hidden_H), LANES):
            step = load(step_H, k) if slot else zero
            store(step_H, k, step + a * load(a_H, k) + b * load(b_H, k) + c * load(c_H, k))
            if recipe.learn_words:  # each is loaded again, since two may be the same row
                hidden = load(hidden_H, k)
                store(a_H, k, load(a_H, k) + a * hidden)
                store(b_H, k, load(b_H, k) + b * hidden)
                store(c_H, k, load(c_H, k) + c * hidden)


@inlined
def _group(outputs_VH: np.ndarray, targets_K: np.ndarray, slot: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    a, b, c = targets_K[u64(slot)], targets_K[u64(slot + 1)], targets_K[u64(slot + 2)]
    return outputs_VH[u64(a)], outputs_VH[u64(b)], outputs_VH[u64(c)]
