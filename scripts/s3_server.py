"""moto's S3 server on 127.0.0.1, for tests and benchmarks. It can be slow, and can fail."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any


class Server:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        self.endpoint = f"http://127.0.0.1:{self._answer()}"
        self.variables = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "FSSPEC_S3_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def reset(self, *, delay: float = 0, failures: int = 0) -> dict[str, Any]:
        """Gives the counts so far. Requests then take `delay` s more, and some GETs fail."""
        counts: dict[str, Any] = self.ask(delay=delay, failures=failures)
        return counts

    def ask(self, **request: float) -> Any:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Any:
        assert self._process.stdout is not None
        return json.loads(self._process.stdout.readline())


@contextlib.contextmanager
def running(script: str = __file__) -> Iterator[Server]:
    """The server ends when its standard input does, and so also if this process is killed."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script], **pipes) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()  # Forked workers may still hold its input open.


def serve() -> None:
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto, lock = create_backend_app("s3"), threading.Lock()
    nothing = {"bytes": 0, "requests": 0, "most_at_once": 0, "failed": 0}
    state = {"delay": 0.0, "failures": 0, "at_once": 0, **nothing}

    def application(environ: dict[str, Any], start_response: Any) -> Any:
        with lock:
            state["requests"] += 1
            state["at_once"] += 1
            state["most_at_once"] = max(state["most_at_once"], state["at_once"])
            fails = environ["REQUEST_METHOD"] == "GET" and state["failed"] < state["failures"]
            state["failed"] += fails
        time.sleep(state["delay"])
        if fails:
            start_response("503 Slow Down", [("Content-Type", "application/xml")])
            body = [b"<Error><Code>SlowDown</Code><Message>Later</Message></Error>"]
        else:
            body = list(moto(environ, start_response))
        with lock:
            state["at_once"] -= 1
            state["bytes"] += sum(map(len, body))
        return body

    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    for line in sys.stdin:
        with lock:
            counts = {name: state[name] for name in nothing}
            state.update(json.loads(line) | nothing)
        print(json.dumps(counts), flush=True)


if __name__ == "__main__":
    serve()
