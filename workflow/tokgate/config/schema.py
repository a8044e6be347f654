"""The config's JSON Schema, for editors: python -m tokgate.config.schema > config/schema.json"""

import json

from tokgate.config.study import Study


def schema_text() -> str:
    return json.dumps(Study.model_json_schema(), indent=1) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
