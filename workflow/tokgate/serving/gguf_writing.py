"""Writing a tokenizer's keys with llama.cpp's `gguf` package, alone or into a converted model.

Run as a module, this wraps llama.cpp's converter, which has no flag for the tokenizer:

    python -m tokgate.serving.gguf_writing KEYS.json convert_hf_to_gguf.py ARGUMENT...

`gguf` is imported late, because the converter brings its own copy.
"""

import importlib.util
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_UNUSED = 5  # the type of a token that only pads the vocabulary


def write_vocabulary(keys: Mapping[str, Any], path: Path) -> None:
    """Write a GGUF file that has the tokenizer and no weights."""
    import gguf

    writer = gguf.GGUFWriter(path, "llama")  # llama.cpp needs an architecture, but any will do
    _put(writer, keys)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _put(writer: Any, keys: Mapping[str, Any]) -> None:
    import gguf

    for key, value in keys.items():
        kind = gguf.GGUFValueType.get_type(value)
        kind = gguf.GGUFValueType.UINT32 if key.endswith("_token_id") else kind
        writer.kv_data[0].pop(f"tokenizer.{key}", None)
        writer.add_key_value(f"tokenizer.{key}", value, kind)


def _padded(keys: Mapping[str, Any], rows: int) -> dict[str, Any]:
    """Return the keys with a token for each of the model's embeddings, as llama.cpp requires."""
    size = len(keys["ggml.tokens"])
    if rows < size:
        sys.exit(f"the tokenizer has {size} ids, but the model has only {rows} embeddings")
    spare = range(size, rows)
    padding = {
        "ggml.tokens": [f"[PAD{index}]" for index in spare],
        "ggml.token_type": [_UNUSED for _ in spare],
        "ggml.scores": [-1e9 for _ in spare],
    }
    return {key: value + padding[key] if key in padding else value for key, value in keys.items()}


def _run_converter(keys: Mapping[str, Any], script: Path) -> None:
    """Run the converter, with its own reading of the tokenizer replaced by `keys`."""
    sys.path.insert(0, str(script.parent))
    spec = importlib.util.spec_from_file_location("converter", script)
    assert spec and spec.loader
    converter = sys.modules["converter"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(converter)
    import gguf

    classes: list[Any] = getattr(converter, "ModelBase", type(None)).__subclasses__()
    text_model = next((each for each in classes if each.__name__ == "TextModel"), None)
    if text_model is None:
        sys.exit("it is not llama.cpp's convert_hf_to_gguf.py, or is older than April 2025")
    # These would refuse a new vocabulary, or take it for another. The rest of the converter's
    # `set_vocab` still runs, since it writes keys that particular architectures need.
    text_model.get_vocab_base_pre = lambda *_: keys["ggml.pre"]
    text_model._set_vocab_gpt2 = text_model._set_vocab_sentencepiece = lambda *_, **__: None
    write_header = gguf.GGUFWriter.write_header_to_file

    def write_header_with_keys(writer: Any, *arguments: Any, **options: Any) -> None:
        [rows] = [
            t["token_embd.weight"].shape[0] for t in writer.tensors if "token_embd.weight" in t
        ]
        _put(writer, _padded(keys, int(rows)))
        write_header(writer, *arguments, **options)

    gguf.GGUFWriter.write_header_to_file = write_header_with_keys
    converter.main()


if __name__ == "__main__":
    _, keys_file, *sys.argv = sys.argv
    _run_converter(json.loads(Path(keys_file).read_bytes()), Path(sys.argv[0]).resolve())
