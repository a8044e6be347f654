"""Compiled pre-tokenizers that split UTF-8 text into words exactly as the named patterns do.

The tests compare them with the `regex` package. Each `_end` function returns the end of the match
that starts at `at`, within a line that ends at `stop`. For every byte, `kinds` holds the class
flags of the character that the byte is part of.
"""

import numpy as np
from numpy.typing import NDArray

from tokgate.kernels.classes import (
    ASCII_LETTER,
    CJK,
    CONTINUATION,
    DIGIT,
    LETTER,
    LOWER,
    NUMBER,
    OTHER,
    SPACE,
    UPPER,
    WORD,
)
from tokgate.kernels.jit import inlined, kernel
from tokgate.kernels.machine import leading_gap, leading_run, signed, unsigned
from tokgate.kernels.splits import DEEPSEEK, GPT2, LLAMA3, O200K, SUPERWORDS, WHITESPACE, Split

Bytes = NDArray[np.uint8]

SPARE = 32  # `kinds` must be this much longer than the text, since it is read in blocks

BLANK, APOSTROPHE, SLASH, CR, LF = b" '/\r\n"
D, E, L, M, R, S, T, V = b"delmrstv"
LONG_S = tuple("ſ".encode())  # matches `s` where case is ignored


@kernel
def scan(
    data: Bytes,
    table: Bytes,
    split: Split,
    keep_newlines: bool,
    kinds: Bytes,
    spans: NDArray[np.int64],
) -> int:
    """Pre-tokenize `data`, write each word's start and end into `spans`, and return their number.

    `data` must be valid UTF-8. Its last byte, a newline or NUL, is taken as the terminator of every
    text in it. `table` is the result of `class_table`.
    """
    classify(data, table, kinds)
    found = at = 0
    while at < len(data):
        newline = at
        while data[newline] != data[len(data) - 1]:
            newline += 1
        stop = newline + keep_newlines
        stretch = at
        while at < stop:
            if at >= stretch:
                stretch = stretch_end(split, kinds, at, stop)
            if split.pattern == WHITESPACE and kinds[at] & SPACE:
                at += 1
                continue
            spans[found, 0] = at
            spans[found, 1] = at = word_end(split, data, kinds, at, stretch)
            found += 1
        at = newline + 1
    return found


@inlined
def stretch_end(split: Split, kinds: Bytes, at: int, stop: int) -> int:
    """Return the end of the stretch of text from `at` that the pattern is applied to."""
    if not split.isolated_digits:
        return stop
    if kinds[at] & DIGIT:
        return _characters_end(kinds, at, stop, DIGIT, split.isolated_digits)
    isolated = DIGIT | CJK if split.pattern == DEEPSEEK else DIGIT
    if kinds[at] & isolated:
        return _run(kinds, at, stop, CJK)
    while True:
        length = leading_gap(kinds, at, isolated)
        at += length
        if length < SPARE or at >= stop:
            return min(at, stop)


@inlined
def word_end(split: Split, data: Bytes, kinds: Bytes, at: int, stop: int) -> int:
    """Return the end of the word that starts at `at`."""
    if split.pattern in (
        GPT2,
        O200K,
        LLAMA3,
        DEEPSEEK,
    ):  # a shortcut for letters, perhaps after a space
        body = at + (data[unsigned(at)] == BLANK)
        end: int = body + leading_run(kinds, body, LOWER if split.pattern == O200K else LETTER)
        after = unsigned(end)
        if body < end < stop and not kinds[after] & (LETTER | LOWER) and data[after] != APOSTROPHE:
            return end
    if split.digits and kinds[at] & NUMBER:
        return _characters_end(kinds, at, stop, NUMBER, split.digits)
    if split.pattern == O200K:
        return _o200k_end(data, kinds, at, stop)
    if split.pattern == GPT2:
        return _gpt2_end(split, data, kinds, at, stop)
    if split.pattern == LLAMA3:
        return _llama3_end(split, data, kinds, at, stop)
    if split.pattern == DEEPSEEK:
        return _deepseek_end(data, kinds, at, stop)
    if split.pattern == SUPERWORDS:
        return _superwords_end(data, kinds, at, stop)
    return _whitespace_end(kinds, at, stop) if split.pattern == WHITESPACE else stop


@inlined
def character_at(data: Bytes, at: int) -> tuple[int, int]:
    """Return the code point of the character at `at` in valid UTF-8, and its length in bytes."""
    lead = signed(data[unsigned(at)])
    if lead < 0x80:
        return lead, 1
    second = signed(data[unsigned(at + 1)]) & 0x3F
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second, 2
    last_two = second << 6 | data[unsigned(at + 2)] & 0x3F
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | last_two, 3
    return (lead & 0x07) << 18 | last_two << 6 | data[unsigned(at + 3)] & 0x3F, 4


@kernel
def classify(data: Bytes, table: Bytes, kinds: Bytes) -> None:
    """Write into `kinds`, for each byte of UTF-8 `data`, the class flags of its character."""
    at, one, two, three = unsigned(0), unsigned(1), unsigned(2), unsigned(3)
    while at < unsigned(len(data)):
        lead = data[at]
        if lead < 0x80:
            kinds[at] = table[lead]
            at += one
        elif lead < 0xE0:
            kind = table[unsigned((lead & 0x1F) << 6 | data[at + one] & 0x3F)]
            kinds[at], kinds[at + one] = kind, kind | CONTINUATION
            at += two
        elif lead < 0xF0:
            code = (lead & 0x0F) << 12 | (data[at + one] & 0x3F) << 6 | data[at + two] & 0x3F
            kinds[at] = kind = table[unsigned(code)]
            kinds[at + one] = kinds[at + two] = kind | CONTINUATION
            at += three
        else:
            kinds[at] = kind = table[character_at(data, signed(at))[0]]
            kinds[at + one] = kinds[at + two] = kinds[at + three] = kind | CONTINUATION
            at += two + two


@inlined
def _run(kinds: Bytes, at: int, stop: int, wanted: int) -> int:
    while True:
        length = leading_run(kinds, at, wanted)
        at += length
        if length < SPARE or at >= stop:
            return min(at, stop)


@inlined
def _characters_end(kinds: Bytes, at: int, stop: int, wanted: int, most: int) -> int:
    for _ in range(most):
        if at < stop and kinds[at] & wanted:
            at = _run(kinds, at + 1, stop, CONTINUATION)
    return at


@inlined
def _letters_end(split: Split, kinds: Bytes, at: int, stop: int) -> int:
    return _run(kinds, at, stop, LETTER | LOWER if split.marks else LETTER)  # marks are in LOWER


@inlined
def _contraction_end(data: Bytes, at: int, stop: int, any_case: bool) -> int:
    """Return the end of the contraction ('s 'd 'm 't 'll 've 're) at `at`, or `at` if none."""
    if at + 1 >= stop or data[at] != APOSTROPHE:
        return at
    fold = 0x20 if any_case else 0
    first = data[at + 1] | fold
    if first == S or first == D or first == M or first == T:
        return at + 2
    if at + 2 < stop:
        second = data[at + 2] | fold
        if (first == L and second == L) or ((first == V or first == R) and second == E):
            return at + 3
        if any_case and data[at + 1] == LONG_S[0] and data[at + 2] == LONG_S[1]:
            return at + 3
    return at


@inlined
def _spaces_end(kinds: Bytes, at: int, stop: int) -> int:
    """Return the end of a run of whitespace, which leaves its last character to the next word."""
    end = _run(kinds, at, stop, SPACE)
    last = end - 1
    while kinds[last] & CONTINUATION:
        last -= 1
    return last if end < stop and last > at else end


@inlined
def _gpt2_end(split: Split, data: Bytes, kinds: Bytes, at: int, stop: int) -> int:
    end = _contraction_end(data, at, stop, False)
    if end > at:
        return end
    body = at + (data[at] == BLANK and at + 1 < stop)
    kind = kinds[body] & (LETTER | NUMBER | OTHER)
    if kind == LETTER:
        return _letters_end(split, kinds, body, stop)
    if kind == NUMBER and split.digits:  # the space before a number is a word by itself
        return body
    return _run(kinds, body, stop, kind) if kind else _spaces_end(kinds, at, stop)


@inlined
def _lower_word_end(kinds: Bytes, at: int, stop: int) -> int:
    """Return the end of a match of UPPER* LOWER+, or 0 if there is none.

    The two classes overlap, so the first run may have to backtrack.
    """
    end = _run(kinds, at, stop, UPPER)
    if end < stop and kinds[end] & LOWER:
        return _run(kinds, end, stop, LOWER)
    while end > at and not kinds[end - 1] & LOWER:
        end -= 1
    return end if end > at else 0


@inlined
def _prefix_end(data: Bytes, kinds: Bytes, at: int, stop: int) -> int:
    """Return the end of the one character, such as a space, that may stand before letters."""
    is_prefix = (kinds[at] & LETTER == 0) & (data[at] != CR) & (data[at] != LF)
    return _run(kinds, at + is_prefix, stop, CONTINUATION)


@inlined
def _o200k_end(data: Bytes, kinds: Bytes, at: int, stop: int) -> int:
    body = _prefix_end(data, kinds, at, stop)
    end = _lower_word_end(kinds, body, stop)
    if not end and kinds[at] & LOWER:  # a combining mark can be a word alone, as well as a prefix
        end = body
    if not end and body < stop and kinds[body] & UPPER:
        end = _run(kinds, body, stop, UPPER)
    if end:
        return _contraction_end(data, end, stop, True)
    return _symbols_or_spaces_end(data, kinds, at, stop, SLASH)


@inlined
def _llama3_end(split: Split, data: Bytes, kinds: Bytes, at: int, stop: int) -> int:
    end = _contraction_end(data, at, stop, True)
    if end > at:
        return end
    body = _prefix_end(data, kinds, at, stop)
    if body < stop and kinds[body] & LETTER:
        return _letters_end(split, kinds, body, stop)
    return _symbols_or_spaces_end(data, kinds, at, stop, LF)


@inlined
def _symbols_or_spaces_end(data: Bytes, kinds: Bytes, at: int, stop: int, trailing: int) -> int:
    """Return the end of a word without letters. Line ends and `trailing` may follow symbols."""
    body = at + (data[at] == BLANK and at + 1 < stop)
    if kinds[body] & OTHER:
        end = _run(kinds, body, stop, OTHER)
        while end < stop and (data[end] == CR or data[end] == LF or data[end] == trailing):
            end += 1
        return end
    end = _run(kinds, at, stop, SPACE)
    while end > at and data[end - 1] != CR and data[end - 1] != LF:
        end -= 1
    return end if end > at else _spaces_end(kinds, at, stop)


@inlined
def _deepseek_end(data: Bytes, kinds: Bytes, at: int, stop: int) -> int:
    """Return the end of a match, or else of the text before the next match."""
    kind, body = kinds[at], _run(kinds, at + 1, stop, CONTINUATION)
    if kind & LETTER:
        return _run(kinds, at, stop, LETTER)
    if kind & OTHER:
        if data[at] < 0x80 and body < stop and kinds[body] & ASCII_LETTER:
            return _run(kinds, body, stop, ASCII_LETTER)
    elif data[at] != CR and data[at] != LF and body < stop and kinds[body] & LETTER:
        return _run(kinds, body, stop, LETTER)
    if kind & (OTHER | SPACE):
        return _symbols_or_spaces_end(data, kinds, at, stop, LF)
    while body < stop and not kinds[body] & (LETTER | OTHER | SPACE):
        following = _run(kinds, body + 1, stop, CONTINUATION)
        if following < stop and kinds[following] & LETTER:
            break
        body = following
    return body


@inlined
def _superwords_end(data: Bytes, kinds: Bytes, at: int, stop: int) -> int:
    """Return the end of a match other than a number, or else of the text before the next match."""
    place = at
    while place < stop and not kinds[place] & NUMBER:
        end = _separator_end(data, kinds, place, stop)
        if end > place:
            return end if place == at else place
        place = _run(kinds, place + 1, stop, LETTER | CONTINUATION)
    return place


@inlined
def _separator_end(data: Bytes, kinds: Bytes, at: int, stop: int) -> int:
    """Return the end of a run of symbols or of spare spaces at `at`, or `at` if there is none."""
    body = at + (data[at] == BLANK and at + 1 < stop)
    if kinds[body] & OTHER:
        end = _run(kinds, body, stop, OTHER)
        if end == _run(kinds, body + 1, stop, CONTINUATION):  # one symbol is not a run
            return at
        while end < stop and (data[end] == CR or data[end] == LF or data[end] == SLASH):
            end += 1
        return end
    end = at
    while end < stop and data[end] == BLANK:
        end += 1
    return end if end == at or end == stop or kinds[end] & SPACE else end - 1


@inlined
def _whitespace_end(kinds: Bytes, at: int, stop: int) -> int:
    kind = kinds[at] & WORD
    while at < stop and kinds[at] & (WORD | SPACE) == kind:
        at += 1
    return at
