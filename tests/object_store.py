"""An S3 server on loopback."""

import logging
from urllib.request import Request, urlopen

import pytest

SIGNED = "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/s3/aws4_request, Signature=0"


class ObjectStore:
    def __enter__(self):
        servers = pytest.importorskip("moto.server", reason="needs moto and s3fs")
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = servers.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self._server.start()
        self._objects = {}
        self._url = f"http://127.0.0.1:{self._server.get_host_and_port()[1]}"
        self._request("POST", "moto-api/reset")  # its buckets belong to the process
        self.environment = {
            "AWS_ENDPOINT_URL": self._url,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        return self

    def __exit__(self, *error):
        self._server.stop()

    def put(self, path, data):
        self._request("PUT", path.partition("/")[0])
        self._request("PUT", path, data)

    def mirror(self, files):
        for path in self._objects.keys() - files.keys():
            self._request("DELETE", path)
        for path, data in files.items() - self._objects.items():
            self.put(path, data)
        self._objects = files

    def _request(self, method, path, data=b""):
        headers = {"Content-Type": "application/octet-stream", "Authorization": SIGNED}
        urlopen(Request(f"{self._url}/{path}", data, headers, method=method)).close()
