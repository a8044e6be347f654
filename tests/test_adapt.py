"""`tokgate adapt` on made-up models, without torch."""

import json
import re

import numpy as np
import pytest

import tokgate
from checkpoints import WIDTH, load_tensors, made_up_model
from sampletext import programs, read_lines, sentences, write_documents, write_lines
from tokgate.adapt import folder as writing
from tokgate.adapt.safetensors import as_floats, as_stored
from tokgate.storage.tables import read_table

TABLES = ["model.embed_tokens.weight", "lm_head.weight", "final_logits_bias"]


def tables(folder):
    tensors = load_tensors(folder / "model.safetensors")
    return [tensors[name].T if "bias" in name else tensors[name] for name in TABLES]


@pytest.fixture
def command(tmp_path, trained, text):
    def of(flavor="pa", language="nan", **changes):
        model = made_up_model(tmp_path / "model", trained(flavor), **changes)
        source = text / "train" / f"{language}.txt"
        return ["adapt", "--model", model, "--input", source, "--output", tmp_path / "new"]

    return of


@pytest.mark.parametrize("flavor", ["pa", "native", "sp_bpe"])
def test_new_rows_are_the_means_of_those_that_spelt_them(cli, tmp_path, command, flavor):
    cli(*command(flavor), "--add", 50, "--special-tokens", "<tool>")
    base, new = tokgate.load("model"), tokgate.load("new")
    rows = read_table(tmp_path / "new/new_pieces.parquet")
    assert [row["id"] for row in rows] == list(range(700, 750))
    for row in rows:
        assert b"".join(map(base.piece_bytes, row["base_ids"])) == new.piece_bytes(row["id"])
    for before, after in zip(tables(tmp_path / "model"), tables(tmp_path / "new"), strict=True):
        assert after[:700].tobytes() == before.tobytes()
        means = [before[row["base_ids"]].mean(axis=0) for row in rows]
        np.testing.assert_allclose(after[700:], means, atol=1e-6)
    assert load_tensors(tmp_path / "new/model.safetensors")["model.layers.0.mlp.weight"].shape == (
        700,
        WIDTH,
    )


def test_unknown_pieces_get_rows_of_their_own(cli, tmp_path, command):
    words = command("native")
    path = tmp_path / "model/tokenizer.json"
    path.write_text(path.read_text().replace('"byte_fallback": true', '"byte_fallback": false'))
    found = []
    for seed in 1, 1, 2:
        cli(*words, "--add", 60, "--seed", seed)
        found.append(tables(tmp_path / "new")[0][700:])
    old = tables(tmp_path / "model")[0]
    assert len(np.unique(found[0], axis=0)) == 60
    assert 0.05 < (found[0] - old.mean(axis=0)).std() < 0.15
    assert found[0].tobytes() == found[1].tobytes() != found[2].tobytes()


@pytest.mark.parametrize(("add", "rows"), [(10, 768), (100, 896)])
def test_a_padded_table_stays_padded(cli, tmp_path, command, add, rows):
    cli(*command(rows=768), "--add", add)
    before, after = tables(tmp_path / "model")[0], tables(tmp_path / "new")[0]
    assert (
        json.loads((tmp_path / "new/config.json").read_text())["vocab_size"] == len(after) == rows
    )
    assert {*map(bytes, after[700 + add :])} <= {*map(bytes, before[700:])}
    assert not {*map(bytes, after[700 : 700 + add])} & {*map(bytes, before)}


@pytest.mark.parametrize("flavor", ["pa", "native", "sp_bpe"])
@pytest.mark.parametrize("add", [0, 150])
def test_pruning(cli, refused, tmp_path, text, command, flavor, add):
    guarded = write_lines(tmp_path / "guarded.txt", read_lines(text / "eval/zh.txt")[:9])
    config = {"nested": {"bad_words_ids": [[699, 5]]}, "pad_token_id": -1}
    words = [*command(flavor, "en", config=config), "--protect", guarded]
    smallest = re.search(r"smallest size is (\d+)", refused(*words, "--prune-to", 9))[1]
    cli(*words, "--prune-to", smallest)
    cli(*words, "--prune-to", 550, *(["--add", add] if add else []))
    base, new = tokgate.load("model"), tokgate.load("new")
    id_map = {row["old_id"]: row["new_id"] for row in read_table(tmp_path / "new/id_map.parquet")}
    assert (list(id_map.values()), new.vocab_size) == (list(range(550)), 550 + add)
    assert new.pieces[:550] == [base.pieces[old] for old in id_map]
    for before, after in zip(tables(tmp_path / "model"), tables(tmp_path / "new"), strict=True):
        assert (len(after), after[:550].tobytes()) == (550 + add, before[list(id_map)].tobytes())
    written = json.loads((tmp_path / "new/config.json").read_text())
    assert (written["nested"], written["pad_token_id"]) == (
        {"bad_words_ids": [[id_map[699], 5]]},
        -1,
    )
    for line in read_lines(guarded):
        assert new.encode(line, True) == [id_map[old] for old in base.encode(line, True)]
    assert not new.unreachable_from(263)
    english, arabic = (" ".join(read_lines(text / f"eval/{name}.txt")) for name in ("en", "ar"))
    assert len(new.encode(english)) <= 1.01 * len(base.encode(english))
    assert new.decode(new.encode(arabic)) == arabic


def test_the_read_back_finds_a_changed_row(refused, monkeypatch, command):
    def spoilt(*given):
        data = b"".join(original(*given))
        yield data[:40] + bytes([data[40] ^ 1]) + data[41:]

    original = writing.resized_embeddings
    monkeypatch.setattr(writing, "resized_embeddings", spoilt)
    assert "differs from the original" in refused(*command(), "--add", 5)


def test_the_read_back_finds_changed_protected_text(refused, monkeypatch, text, command):
    def unguarded(loaded, settings, files, protect, *rest):
        return original(loaded, settings, files, [], *rest)

    original = writing.change_vocabulary
    monkeypatch.setattr(writing, "change_vocabulary", unguarded)
    words = [*command(), "--add", 5, "--protect", text / "dev/nan.txt"]
    assert "changes the tokenization of" in refused(*words)


def test_outputs_never_replace_anything_but_an_untouched_earlier_one(
    cli, refused, tmp_path, command
):
    words = [*command(), "--add", 5]
    for name in "LICENSE", "pytorch_model.bin", "vocab.json", "1_Pooling/config.json":
        write_lines(tmp_path / "model" / name, ["{}"])
    assert "pytorch_model.bin" in cli(*words).err
    cli(*words)
    written = {path.name for path in (tmp_path / "new").iterdir()}
    assert {"LICENSE", "1_Pooling"} <= written
    assert not {"pytorch_model.bin", "vocab.json"} & written
    assert "the model itself" in refused(*words[:5], "--add", 5, "--output", "model")
    assert "not empty" in refused(*words[:5], "--add", 5, "--output", ".")
    cli("adapt", "--model", "new", *words[3:5], "--add", 5, "--output", "again")
    assert tokgate.load("again").vocab_size == 710
    with (tmp_path / "new/model.safetensors").open("ab") as file:
        file.write(b"trained")
    assert "added or changed after `tokgate adapt`" in refused(*words)


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({}, "", "give --add, --prune-to or both"),
        ({}, "--prune-to 700", "not below the tokenizer's 700"),
        ({}, "--prune-to 600 --split marks", "need --add"),
        ({}, "--add 5 --eval gone.txt", "gone.txt"),
        ({"rows": 600}, "--add 5", "700 ids, but the model has only 600 embeddings"),
        (
            {"prior": np.zeros(700, np.float32)},
            "--add 5",
            "prior, of shape [700], has a dimension of the",
        ),
        ({"lm_head.weight": np.zeros((700, 8), np.int8)}, "--add 5", "dtype I8"),
        (
            {"lm_head.weight": np.zeros((8, 700), np.float32)},
            "--add 5",
            "the config's vocab_size of 700",
        ),
        ({"config": {"quantization_config": {"bits": 4}}}, "--add 5", "quantised"),
        ({"config": {"vocab_size": None}}, "--add 5", "has no vocab_size"),
        ({"config": {"decoder_vocab_size": 9}}, "--add 5", "decoder_vocab_size"),
        (
            {"config": {"model_type": "qwen2"}, "rows": 704},
            "--add 5 --split marks",
            "restore the original pre-tokenizer",
        ),
        ({"config": {"forced_decoder_ids": [[1, 5]]}}, "--prune-to 600", "forced_decoder_ids"),
    ],
)
def test_what_is_not_understood_is_refused(refused, command, changes, flags, message):
    assert message in refused(*command(**changes), *flags.split())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-9], "is truncated in the middle of"),
        (lambda data: b"version https://git-lfs", "Git LFS pointer"),
        (lambda data: data.replace(b"[700, 8]", b"[700, 9]"), "does not match its shape"),
    ],
)
def test_damaged_weights(refused, tmp_path, command, damage, message):
    words, path = command(), tmp_path / "model/model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    assert message in refused(*words, "--add", 5)


def test_bfloat16_rounds_to_the_nearest_and_ties_to_even():
    step = 2**-7
    values = np.array([1 + 0.4 * step, 1 + 0.6 * step, 1 + 0.5 * step, -1 - 1.5 * step])
    rounded = as_floats(as_stored(values, "BF16"), "BF16")
    assert rounded.tolist() == [1, 1 + step, 1, -1 - 2 * step]


@pytest.mark.parametrize("flags", ["--prune-to 420", "--add 200"])
def test_chats_and_the_words_after_special_tokens_keep_their_ids(
    cli, tmp_path, text, command, flags
):
    first, second, third = read_lines(text / "eval/en.txt")[:3]
    words = command("native", "en" if "add" in flags else "ar")
    write_lines(tmp_path / "model/chat_template.jinja", [f"{{{{ '<user>{first}' }}}}"])
    guarded = write_lines(tmp_path / "guarded.txt", [f"{second}<eos>{third}"])
    cli(*words, *flags.split(), "--protect", guarded)
    base, new = tokgate.load("model"), tokgate.load("new")
    for line in f"<user>{first}", f"{second}<eos>{third}":
        old, now = ([t.pieces[i] for i in t.encode(line, False, "all")] for t in (base, new))
        assert old == now
    assert (tmp_path / "new/chat_template.jinja").exists()


def test_a_moved_marker_is_written_where_the_config_left_it_to_its_class(cli, tmp_path, command):
    cli(*command(), "--add", 5, "--special-tokens", "<end>")
    (tmp_path / "new/token_mapping.json").write_text('{"bos_id": 700}')
    cli("adapt", "--model", "new", "--input", "model/config.json", "--input-format", "text",
        "--prune-to", 400, "--output", "small")  # fmt: skip
    config = json.loads((tmp_path / "small/config.json").read_text())
    assert config["bos_token_id"] == tokgate.load("small").special_tokens["<end>"] < 400


def test_another_tensor_may_have_the_new_size(cli, command):
    cli(*command(positions=np.zeros((600, WIDTH), np.float32)), "--prune-to", 600)
    assert tokgate.load("new").vocab_size == 600


def test_extend_leaves_a_models_folder_alone(refused, command, trained):
    flags = ["--tokenizer", trained("bpe"), *command()[3:5], "--add", 5]
    assert "not written by this command" in refused("extend", *flags, "--output", "model")
    flags[1] = trained("sp_bpe")
    assert "ordinary piece" in refused(
        "extend", *flags, "--special-tokens", "<0x41>", "--output", "x"
    )


def config_of(folder, name="config.json"):
    return json.loads((folder / name).read_text())


@pytest.mark.parametrize("top", [700, None])
@pytest.mark.parametrize("nested", [{"vocab_size": 700}, {}])
def test_nested_sizes_ids_and_further_tables_follow(cli, tmp_path, command, top, nested):
    further = ["model.layers.9.embed_tokens.weight", "model.layers.9.shared_head.head.weight"]
    rows = np.random.default_rng(1).normal(size=(700, WIDTH)).astype(np.float32)
    audio = {"vocab_size": 2048, "pad_token_id": 699}
    config = {"vocab_size": top, "text_config": nested, "image_token_id": 699, "audio": audio}
    words = command(config=config, **dict.fromkeys([*further, "head.weight"], rows))
    (tmp_path / "model/processor_config.json").write_text('{"image_token_id": 699}')
    cli(*words, "--prune-to", 600, "--add", 10)
    new = config_of(tmp_path / "new")
    assert (new["vocab_size"], new["text_config"]["vocab_size"]) == (top and 610, 610)
    assert new["image_token_id"] == 599 and new["audio"] == audio
    assert config_of(tmp_path / "new", "processor_config.json") == {"image_token_id": 599}
    tensors = load_tensors(tmp_path / "new/model.safetensors")
    for name in *further, "head.weight":
        assert len(tensors[name]) == 610 and (tensors[name][599] == rows[699]).all()


def test_an_added_tokens_id_follows_under_any_name(cli, refused, tmp_path, command):
    words = command(rows=704, config={"image_start_id": 700, "layer_index": 699})
    (tmp_path / "model/added_tokens.json").write_text('{"<image>": 700}')
    config = config_of(tmp_path / "model", "tokenizer_config.json")
    del config["added_tokens_decoder"]
    (tmp_path / "model/tokenizer_config.json").write_text(json.dumps(config))
    cli(*words, "--prune-to", 600)
    new = config_of(tmp_path / "new")
    assert (new["image_start_id"], new["layer_index"]) == (599, 699)
    (tmp_path / "model/config.json").write_text('{"vocab_size": 704, "image_token_offset": 701}')
    assert "image_token_offset" in refused(*words, "--add", 5)


def test_a_table_of_integers_by_id_is_refused(refused, command):
    routes = {"model.layers.0.gate.tid2eid": np.zeros((700, 2), np.int8)}
    assert "tid2eid" in refused(*command(**routes), "--add", 5)


@pytest.mark.parametrize(
    ("flags", "pad", "image"),
    [("--add 2", 703, 704), ("--add 60", 760, 768), ("--prune-to 600", 600, 704)],
)
def test_ids_past_the_vocabulary_stay_there(cli, tmp_path, command, flags, pad, image):
    cli(*command(rows=704, config={"pad_token_id": 703, "image_token_id": 704}), *flags.split())
    new = config_of(tmp_path / "new")
    assert (new["pad_token_id"], new["image_token_id"]) == (pad, image)
    assert (tables(tmp_path / "new")[0][pad] == tables(tmp_path / "model")[0][703]).all()


def test_pieces_with_the_same_parts_get_different_rows(cli, tmp_path, command):
    words = command()
    words[4] = write_lines(tmp_path / "a.txt", ["@#", "#@", "@@", "@#@#"] * 3)
    cli(*words, "--add", 4)
    rows = tables(tmp_path / "new")[0]
    assert len(np.unique(rows, axis=0)) == 704
    for new in read_table(tmp_path / "new/new_pieces.parquet"):
        np.testing.assert_allclose(rows[new["id"]], rows[new["base_ids"]].mean(axis=0), atol=0.1)


def test_pruning_keeps_whitespace_and_says_what_the_audit_hides(cli, tmp_path, text):
    code = write_documents(tmp_path / "code.jsonl", programs(30, 0))
    flags = "--input", code, text / "train/en.txt", "--documents", "--separator", "\n\n"
    cli("train", "bpe", "--vocab-size", 700, *flags, "--output", "t")
    made_up_model(tmp_path / "model", tmp_path / "t")
    flags = "--input", text / "train/en.txt", "--prune-to", 400, "--output", "new"
    printed = cli("adapt", "--model", "model", *flags)
    before, after = ({p for p in tokgate.load(name).pieces if p.isspace()} for name in ("t", "new"))
    assert before == after and len(before) > 8
    assert "pieces with a line break were pruned" in printed.err
    assert "understates" in printed.out


def test_a_finished_extension_gives_the_same_model(cli, refused, tmp_path, command, text, trained):
    flags = "--add", 40, "--split", "qwen35", "--protect", text / "dev/en.txt"
    cli(*command(), *flags)
    cli(
        "extend", "--tokenizer", "model", "--input", text / "train/nan.txt", *flags, "--output", "e"
    )
    finished = "adapt", "--model", "model", "--output", "other", "--tokenizer"
    cli(*finished, "e", *flags[4:])
    for name in "model.safetensors", "config.json", "tokenizer_config.json":
        assert (tmp_path / "other" / name).read_bytes() == (tmp_path / "new" / name).read_bytes()
    assert tokgate.load("other").document == tokgate.load("new").document
    assert "is not an extension" in refused(*finished, trained("extend_bpe"))
    assert "is not an extension" in refused(*finished, "model")
    path = tmp_path / "e/tokenizer.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"normalizer": {"type": "Lowercase"}})
    )
    assert "another normaliser" in refused(*finished, "e")
    assert "without --add" in refused(*finished, "e", "--add", 5)
    assert "either --input or" in refused(*finished, "e", "--input", text / "train/nan.txt")


@pytest.mark.parametrize("flavor", ["pa", "sp_bpe"])
def test_dev_text_evens_out_unequal_inputs(cli, tmp_path, command, text, flavor):
    words = command(flavor)
    large = write_lines(tmp_path / "no.txt", sentences("no", 9750, "more"))
    small = write_lines(tmp_path / "nan.txt", sentences("nan", 150, "more"))
    words[4:5] = large, small
    gaps = []
    for flags in [], ["--dev", text / "dev/no.txt", text / "dev/nan.txt"]:
        cli(*words, "--add", 200, *flags)
        lines = (read_lines(text / f"eval/{name}.txt") for name in ("no", "nan"))
        costs = [sum(map(len, tokgate.load("new").encode_batch(each))) for each in lines]
        gaps.append(max(costs) / min(costs))
    assert gaps[0] > 1.5 and gaps[1] < 1.1
    write_lines(small, sentences("nan", 2, "more"))
    assert "nan.txt still takes" in cli(*words, "--add", 200, *flags).err


def test_dev_text_is_refused_where_it_cannot_work(refused, command, text):
    words, dev = command("native"), text / "dev/nan.txt"
    assert "needs a BPE base" in refused(*words, "--add", 5, "--dev", dev)
    assert "one --dev file for each" in refused(*words, "--add", 5, "--dev", dev, dev)
    assert "needs --add" in refused(*words, "--prune-to", 600, "--dev", dev)
