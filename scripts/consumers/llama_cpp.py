"""Captions from llama.cpp's server, without and with a control vector, for `task=score`.

    python -m scripts.consumers.llama_cpp SERVER MODEL PROJECTOR VECTOR RUN OUT

SERVER is the llama-server program, and the next three are GGUF files. RUN is the predictions.jsonl
of a steerexp run, whose photos and prompts it asks again. OUT is the file to write.
"""

import base64
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from steerexp.data.files import write_lines

MAX_TOKENS = 96
LOOPBACK = "127.0.0.1"


@contextmanager
def serving(command: Sequence[str], slots: int = 1) -> Iterator[httpx2.Client]:
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    address = "--host", LOOPBACK, "--port", str(port), "--offline"
    size = "--parallel", str(slots), "--ctx-size", str(1024 * slots)
    with (
        subprocess.Popen([*command, *address, *size], stdout=sys.stderr) as server,
        httpx2.Client(base_url=f"http://{LOOPBACK}:{port}", timeout=600, trust_env=False) as client,
    ):
        try:
            while not _is_ready(client):
                if server.poll() is not None:
                    sys.exit("llama-server has stopped")
                time.sleep(0.2)
            yield client
        finally:
            server.terminate()


def _is_ready(client: httpx2.Client) -> bool:
    with suppress(httpx2.ConnectError):
        return client.get("/health").is_success
    return False


def ask(client: httpx2.Client, photo: Path, prompt: str, **options: object) -> str:
    address = f"data:image/jpeg;base64,{base64.b64encode(photo.read_bytes()).decode()}"
    content = {"type": "image_url", "image_url": {"url": address}}, {"type": "text", "text": prompt}
    request = {"messages": [{"role": "user", "content": content}], "temperature": 0}
    reply = client.post("/v1/chat/completions", json=request | options)
    return reply.raise_for_status().json()["choices"][0]["message"]["content"].strip()


def main(server: str, model: str, projector: str, vector: str, run: str, out: str) -> None:
    asked = list(map(json.loads, Path(run).read_text().splitlines()))
    rows = [{"id": question["id"]} for question in asked]
    for column, steering in ("baseline_response", []), ("response", ["--control-vector", vector]):
        with serving([server, "--model", model, "--mmproj", projector, *steering]) as client:
            for row, question in zip(rows, asked, strict=True):
                photo = Path(question["media"])
                row[column] = ask(client, photo, question["prompt"], max_tokens=MAX_TOKENS)
    write_lines(Path(out), map(json.dumps, rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
