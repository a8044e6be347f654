"""Limits and faults of servers, against stand-ins on loopback."""

import gzip
import random
import threading
import time
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sampletext import write_lines
from stand_in_hub import REVISION, Hub, parquet_bytes
from tokgate import TokgateError
from tokgate.settings.source import Source
from tokgate.text import remote
from tokgate.text.documents import read_documents
from tokgate.text.files import listed_files


def read(path, **keys):
    source = Source(path=path, **keys)
    files = listed_files(source, remote.list_remote(source))
    return {f.language: [t for batch in read_documents([f]) for t in batch] for f in files}


@pytest.fixture
def waits(monkeypatch):
    found = []
    monkeypatch.setattr(time, "sleep", found.append)
    return found


@pytest.fixture
def hub(monkeypatch):
    from huggingface_hub import HfFileSystem, constants, hf_api

    with Hub({"a/b": {"en.txt": b"one\n"}}) as server:
        for name, value in server.environment("unused").items():
            monkeypatch.setenv(name, value)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        HfFileSystem.clear_instance_cache()
        yield server
    HfFileSystem.clear_instance_cache()


def test_a_compressed_file_takes_few_requests(hub):
    lines = [random.Random(n).randbytes(500).hex() for n in range(12000)]
    hub.repositories["a/b"]["de.txt.gz"] = gzip.compress("\n".join(lines).encode(), 1)
    assert read("hf://datasets/a/b/{lang}.txt.gz") == {"de": lines}
    assert hub.requests["de.txt.gz"] == 3  # of 1, 2 and 4 MiB


def test_the_file_servers_refusal_is_retried_and_the_hubs_is_explained(hub, waits):
    faults = ["moved"]
    hub.fault = lambda path: faults.pop() if faults and path == "en.txt" else None
    assert read("hf://datasets/a/b/{lang}.txt") == {"en": ["one"]}
    assert not faults
    scope = 403, {"X-Error-Message": "Please enable access to public gated repositories"}
    hub.fault = lambda path: scope if path == "en.txt" else None
    with pytest.raises(TokgateError, match=r"enable access to public.*check what your HF_TOKEN"):
        read(f"hf://datasets/a/b@{REVISION}/{{lang}}.txt")


@pytest.mark.parametrize("headers", [{"Retry-After": "120"}, {"RateLimit": '"api";r=0;t=120'}])
def test_a_listing_waits_as_it_is_told(hub, waits, headers):
    faults = [(429, headers)] * 3
    hub.fault = lambda path: faults.pop() if faults and path == "tree" else None
    assert read("hf://datasets/a/b/{lang}.txt") == {"en": ["one"]}
    assert waits == [121] * 3


@pytest.fixture
def web(tmp_path):
    """Python's own file server, which has an index and no ranges."""
    downloads = Counter()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            downloads[self.path] += 1
            super().do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", downloads
        server.shutdown()


def test_a_plain_web_server(web, tmp_path):
    (url, downloads), lines = web, [f"line {n}" for n in range(200_000)]
    write_lines(tmp_path / "text/en.txt", lines)
    write_lines(tmp_path / "text/de.txt", ["eins"])
    assert read(f"{url}/text/{{lang}}.txt") == {"de": ["eins"], "en": lines}
    (tmp_path / "x.parquet").write_bytes(parquet_bytes(lines[:9000], 1000))
    assert read(f"{url}/x.parquet?download=true", language="en") == {"en": lines[:9000]}
    assert downloads["/text/en.txt"] == downloads["/x.parquet?download=true"] == 1

    write_lines(tmp_path / "text/index.html", ["no links"])
    with pytest.raises(TokgateError, match="name them under `codes`"):
        read(f"{url}/text/{{lang}}.txt")
    assert read(f"{url}/text/{{lang}}.txt", codes={"de": "deu"}) == {"deu": ["eins"]}


def test_a_missing_driver_is_named_by_its_extra():
    def lacking():
        raise ImportError("Install s3fs to access S3")

    with pytest.raises(TokgateError, match=r"pip install 'tokgate\[s3\]'"):
        remote.retried("s3://bucket/{lang}.txt", lacking)
