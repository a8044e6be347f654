"""Limits and faults of servers, against stand-ins on loopback."""

import gzip
import json
import random
import sys
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from projects import call
from sampletext import write_lines
from stand_in_hub import Hub, parquet_bytes
from tokgate import TokgateError
from tokgate.settings.source import Source
from tokgate.text import remote
from tokgate.text.documents import read_documents
from tokgate.text.listing import Listings


def read(path, **keys):
    source = Source(path=path, **keys)
    files = Listings()(source).current_files()
    return {f.language: [t for batch in read_documents([f]) for t in batch] for f in files}


# In a process of its own, since the hub's client takes its address when it is imported.
READ = """
import json, sys, time, test_services
from tokgate import TokgateError
time.sleep = (waits := []).append
try:
    found = test_services.read(sys.argv[1])
except TokgateError as error:
    found = str(error)
print(json.dumps([found, waits]))
"""


@pytest.fixture
def hub(tmp_path):
    """`hub.read(name)` gives the texts or the error, and the seconds of each wait."""

    def read_apart(name):
        command = [sys.executable, "-c", READ, f"hf://datasets/a/b/{name}"]
        done = call(Path(__file__).parent, command, **server.environment(tmp_path))
        return json.loads(done.stdout.splitlines()[-1])

    with Hub({"a/b": {"en.txt": b"one\n"}}) as server:
        server.read = read_apart
        yield server


def test_a_compressed_file_takes_few_requests(hub):
    lines = [random.Random(n).randbytes(500).hex() for n in range(12000)]
    hub.repositories["a/b"]["de.txt.gz"] = gzip.compress("\n".join(lines).encode(), 1)
    assert hub.read("{lang}.txt.gz")[0] == {"de": lines}
    assert hub.requests["de.txt.gz"] == 3  # of 1, 2 and 4 MiB


def test_the_file_servers_refusal_is_retried_and_the_hubs_is_explained(hub):
    faults = ["moved"]
    hub.fault = lambda path: faults.pop() if faults and path == "en.txt" else None
    assert hub.read("{lang}.txt")[0] == {"en": ["one"]}
    assert not faults
    scope = 403, {"X-Error-Message": "Please enable access to public gated repositories"}
    hub.fault = lambda path: scope if path == "en.txt" else None
    assert 'gated repositories"; check what your HF_TOKEN' in hub.read("{lang}.txt")[0]


@pytest.mark.parametrize("headers", [{"Retry-After": "120"}, {"RateLimit": '"api";r=0;t=120'}])
def test_a_listing_waits_as_it_is_concluded(hub, headers):
    faults = [(429, headers)] * 3
    hub.fault = lambda path: faults.pop() if faults and path == "tree" else None
    assert hub.read("{lang}.txt") == [{"en": ["one"]}, [121] * 3]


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
    with pytest.raises(TokgateError, match="list the language codes under `codes`"):
        read(f"{url}/text/{{lang}}.txt")
    assert read(f"{url}/text/{{lang}}.txt", codes={"de": "deu"}) == {"deu": ["eins"]}


def test_a_missing_driver_is_named_by_its_extra():
    def lacking():
        raise ImportError("Install s3fs to access S3")

    with pytest.raises(TokgateError, match=r"pip install 'tokgate\[s3\]'"):
        remote.retried("s3://bucket/{lang}.txt", lacking)
