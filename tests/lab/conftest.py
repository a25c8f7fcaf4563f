import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

BIN = Path(sys.executable).parent


@pytest.fixture
def launch(tmp_path):
    """Start a program of this environment in the test's folder. None outlives the test."""
    started = []

    def start(command, **environment):
        settings = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
        process = subprocess.Popen(
            command.split(),
            cwd=tmp_path,
            env=os.environ | settings | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, 9)


@pytest.fixture
def finish(launch):
    def run(command, **environment):
        process = launch(command, **environment)
        output = process.communicate(timeout=240)[0]
        assert process.returncode == 0, output
        return output

    return run


@pytest.fixture
def stand_in(tmp_path):
    """A W&B server on loopback, which hands out `trials` and keeps what it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request)
            body = json.dumps({"data": answer(request.get("query", ""))}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def answer(query):
        if "SweepWithRuns" in query:
            return {"project": {"sweep": {"config": server.sweep, "runs": {"edges": []}}}}
        if "CreateAgent" in query:
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "Heartbeat" in query:
            busy = json.loads(server.requests[-1]["variables"]["runState"])
            commands = [] if busy or not server.trials else [server.trials.pop(0)]
            return {"agentHeartbeat": {"commands": json.dumps(commands)}}
        if "upsertView" in query:
            return {"upsertView": {"view": {"id": "view", "name": "nw-abc-v"}, "inserted": True}}
        if "upsertSweep" in query:
            project = {"id": "p", "name": "lfno", "entity": {"id": "e", "name": "lab"}}
            return {
                "upsertSweep": {
                    "sweep": {"name": "abc", "project": project},
                    "configValidationWarnings": [],
                }
            }
        viewer = {
            "id": "u",
            "entity": "lab",
            "username": "lab",
            "flags": "{}",
            "teams": {"edges": []},
        }
        return {"viewer": viewer, "serverInfo": {"features": []}, "project": {"internalId": "p"}}

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.trials, server.sweep = [], [], ""
    server.environment = {
        "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}",
        "WANDB_API_KEY": "0" * 40,
        "WANDB_MODE": "online",
        "HOME": str(tmp_path),
    }
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
