"""Which documents a dataset's `decontaminate` drops."""

import random
import string
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokgate.pack.writing.decontamination import NO_BENCHMARK, Blocklist
from tokgate.text.utf8 import Utf8Batch

QUESTION = (
    "Maren’s ferry leaves the well-known harbour at nine, and it doesn’t stop before Brest. How "
    "many minutes does the whole crossing take on Sundays?"
)
INSTRUCTION = (
    "Read the following problem with care, think about it step by step, and then write down your "
    "final answer on a line of its own."
)
CHINESE = "今天上午市政府召开了新闻发布会，宣布从下个月起所有公共汽车将改用新的电子车票系统。"
THAI = "เช้าวันนี้เทศบาลได้จัดแถลงข่าวและประกาศว่าตั้งแต่เดือนหน้ารถโดยสารทุกคันจะเปลี่ยนไปใช้ตั๋วแบบใหม่ทั้งหมด"


def matches(texts, documents, benchmarks=None):
    blocklist = Blocklist(texts, benchmarks or [0] * len(texts))
    return blocklist.matches(Utf8Batch.of(documents)).tolist()


def words(count, seed):
    draw = random.Random(seed)
    return " ".join("".join(draw.choices(string.ascii_lowercase, k=5)) for _ in range(count))


CHANGES = {
    "as it is": str,
    "lower case": str.lower,
    "upper case": str.upper,
    "straight apostrophes": lambda text: text.replace("’", "'"),
    "modifier apostrophes": lambda text: text.replace("’", "\u02bc"),
    "no punctuation": lambda text: "".join(c for c in text if c.isalnum() or c == " "),
    "spaced punctuation": lambda text: "".join(c if c.isalnum() else " " for c in text),
    "cut short": lambda text: text[:-25],
    "begun late": lambda text: text[20:],
    "no spaces": lambda text: text.replace(" ", ""),
    "wrapped": lambda text: text.replace(" ", "\r\n  "),
    "full width": lambda text: "".join(
        chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text
    ),
    "soft hyphens": lambda text: text.replace("r", "r\xad"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_question_is_found(change):
    planted = f"Some words before. {CHANGES[change](QUESTION)} And after."
    assert matches([INSTRUCTION, QUESTION], ["Before.", planted, "After."]) == [-1, 1, -1]


def test_it_takes_thirteen_words_within_one_document():
    own = words(30, 1).split()
    runs = [" ".join(own[at : at + count]) for at in (0, 9, 17) for count in (12, 13)]
    assert matches([" ".join(own)], runs) == [-1, 0] * 3
    assert matches([" ".join(own)], [" ".join(own[:7]), " ".join(own[7:14])]) == [-1, -1]


def test_scripts_without_spaces_match_by_characters():
    documents = [f"他说{CHINESE[3:28]}好", f"他说{CHINESE[3:16]}好", f"ก{THAI[9:85]}ก", THAI[9:45]]
    assert matches([CHINESE, THAI], documents) == [0, -1, 1, -1]


def test_a_record_of_fewer_words_matches_whole_and_a_short_one_only_its_equal():
    french = unicodedata.normalize("NFD", "Le café est fermé depuis le début de l'été.")
    code, bengali = "[[1, 2], [3, 4], [5, 6], [7, 8]] == [[]]", "\u09df\u09be" * 20
    texts = [CHINESE[:15], "你好世界", bengali, french, "Да, конечно!", code, "?!"]
    expected = {
        f"a {CHINESE[:15]} b": 0,
        "他说你好世界": -1,
        "你好世界。": 1,
        f"a {unicodedata.normalize('NFC', bengali)} b": 2,
        "Ah! LE CAFÉ EST FERMÉ DEPUIS LE DÉBUT DE L’ÉTÉ": 3,
        "Le café est fermé depuis le début": -1,
        "да конечно": 4,
        "one message\0Да, конечно!\0another": 4,
        f"assert {code}": 5,
        "1 2 3 4 5 6 7 8": -1,
        "...": -1,
        "": -1,
    }
    assert matches(texts, expected) == [*expected.values()]


@pytest.mark.parametrize("count", [5, 400])
@pytest.mark.parametrize("length", [2, 8, 20])
def test_an_instruction_is_not_searched_for(count, length):
    records = [f"{INSTRUCTION} Question {n}: {words(length, n)} Answer:" for n in range(count)]
    clean = [INSTRUCTION, f"{INSTRUCTION} Question 3: {words(20, 'other')}"]
    assert matches(records, [*clean, f"So. {records[3].upper()}"]) == [-1, -1, 3]
    if length == 20:
        assert matches(records, [words(length, 4)]) == [4]


def test_a_passage_that_some_records_share_is_searched_for():
    records = [f"{QUESTION * (n < 15)} {words(9, n)}" for n in range(60)]
    assert matches(records, [QUESTION]) == [0]
    turns = Blocklist(records[:15], [0] * 15, [1] * 15)
    assert turns.matches(Utf8Batch.of([QUESTION])).tolist() == [0]
    assert matches(["-" * 40], ["a " + "-" * 50]) == [-1]


def test_only_one_benchmarks_own_records_make_an_instruction():
    records = [f"{QUESTION} {words(3, n)}" for n in range(12)]
    assert matches(records, [QUESTION], [*range(12)]) == [0]
    assert matches(records, [QUESTION], [NO_BENCHMARK] * 12) == [0]
    assert matches([f"{QUESTION} " * 12], [QUESTION]) == [0]


texts = st.lists(st.sampled_from(["aaaaa", "bbbbb"]), max_size=18)


@given(st.lists(texts, max_size=4), st.lists(texts, min_size=1, max_size=8))
def test_against_a_plain_twin(records, documents):
    def is_blocked(document, record):
        own, other = " ".join(record), " ".join(document)
        if len(own) < 30:
            return bool(own) and own == other
        runs = [record[at : at + 13] for at in range(max(len(record) - 12, 1))]
        return any(" ".join(run) in other for run in runs)

    documents += [[*record[1:], "aaaaa"] for record in records]
    found = matches([*map(" ".join, records)], map(" ".join, documents))
    for document, at in zip(documents, found, strict=True):
        blocking = [n for n, record in enumerate(records) if is_blocked(document, record)]
        assert at in (blocking or [-1])
