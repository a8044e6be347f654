"""Runs `python -m tokgate` and `python -m snakemake` in forks of a process with their imports.

A workflow's jobs in these tests spend most of their time importing libraries, and the tests start
thousands. `launcher()` returns a program that stands in for Python: it hands its arguments,
folder, environment and streams to the server, and exits with the fork's status. Anything else,
and any run with another PYTHONPATH than the server's, goes to a real Python.
"""

import atexit
import gc
import importlib
import marshal
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

# Not huggingface_hub, which reads the environment when it is imported.
PRELOADED = """
    snakemake.cli snakemake.workflow snakemake.scheduling.job_scheduler snakemake.executors.local
    tokgate.cli.app tokgate.flow.run tokgate.flow.launch tokgate.report.page tokgate.corpus.building
    tokgate.train.bpe tokgate.train.extension.extending tokgate.train.unigram.parity
    tokgate.tokenizer.formats.unigram_encoder filelock numba pandas pyarrow.parquet
    tokgate.steps.gates tokgate.steps.pack tokgate.steps.measurements tokgate.steps.tokenizers
"""

CLIENT = """#!{python} -IS
import marshal, os, sys, _socket
words = [word for word in sys.argv[1:3] if word != "-P"] + sys.argv[3:]
is_ours = words[:2] in (["-m", "tokgate"], ["-m", "snakemake"])
if not is_ours or os.environ.get("PYTHONPATH", "") != {path!r}:
    os.execv({python!r}, [{python!r}, *sys.argv[1:]])
server = _socket.socket(_socket.AF_UNIX)
server.connect({address!r})
streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
server.sendall(marshal.dumps((words[1:], os.getcwd(), dict(os.environ))))
server.shutdown(_socket.SHUT_WR)
os._exit((server.recv(1) or [137])[0])  # no status comes back from a fork that was killed
"""


@cache
def launcher(python=sys.executable, path=""):
    """Starts a server for this Python and PYTHONPATH, which ends when this process does."""
    folder = Path(tempfile.mkdtemp(prefix="tokgate-forks-"))
    client, address = folder / "python", str(folder / "socket")
    client.write_text(CLIENT.format(python=str(python), path=path, address=address))
    client.chmod(0o755)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    environment = os.environ | {"PYTHONPATH": path}
    server = subprocess.Popen([python, "-P", __file__, address, client], env=environment, **pipes)
    assert server.stdout.readline() == b"ready\n"
    atexit.register(shutil.rmtree, folder)
    atexit.register(server.terminate)
    return str(client)


def serve(address, client):
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as a command does before it imports numpy
    for module in PRELOADED.split():
        with suppress(ModuleNotFoundError):  # an earlier release has other modules
            importlib.import_module(module)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that forks need no waiting for
    parent = os.getppid()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen()
        server.settimeout(5)
        print("ready", flush=True)
        while os.getppid() == parent:
            try:
                connection, _ = server.accept()
            except TimeoutError:
                continue
            with connection:
                if not os.fork():
                    sys.executable = client  # which a workflow then starts its jobs with
                    os._exit = partial(end, connection)
                    status = 1
                    try:
                        status = run_request(connection)
                    finally:
                        end(connection, status)


def end(connection, status, really_end=os._exit):
    with suppress(OSError):
        connection.sendall(bytes([status]))
    really_end(0)


def run_request(connection):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    atexit._clear()
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    sys.argv, folder, environment = marshal.loads(connection.makefile("rb").read())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    status = 0
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        status = traceback.format_exc()
    if not isinstance(status, int):
        print(status, file=sys.stderr)
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


if __name__ == "__main__":
    serve(*sys.argv[1:])
