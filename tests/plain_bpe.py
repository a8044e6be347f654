"""The merge engine's rules, written as plainly as possible. It recounts everything each merge."""

import unicodedata
from collections import Counter, deque
from itertools import pairwise

import regex

from tokgate.tokenizer.formats.byte_level import ALIASES, BYTE_ORDER, PATTERNS

ALIAS = dict(zip(BYTE_ORDER, ALIASES, strict=True))


def aliased(text):
    return tuple(ALIAS[byte] for byte in text.encode())


def split_line(line, split):
    if split == "none":
        return [line] if line else []
    if split.startswith("regex:"):
        return [part for part in regex.split(f"({split[6:]})", line) if part]
    words = regex.findall(PATTERNS[split], line)
    return [" " + word for word in words] if split == "whitespace" else words


def count_words(lines, settings):
    end = "\n" if settings.newlines == "keep" else ""
    return Counter(aliased(w) for line in lines for w in split_line(line + end, settings.split))


def merged(word, pair):
    result = []
    for token in word:
        if result and (result[-1], token) == pair:
            result[-1] += token
        else:
            result.append(token)
    return tuple(result)


def length(words):
    return sum(len(word) * count for word, count in words.items())


def characters(piece):
    """A piece's bytes, in a group for each character or part of one."""
    data = bytes(BYTE_ORDER[ALIASES.index(alias)] for alias in piece)
    return regex.findall(rb"[\x00-\x7f]|[\x80-\xff][\x80-\xbf]*", data)


def is_whole(group):
    return group.decode(errors="ignore") != "" and len(group.decode(errors="replace")) == 1


def may_merge(left, right, settings):
    """`whole_characters` is Land and Arnett's rule on the pair, and not a test of the piece."""
    one, other = characters(left), characters(right)
    both_whole = all(map(is_whole, one + other))
    is_a_start = len(one) == 1 and one[0][0] >= 0xC0 and not is_whole(one[0])
    if settings.whole_characters and not (both_whole or (is_a_start and len(right) == 1)):
        return False
    text = [group.decode() if is_whole(group) else "\0" for group in characters(left + right)]
    if len(text) == 1:
        return True
    kinds = {unicodedata.category(char)[0] for char in text if char not in "'’_་"}
    if settings.keep_apart and {"\n", "\r"} & set(text) and not all(map(str.isspace, text)):
        return False
    if settings.keep_apart == "punctuation" and "L" in kinds and kinds & {"P", "S"}:
        return False
    is_forbidden = any(regex.search(pattern, "".join(text)) for pattern in settings.forbid)
    return len(text) <= (settings.max_piece_length or len(text)) and not is_forbidden


def best_pair(words, settings, tie):
    counts = Counter()
    for word, count in words.items():
        for pair in pairwise(word):
            counts[pair] += count
    specials = {"".join(aliased(name)) for name in settings.specials}
    usable = [
        p
        for p, n in counts.items()
        if n >= settings.min_frequency and "".join(p) not in specials and may_merge(*p, settings)
    ]
    return max(usable, key=lambda pair: (counts[pair], tie(pair)), default=None)


def plain_merges(settings, training, dev, wanted):
    """`training` and `dev` are lists of lines, by language."""
    training, dev = ([count_words(lines, settings) for lines in group] for group in (training, dev))
    ids = {alias: index for index, alias in enumerate(ALIASES)}
    first = [length(words) for words in training]
    active = list(range(len(training)))
    parity = settings.flavor == "pa"
    window = deque(maxlen=settings.window_size if parity and settings.variant == "window" else 0)

    def tie(pair):
        return pair if parity else (-ids[pair[0]], -ids[pair[1]])

    def need(language):
        if settings.ratio:
            return first[language] / length(training[language]) / settings.ratio[language]
        return -length(dev[language])

    merges = []
    while len(merges) < wanted and active:
        if not parity or len(merges) < settings.global_merges:
            if (pair := best_pair(sum(training, Counter()), settings, tie)) is None:
                break
        else:
            limit = settings.alpha / len(training)
            allowed = [i for i in active if window.count(i) / settings.window_size <= limit]
            language = min(allowed or active, key=need)
            window.append(language)
            if (pair := best_pair(training[language], settings, tie)) is None:
                active.remove(language)
                continue
        merges.append(pair)
        ids["".join(pair)] = len(ids)
        training, dev = (
            [Counter({merged(word, pair): n for word, n in words.items()}) for words in group]
            for group in (training, dev)
        )
    return merges
