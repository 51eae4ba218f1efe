import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import soundfile
from PIL import Image

from steerexp.benchmarks import Answer


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def respond(samples, texts):
    """Answers from one text for all, a list of texts, or a function of the sample."""
    if not isinstance(texts, list):
        texts = [texts(sample) if callable(texts) else texts for sample in samples]
    return [Answer(sample, text) for sample, text in zip(samples, texts, strict=True)]


def png(shade):
    content = io.BytesIO()
    Image.new("RGB", (4, 4), (shade, 0, 0)).save(content, "PNG")
    return {"bytes": content.getvalue(), "path": f"{shade}.png"}


def wav(frames):
    content = io.BytesIO()
    soundfile.write(content, np.zeros(frames), 16_000, format="WAV")
    return {"bytes": content.getvalue(), "path": None}


@contextmanager
def serve(reply):
    """A local server whose `reply(request)` returns a status, a body and perhaps headers."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, *headers = reply(self)
            self.send_response(status)
            for header in [("Content-Length", len(body)), *headers]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_POST = respond  # noqa: N815

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *args: None  # clients that time out hang up
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
