"""A shard's origins.parquet, which has a row for each of its documents, in the shard's order."""

from pathlib import Path

from tokgate.errors import TokgateError
from tokgate.pack.formats.manifest import Manifest
from tokgate.text.origins import Origins


def origins_bytes(origins: Origins) -> bytes:
    """Return the contents of the file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns, file = origins.to_arrow(), pa.BufferOutputStream()
    pq.write_table(
        pa.Table.from_arrays([*columns.values()], [*columns]),
        file,
        use_dictionary=["file"],
        column_encoding={"record": "DELTA_BINARY_PACKED"},
        compression={"file": "none", "record": "none", "id": "zstd"},
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=2**16,
        store_schema=False,  # so that `file` is read as plain text
    )
    return bytes(file.getvalue())


def read_origins(path: Path) -> Origins:
    """Read the file, or raise `TokgateError` if it is damaged."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    data = pa.BufferReader(path.read_bytes())
    try:
        file = pq.ParquetFile(
            data, read_dictionary=["file"], pre_buffer=False, page_checksum_verification=True
        )
        return Origins.of_arrow(file.read(use_threads=False))
    except (pa.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
        raise TokgateError(f"{path} is damaged: {error}") from None


def shard_origins(folder: Path, manifest: Manifest, number: int) -> Origins:
    """Return the origins of a manifest's shard, which are unknown if it was packed without them.

    Copies of a file give the same shard. The manifest then lists it once for each copy, and its
    file has the origins of each in turn.
    """
    shard = manifest.shards[number]
    if not shard.origins_sha256:
        return Origins.unknown(shard.documents)
    path = folder / shard.origins_name
    if not path.is_file():
        raise TokgateError(f"{path} is missing")
    if len(origins := read_origins(path)) == shard.documents:
        return origins
    copies = [
        at
        for at, each in enumerate(manifest.shards)
        if each.name == shard.name and each.origins_sha256
    ]
    if len(origins) != len(copies) * shard.documents:
        raise TokgateError(f"{path} does not match its manifest")
    first = copies.index(number) * shard.documents
    return origins.taken(slice(first, first + shard.documents))
