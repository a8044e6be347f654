"""Files that are often given as text by mistake, known by their first bytes."""

from tokgate.errors import TokgateError

LFS_POINTER_BYTES = 400  # at most

_UNPACK = "unpack it, and name the files in it"
_SIGNATURES = [
    (257, b"ustar\0", f"a tar archive; {_UNPACK}"),
    (257, b"ustar  \0", f"a tar archive; {_UNPACK}"),
    (0, b"PK\3\4", f"a zip archive; {_UNPACK}"),
    (0, b"PAR1\x15", "Parquet; set `format` (--input-format) to parquet"),
    (0, b"ARROW1\0", "Arrow; set `format` (--input-format) to arrow"),
    (0, b"\xff\xff\xff\xff", "Arrow; set `format` (--input-format) to arrow"),
    (0, b"\x1f\x8b", "gzip data; end its name with .gz"),
    (0, b"\x28\xb5\x2f\xfd", "zstd data; end its name with .zst"),
    (0, b"\xfd7zXZ\0", "xz data; end its name with .xz"),
]


def require_no_pointer(name: str, data: bytes) -> None:
    if data.startswith(b"version https://git-lfs.github.com/"):
        raise TokgateError(f"{name} is a Git LFS pointer; `git lfs pull` fetches the file itself")


def require_text(name: str, first_bytes: bytes) -> None:
    for offset, signature, what in _SIGNATURES:
        if first_bytes.startswith(signature, offset):
            raise TokgateError(f"{name} is {what}")
