"""Generating the config's JSON Schema, which editors use for completion and validation.

To update the stored copy, run `python -m tokgate.config.schema > config/schema.json`.
"""

import json
from itertools import product

from tokgate.config.study import Study


def schema_text() -> str:
    """Return the JSON Schema of `Study` as text, in which `vocab_size` and `add` may be lists."""
    schema = Study.model_json_schema()
    for model, key in product([schema, *schema["$defs"].values()], ["vocab_size", "add"]):
        if size := model.get("properties", {}).get(key):  # see `families.take_sizes`
            one = size.pop("anyOf", None) or [
                {k: size.pop(k) for k in ("type", "exclusiveMinimum", "maximum")}
            ]
            size["anyOf"] = [*one, {"type": "array", "items": one[0], "minItems": 1}]
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
