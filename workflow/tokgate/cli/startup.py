"""Keeping pandas out of a command's process.

pyarrow imports pandas, if it can, on its first use. No command needs it, and the import takes
longer than most jobs do.
"""

import sys


class _NoPandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("tokgate's commands run without pandas", name=name)


def go_without_pandas() -> None:
    sys.meta_path.insert(0, _NoPandas())
