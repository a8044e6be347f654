"""Listing remote files through fsspec, and reading byte ranges of them with retries."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import fsspec
from fsspec.utils import glob_translate

from tokgate.errors import TokgateError
from tokgate.runtime.http_errors import retried
from tokgate.settings.source import Source, is_web
from tokgate.text.files import TextFile, languages_of

FIRST_READ, LARGEST_READ = 2**20, 2**25
_PINNED = re.compile(r"hf://(?:(dataset|space)s/)?([^/]+/[^/@]+)@([0-9a-f]{40})/(.+)")
_whole_files: dict[str, bytes] = {}  # the last Parquet file sent whole; each row group reopens it


def list_remote(source: Source) -> dict[str, Any]:
    """Return the listing of a URL source: each file's path, size, language and version.

    Files in a repository on the Hugging Face Hub are pinned to its current commit.
    """
    assert source.path is not None
    url = source.path

    def listing() -> dict[str, Any]:
        system, pattern = fsspec.url_to_fs(url)
        system.invalidate_cache()
        revision = None
        if url.startswith("hf://") and not url.startswith("hf://buckets/"):
            pattern, revision = _pinned(system, pattern)
        found = web_files(system, source) if is_web(url) else _stored_files(system, source, pattern)
        files = [
            {"path": path, "size": facts["size"], "language": language}
            | {"version": _version(facts, revision)}
            for path, language, facts in found
        ]
        return {"path": url, "revision": revision, "files": files}

    return retried(url, listing)


def _stored_files(
    system: Any, source: Source, pattern: str
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    wild = pattern.replace("{lang}", "*")
    if str(source.path).startswith("hf://") and (first := re.search(r"[*?\[]", wild)):
        # Before `huggingface_hub` 1.0, `glob` mistakes a failed request for an empty folder.
        below = system.find(wild[: first.start()].rpartition("/")[0], detail=True)
        matches = re.compile(glob_translate(wild)).match
        found = {name: facts for name, facts in below.items() if matches(name)}
    else:
        found = system.glob(wild, detail=True)
    names = sorted(name for name, entry in found.items() if entry["type"] == "file")
    for name, language in languages_of(source, pattern, names).items():
        yield system.unstrip_protocol(name), language, found[name]


def _pinned(system: Any, pattern: str) -> tuple[str, str | None]:
    """Return a Hugging Face Hub pattern with its revision resolved to a commit, and that commit."""
    from huggingface_hub import HfApi

    place = system.resolve_path(pattern.replace("{lang}", "*"))
    info = HfApi().repo_info(place.repo_id, repo_type=place.repo_type, revision=place.revision)
    kind = "" if place.repo_type == "model" else f"{place.repo_type}s/"
    inside = pattern.split("/")[-len(place.path_in_repo.split("/")) :]
    return "/".join([f"{kind}{place.repo_id}@{info.sha}", *inside]), info.sha


def _version(entry: dict[str, Any], revision: str | None) -> str:
    """Return a value that changes with a file's contents, and if possible with nothing else."""
    if revision:  # some mirrors of the Hugging Face Hub give zeros for every file's Git hash
        return str(entry["blob_id"]) if (entry.get("blob_id") or "").strip("0") else revision
    keys = "ETag", "etag", "md5Hash", "xet_hash", "mtime", "created"
    return str(next((entry[key] for key in keys if key in entry), ""))


class RemoteFile(io.RawIOBase):
    """A remote file whose reads are never short, except at its end.

    For Parquet, only the requested bytes are fetched. Other formats are read sequentially, so they
    are fetched ahead in ranges that double in size, because the Hugging Face Hub limits the number
    of requests.
    """

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._position = 0
        self._ahead = 0 if file.format == "parquet" else FIRST_READ
        self._held, self._held_from = b"", 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = max(min(len(buffer), self._file.size - self._position), 0)
        done = 0
        while done < wanted:
            if not 0 <= self._position - self._held_from < len(self._held):
                retried(self._file.path, partial(self._fetch, wanted - done))
            start = self._position - self._held_from
            data = memoryview(self._held)[start : start + wanted - done]
            buffer[done : done + len(data)] = data
            done, self._position = done + len(data), self._position + len(data)
        return wanted

    def _fetch(self, wanted: int) -> None:
        url, start, size = self._file.path, self._position, self._file.size
        needed_end = self._file.span[1] if self._file.span else size
        end = min(start + max(wanted, min(self._ahead, needed_end - start)), size)
        data = _whole_files.get(url) or _read_range(url, start, end)
        if len(data) == size > end - start:  # a server that ignores `Range` sends the whole file
            start, end = 0, size
            if self._file.format == "parquet":
                _whole_files.clear()
                _whole_files[url] = data
        if len(data) != end - start:
            raise OSError(f"got {len(data)} of {end - start} bytes")
        self._held, self._held_from = data, start
        self._ahead = min(2 * self._ahead, LARGEST_READ)


def _read_range(url: str, start: int, end: int) -> bytes:
    if not (pinned := _PINNED.fullmatch(url)):
        system, path = fsspec.url_to_fs(url)
        return bytes(system.cat_file(path, start=start, end=end))
    # Bypass `HfFileSystem`, which would list the file's folder before reading it, in every job.
    from huggingface_hub import constants, hf_hub_url
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

    kind, repository, revision, inside = pinned.groups()
    response = http_backoff(
        "GET",
        hf_hub_url(repository, inside, repo_type=kind, revision=revision),
        headers={"Range": f"bytes={start}-{end - 1}", **build_hf_headers()},
        timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
    )
    hf_raise_for_status(response)
    return response.content


def web_files(system: Any, source: Source) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the URL, language and fsspec metadata of each file of an HTTP or HTTPS source.

    A `?` starts the query string, and is not a wildcard. If the server lists no files, `{lang}` is
    filled in from the source's `codes`.
    """
    assert source.path is not None
    pattern, mark, query = source.path.partition("?")
    if not re.search(r"[*\[]", pattern) and source.language:
        found = [pattern]
    else:
        try:
            found = sorted(system.glob(pattern.replace("{lang}", "*")))
        except FileNotFoundError:
            found = []
        if not found and "*" not in pattern:
            found = [pattern.replace("{lang}", code) for code in sorted(source.codes)]
        if not found:
            raise TokgateError(
                f"{source.path}: the server lists no matching files; list the language codes "
                f"under `codes`, as in {{en: en, de: de}}, or give a source for each language"
            )
    for name, language in languages_of(source, pattern, found).items():
        facts = system.info(url := name + mark + query)
        if facts.get("size") is None:
            raise TokgateError(
                f"{url}: the server does not report the file's size; download the file and give "
                "its local path"
            )
        yield url, language, facts
