import shutil

import pytest

from sampletext import write_lines
from tokgate.report.display import token_parts
from tokgate.report.page import write_page
from tokgate.report.wording import visible
from tokgate.storage.tables import read_table, write_table
from trainers import NTREX, regex_bpe_file

SCRIPT = "<script>document.title='run'</script> & <img src=x> {{7*7}}"
NAME = "<b>$x^2$ [red]&amp;"


@pytest.fixture
def compared(cli, tmp_path, trained):
    write_lines(tmp_path / "en.txt", [SCRIPT])
    write_lines(tmp_path / "ar.txt", ["المدرسة الكبيرة"])
    write_lines(tmp_path / "zh.txt", ["这是一个没有空格的很长很长的句子"])
    shutil.copytree(trained("pa"), tmp_path / NAME)
    command = ["compare", "--tokenizer", NAME, trained("nfkc"), trained("pa_unigram")]
    command += ["--parallel", "{lang}.txt"]
    output = cli(*command, "--output", "out").out
    assert NAME in output
    assert "nfkc (lossy)" in output
    return tmp_path / "out"


@pytest.fixture
def browser():
    """Opens a page; at the end, nothing may have gone wrong or been fetched."""
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, problems = chromium.new_page(viewport={"width": 1200, "height": 900}), []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda r: r.url.endswith("/report.html") or problems.append(r.url))
        yield lambda folder: page.goto((folder / "report.html").as_uri()) and page
        for width in 1200, 390:
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        chromium.close()
    assert not problems


@pytest.mark.browser
def test_text_stays_text(compared, browser):
    failure = {
        "check": "roundtrip",
        "tokenizer": NAME,
        "value": 0.5,
        "threshold": 1,
        "passed": False,
    }
    write_table(
        compared / "gate.parquet",
        "gate",
        [*read_table(compared / "gate.parquet"), failure | {"note": SCRIPT}],
    )
    write_page(compared.glob("*.parquet"), compared / "report.html")
    page = browser(compared)
    assert page.title() == "tokgate report"
    assert page.locator("script, img").count() == 0
    assert page.locator(".source").first.text_content() == SCRIPT
    assert page.locator("#samples .tokens").first.text_content() == SCRIPT
    verdict = page.locator("section").first.text_content()
    assert all(part in verdict for part in ("Gate failed", SCRIPT, "Do not train on these shards"))
    assert NAME in page.locator("#tokenizers .wide svg").text_content()
    assert page.locator("#convergence .wide svg").count() == 2
    assert "zh †" in page.locator("#parity").text_content()


@pytest.mark.browser
def test_arabic_runs_right_to_left_and_stays_joined(cli, tmp_path, browser):
    word = "مستشفيبلعم"
    write_lines(tmp_path / "ar.txt", [word])
    write_lines(tmp_path / "vocab.txt", sorted(set(word)))
    cli("compare", "--tokenizer", "vocab.txt", "--parallel", "a{lang}.txt", "--output", "out")
    page = browser(tmp_path / "out")
    boxes = [span.bounding_box() for span in page.locator("#samples .tokens > span").all()]
    assert [box["x"] for box in boxes] == sorted((box["x"] for box in boxes), reverse=True)
    width = """e => {
        const range = new Range();
        range.selectNodeContents(e);
        return range.getBoundingClientRect().width;
    }"""
    whole, cut = (page.locator(kind).evaluate(width) for kind in (".source", "#samples .tokens"))
    assert cut == pytest.approx(whole, rel=0.03)  # letters standing alone are far wider


@pytest.mark.browser
def test_twenty_tokenizers_and_128_languages_fit(cli, tmp_path, browser):
    for number in range(128):
        write_lines(tmp_path / f"text/l{number}.txt", ["ab " * (2 + number % 7), "é中"])
    names = [
        regex_bpe_file(tmp_path / f"tokenizer_{n}.json", [(97 + n, 98)]).name for n in range(20)
    ]
    cli("compare", "--tokenizer", *names, "--parallel", "text/{lang}.txt", "--output", "out")
    page = browser(tmp_path / "out")
    assert page.locator("#parity > .scroll td").count() == 20 * 128
    assert page.locator("#parity > .scroll").evaluate("e => e.scrollWidth <= e.clientWidth")


def test_broken_characters_and_invisible_ones():
    assert token_parts(b"\xad a\n\xe4\xb8") == [
        (True, "AD"),
        (False, " a"),
        (True, r"\n"),
        (True, "E4 B8"),
    ]
    shown = visible("at 1: 'a  b' came back as \"a' b\"")
    assert shown == "at 1: \u2068'a␣␣b'\u2069 came back as \u2068\"a'␣b\"\u2069"


def test_counts_deflated_by_unknowns_are_marked_and_never_recommended(cli, tmp_path):
    write_lines(tmp_path / "text/en.txt", ["ab中"])
    write_lines(tmp_path / "vocab.txt", ["<unk>", "ab", *map(str, range(254))])
    regex_bpe_file(tmp_path / "bytes.json")
    flags = ["--parallel", "text/{lang}.txt", "--output", "out"]
    assert "2.0*" in cli("compare", "--tokenizer", "vocab.txt", "bytes.json", *flags).out
    page = (tmp_path / "out/report.html").read_text()
    assert "Only bytes.json with 256 pieces qualifies" in page
    assert "excluded: 50% of its tokens in en are &lt;unk&gt;" in page


def test_compare_errors(refused, text, trained):
    command = ["compare", "--tokenizer", trained("bpe"), "--output", "out", "--parallel"]
    assert "needs {lang}" in refused(*command, text / "eval/en.txt")
    assert "no file for language 'xx'" in refused(
        *command, text / "eval/{lang}.txt", "--languages", "en", "xx"
    )


@pytest.mark.shared
@pytest.mark.hub
@pytest.mark.interface
def test_hub_names_on_ntrex(cli, tmp_path):
    names = ["openai-community/gpt2", "google-bert/bert-base-multilingual-cased"]
    cli(
        "compare",
        "--tokenizer",
        *names,
        "--parallel",
        NTREX / "eval/{lang}.txt",
        "--languages",
        "eng",
        "arb",
        "--output",
        "o",
    )
    assert [row["tokens"] for row in read_table(tmp_path / "o/fertility.parquet")] == [
        9595,
        44486,
        10493,
        16884,
    ]
