"""The main loop of BPE training, which decides whose pair counts choose each merge.

In plain BPE, every merge is the most frequent pair of the whole text. In parity-aware BPE, each
step first picks the language that is compressed worst, and then applies that language's most
frequent pair to the text of all languages.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.heaps import EMPTY, NEEDS_REFILL, Heaps, best_pair, push_pairs
from tokgate.kernels.jit import inner, kernel
from tokgate.kernels.pairs import PAIRS_USED, TOKENS, Int64s, Text, ban, merge, room_for

DONE, NEEDS_ROOM, NEEDS_CONSENT = 0, -3, -4
LEFT, RIGHT, COUNT, LANGUAGE = range(4)
ANSWER = 2
UNANSWERED, REJECTED, ACCEPTED = -1, 0, 1
NO_LANGUAGE = -1


class MergeLoopState(NamedTuple):
    """The settings, state and outputs of the loop that picks a language for each merge.

    Language i trains on group i. The first `global_merges` merges come from `global_group` instead.
    Plain BPE has no languages, so all its merges are global.
    """

    global_group: int
    global_merges: int
    measured: Int64s  # for each language, the group whose token count measures its compression
    ratios: NDArray[np.float64]  # target compression ratios; if empty, the longest dev text wins
    shares: NDArray[np.float64]  # fixed shares of all picks; 0 for a language picked by its length
    won: Int64s  # each language's merges so far
    first_lengths: Int64s  # each language's measured length before any merge
    active: NDArray[np.bool_]  # False once a language has no pair left
    window: Int64s  # a ring buffer of the latest picks; empty for the base variant
    held: Int64s  # each language's picks in the window
    picks: Int64s  # a single element: how many picks have entered the window
    max_share: float
    proposal: Int64s  # the LEFT and RIGHT of the pair to merge next, and the caller's ANSWER
    alphabet: int
    merges: Int64s  # out: rows of (LEFT, RIGHT, COUNT, LANGUAGE)
    trace: Int64s  # out: each language's measured length after each merge


@inner
def _furthest_behind(text: Text, choice: MergeLoopState, use_window: bool | np.bool_) -> int:
    """Return the worst compressed of the languages without a fixed share, or NO_LANGUAGE.

    With `use_window`, a language that has over `max_share` of the recent picks is skipped.
    """
    best, lowest = NO_LANGUAGE, np.inf
    for language in range(len(choice.active)):
        if not choice.active[language] or choice.shares[language]:
            continue
        if use_window and choice.held[language] / len(choice.window) > choice.max_share:
            continue
        length = text.lengths[choice.measured[language]]
        score = -float(length)
        if len(choice.ratios):
            score = choice.first_lengths[language] / length / choice.ratios[language]
        if best == NO_LANGUAGE or score < lowest:
            best, lowest = language, score
    return best


@inner
def _most_owed(choice: MergeLoopState, picks: int, at_least: float) -> int:
    """Return the language that is furthest behind its fixed share of `picks`, or NO_LANGUAGE.

    It must be behind by more than `at_least` picks.
    """
    best, most = NO_LANGUAGE, at_least
    for language in range(len(choice.active)):
        owed = choice.shares[language] * picks - choice.won[language]
        if choice.active[language] and choice.shares[language] and owed > most:
            best, most = language, owed
    return best


@inner
def _enter_window(choice: MergeLoopState, language: int) -> None:
    if len(choice.window):
        slot = choice.picks[0] % len(choice.window)
        if choice.picks[0] >= len(choice.window):
            choice.held[choice.window[slot]] -= 1
        choice.window[slot] = language
        choice.held[language] += 1
        choice.picks[0] += 1


@kernel
def learn_merges(text: Text, heaps: Heaps, choice: MergeLoopState) -> int:
    """Learn merges until `choice.merges` is full, and return a status.

    DONE means that they were all learnt, and EMPTY that no pair is left to merge. After
    NEEDS_REFILL or NEEDS_ROOM, the caller must refill the heaps or grow `text.pairs`, and call
    again. After NEEDS_CONSENT, it must answer the proposal.
    """
    while text.used[TOKENS] - choice.alphabet < len(choice.merges):
        made = text.used[TOKENS] - choice.alphabet
        language, group = NO_LANGUAGE, choice.global_group
        if made >= choice.global_merges:
            picks = made - choice.global_merges + 1
            language = _most_owed(choice, picks, 0.5)
            if language == NO_LANGUAGE:
                language = _furthest_behind(text, choice, len(choice.window) > 0)
            if language == NO_LANGUAGE:
                language = _furthest_behind(text, choice, np.bool_(False))
            if language == NO_LANGUAGE:
                language = _most_owed(choice, picks, -np.inf)
            if language == NO_LANGUAGE:
                return EMPTY
            group = language
        index = best_pair(text, heaps, group)
        if index == NEEDS_REFILL or (index == EMPTY and language == NO_LANGUAGE):
            return index
        if index == EMPTY:
            choice.active[language] = False
        elif not room_for(text, index):
            return NEEDS_ROOM
        elif choice.proposal[ANSWER] == UNANSWERED:
            choice.proposal[LEFT] = text.pairs[index]["left"]
            choice.proposal[RIGHT] = text.pairs[index]["right"]
            return NEEDS_CONSENT
        elif choice.proposal[ANSWER] == REJECTED:
            choice.proposal[ANSWER] = UNANSWERED
            ban(text, index)
            continue
        else:
            choice.proposal[ANSWER] = UNANSWERED
            pair, row = text.pairs[index], choice.merges[made]
            row[LEFT], row[RIGHT], row[COUNT] = pair["left"], pair["right"], pair["count"]
            row[LANGUAGE] = language
            first_new = text.used[PAIRS_USED]
            merge(text, index)
            push_pairs(text, heaps, first_new)
            if language != NO_LANGUAGE:
                choice.won[language] += 1
            for each in range(len(choice.measured)):
                choice.trace[made, each] = text.lengths[choice.measured[each]]
        if language != NO_LANGUAGE and not choice.shares[language]:
            _enter_window(choice, language)
    return DONE
