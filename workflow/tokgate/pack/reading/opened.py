"""Reading the shards that were there when a folder was opened, or raising an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.pack.formats.manifest import MANIFEST, Manifest, Shard, read_manifest
from tokgate.pack.formats.megatron import DATA_PATH
from tokgate.pack.formats.origins_file import shard_origins
from tokgate.pack.formats.shard_files import check_sizes
from tokgate.pack.formats.snapshot import BLEND_SNAPSHOT, Snapshot, read_snapshot
from tokgate.text.origins import Origin, Origins

KEPT_ORIGINS = 8  # shards


class OpenSplit:
    """A folder of shards, with the manifest that it had when it was opened.

    Whatever replaces a shard removes the manifest first. So if the folder's manifest still has a
    shard's hashes after a read, that read gave the shard's old contents.
    """

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self._listed: tuple[object, dict[str, dict[str, str]]] = None, {}
        self._origins: dict[int, Origins] = {}
        for number, shard in enumerate(manifest.shards):
            with self.reading(number):
                check_sizes(folder, manifest, shard)

    @contextmanager
    def reading(self, number: int) -> Iterator[tuple[Path, Manifest, Shard]]:
        """Yield a shard's folder, manifest and entry. Raise if it was replaced during the read."""
        shard = self.manifest.shards[number]
        try:
            yield self.folder, self.manifest, shard
        except FileNotFoundError:
            raise self._changed(shard) from None
        finally:
            if not (shard.is_named_by_content or self._is_listed(shard)):
                raise self._changed(shard)

    def origin(self, number: int, place: int) -> Origin | None:
        """Return the origin of a shard's document, or None if the shard was packed without any."""
        if number not in self._origins:
            with self.reading(number):
                origins = shard_origins(self.folder, self.manifest, number)
            self._origins = dict([*self._origins.items(), (number, origins)][-KEPT_ORIGINS:])
        return self._origins[number][place] if self._origins[number].files else None

    def _is_listed(self, shard: Shard) -> bool:
        try:
            status = (self.folder / MANIFEST).stat()
        except FileNotFoundError:
            return False
        if (version := (status.st_ino, status.st_ctime_ns, status.st_size)) != self._listed[0]:
            shards = read_manifest(self.folder).shards
            self._listed = version, {each.name: each.hashes for each in shards}
        return self._listed[1].get(shard.name) == shard.hashes

    def _changed(self, shard: Shard) -> TokgateError:
        return TokgateError(
            f"{self.folder / shard.name} has been deleted or packed again since it was opened"
        )


def take_snapshot(folder: Path) -> Snapshot:
    """Return what one language's folder or a dataset's holds, or raise if it is unfinished."""
    if (folder / MANIFEST).is_file():
        return Snapshot(manifests=[(".", read_manifest(folder))])
    unfinished = TokgateError(f"{folder} is still being packed; finish `tokgate run` first")
    if (folder / BLEND_SNAPSHOT).is_file():
        if not (snapshot := read_snapshot(folder / BLEND_SNAPSHOT)).manifests:
            raise unfinished
        return snapshot
    from tokgate.storage.tables import folder_of, read_table  # imported late: it loads pyarrow

    if not (folder / "packed.parquet").is_file():
        raise TokgateError(
            f"{folder} is neither a folder of shards, with a {MANIFEST}, nor a finished dataset's, "
            "such as results/packed/DATASET/TOKENIZER"
        )
    names = [*map(folder_of, read_table(folder / "packed.parquet"))]
    manifests = {name: read_manifest(folder / name) for name in names}
    # A stored blend may have only its table, which must then be that of these very shards.
    table = folder / "blend.parquet"
    blend = {folder_of(row): row for row in (read_table(table) if table.is_file() else ())}
    available = {name: row["tokens_available"] for name, row in blend.items()}
    is_blend = blend or (folder / DATA_PATH).exists()
    if is_blend and available != {name: each.tokens for name, each in manifests.items()}:
        raise unfinished
    if len({each.tokenizer_sha256 for each in manifests.values()}) > 1:
        raise unfinished
    epochs = {name: row["epochs"] for name, row in blend.items()}
    return Snapshot(manifests=[*manifests.items()], epochs=epochs)
