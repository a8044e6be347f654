"""Running small jobs in forks of one process that has already imported the libraries.

The imports are most of a small job's time. Its command therefore hands its arguments, folder,
environment and streams to a server, and exits with the fork's status. A command that cannot reach
the server, as on a cluster's node, runs the job itself.
"""

import atexit
import gc
import marshal
import os
import select
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

ADDRESS = "TOKGATE_FORK_SERVER"  # the environment variable that has the path of its socket
# Snakemake's `benchmark` measures only the processes that a job's command starts itself.
BENCHMARKED = ("corpus", "stage", "train", "part", "trial")
PRELOADED = "steps.gates steps.pack steps.measurements steps.datasets steps.text trial.bigram"


def start_server() -> None:
    """Start the server for this process's jobs. It ends when this process does."""
    import shutil
    import subprocess
    import tempfile

    folder = tempfile.mkdtemp(prefix="tokgate-")  # which only this user can enter
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ[ADDRESS] = f"{folder}/jobs"
    ours, theirs = socket.socketpair()
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener, theirs:
        listener.bind(os.environ[ADDRESS])  # this fails if the path is too long
        listener.listen(socket.SOMAXCONN)
        command = [sys.executable, "-P", "-m", "tokgate", "job-server"]
        server = subprocess.Popen(command, stdin=listener.fileno(), stdout=theirs.fileno())
        atexit.register(server.wait)  # so that the forks' CPU time counts as the run's
    atexit.register(ours.close)


def hand_over(arguments: list[str]) -> int | None:
    """Have the server run a job, and return its exit status, or None if it did not take the job."""
    if ADDRESS not in os.environ or not arguments or arguments[0] in BENCHMARKED:
        return None
    with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ[ADDRESS])
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))  # noqa: PTH109
        if server.recv(1):  # the fork has begun
            return (server.recv(1) or [137])[0]  # no status comes from one that was killed
    return None


def serve(run_job: Callable[[list[str]], int]) -> int:
    """Fork for each connection to the socket on standard input, until standard output closes.

    This returns in each fork too, with the exit status of its job.
    """
    for module in PRELOADED.split():
        import_module(f"tokgate.{module}")
    gc.freeze()
    listener = socket.socket(fileno=os.dup(0))
    while 1 not in select.select([listener.fileno(), 1], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                listener.close()
                return _run_for(client, run_job)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return 0


def _run_for(client: socket.socket, run_job: Callable[[list[str]], int]) -> int:
    import threading

    def end_with_the_client() -> None:
        with suppress(OSError):
            client.recv(1)
        os._exit(1)

    for number, stream in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    arguments, folder, environment = marshal.load(client.makefile("rb"))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    client.sendall(b".")
    threading.Thread(target=end_with_the_client, daemon=True).start()
    status = run_job(arguments)
    atexit._run_exitfuncs()
    client.sendall(bytes([status]))
    return status
