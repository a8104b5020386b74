"""SeaweedFS's S3 server on 127.0.0.1, behind a relay that delays requests and counts bytes.

Start it with `s3_server.running(seaweed_server.__file__)`. `ask(kill=True)` kills the server, and
`ask(start=True)` starts it again. It needs Linux, and `make programs`.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

PROGRAM = Path(__file__).resolve().parents[1] / ".programs/bin/weed"
HOST = "127.0.0.1"
_PARTS = ("master", "volume", "filer", "s3")
_PIPE_BYTES = 2**20
_SET_PARENT_DEATH_SIGNAL = 1


class Weed:
    def __init__(self, folder: str) -> None:
        with contextlib.ExitStack() as stack:
            probes = [stack.enter_context(socket.create_server((HOST, 0))) for _ in 2 * _PARTS]
            ports = [probe.getsockname()[1] for probe in probes]
        self.port = ports[_PARTS.index("s3")]
        keys = [{"accessKey": "dummy", "secretKey": "dummy"}]
        users = [
            {"name": "owner", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]},
            {"name": "anonymous", "actions": ["Read:public"]},
        ]
        Path(folder, "users.json").write_text(json.dumps({"identities": users}), "ascii")
        names = [f"{part}.port{kind}" for kind in ("", ".grpc") for part in _PARTS]
        flags = dict(zip(names, ports, strict=True)) | {
            "ip": HOST,
            "ip.bind": HOST,
            "dir": folder,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1000,
            "volume.max": 1000,
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": f"{folder}/users.json",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.port.iceberg": 0,
        }
        self._command = [PROGRAM, "server", *(f"-{name}={v}" for name, v in flags.items())]
        self._folder = folder
        self.start()

    def start(self) -> None:
        def end_with_parent() -> None:
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)

        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._process = subprocess.Popen(
            self._command, cwd=self._folder, preexec_fn=end_with_parent, **quiet
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while self._process.poll() is None:
            with contextlib.suppress(OSError), direct.open(f"http://{HOST}:{self.port}/status"):
                return
            time.sleep(0.1)
        raise RuntimeError("SeaweedFS did not start.")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


class Relay:
    """Answers are passed on inside the kernel, since the clients need this machine's cores."""

    def __init__(self, target: int) -> None:
        self._target, self._listener = target, socket.create_server((HOST, 0), backlog=1024)
        self.port, self._lock = self._listener.getsockname()[1], threading.Lock()
        self._delay, self._counts = 0.0, {"bytes": 0, "requests": 0}
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self, delay: float) -> dict[str, int]:
        with self._lock:
            counts, self._counts = self._counts, dict.fromkeys(self._counts, 0)
        self._delay = delay
        return counts

    def _accept(self) -> None:
        while client := self._listener.accept()[0]:
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError), socket.socket() as server:
            server.connect((HOST, self._target))
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            (
                answers := threading.Thread(target=self._answer, args=(server, client), daemon=True)
            ).start()
            try:
                while data := client.recv(_PIPE_BYTES):
                    if data.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")):
                        self._count("requests", 1)
                        time.sleep(self._delay)
                    server.sendall(data)
            finally:
                _shut(server)
                answers.join()

    def _answer(self, server: socket.socket, client: socket.socket) -> None:
        out, into = os.pipe()
        with contextlib.suppress(OSError):
            fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        with contextlib.suppress(OSError):
            while left := os.splice(server.fileno(), into, _PIPE_BYTES):
                self._count("bytes", left)
                while left:
                    left -= os.splice(out, client.fileno(), left)
        _shut(client)
        os.close(out)
        os.close(into)

    def _count(self, name: str, amount: int) -> None:
        with self._lock:
            self._counts[name] += amount


def _shut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def serve() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory() as folder:
        weed = Weed(folder)
        try:
            relay = Relay(weed.port)
            print(relay.port, flush=True)
            for request in map(json.loads, sys.stdin):
                if "kill" in request:
                    weed.kill()
                if "start" in request:
                    weed.start()
                print(json.dumps(relay.reset(request.get("delay", 0))), flush=True)
        finally:
            weed.kill()


if __name__ == "__main__":
    serve()
