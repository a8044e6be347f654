"""A snapshot: one file that says which shards a dataset has, and how often each folder is drawn."""

from pathlib import Path

from tokgate.pack.formats.manifest import Manifest
from tokgate.settings.fields import Model, validate
from tokgate.storage.atomic import write_atomic
from tokgate.storage.serialization import canonical, parse_json, require_version

FORMAT_VERSION = 1
BLEND_SNAPSHOT = "blend.json"  # a blend's own. It has no folders until the blend is first written.


class Snapshot(Model):
    """The manifests by their folders within the dataset's, and their epochs if it is a blend."""

    format_version: int = FORMAT_VERSION
    manifests: list[tuple[str, Manifest]] = []
    epochs: dict[str, float] = {}

    def write(self, path: Path) -> None:
        """Store the snapshot. The processes of a training run may all do so at once."""
        write_atomic(path, canonical(self.model_dump()).encode(), contended=True)


def read_snapshot(path: Path) -> Snapshot:
    """Read a snapshot, or raise `TokgateError`."""
    data = parse_json(path.read_bytes(), str(path))
    require_version(data.get("format_version"), FORMAT_VERSION, str(path))
    return validate(Snapshot, data, str(path))
