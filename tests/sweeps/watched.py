"""A model that says what it does in whichever process it runs, and misbehaves on request.

The folder that WATCH names takes `events.jsonl`. A file there called `hold` stops the model at its
third image until the file is gone, `die` kills it there once, `crash` kills it at every fourth
token, and `meet` makes it wait until as many workers as the file says have loaded.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import torch

from steerexp.models.chat import SmolVLM


def events(folder, kind):
    file = folder / "events.jsonl"
    lines = file.read_text().splitlines() if file.exists() else []
    return [event for event in map(json.loads, lines) if event["kind"] == kind]


class Watched(SmolVLM):
    encoded = 0
    _is_tested = True  # the self-check would add an image of its own

    @property
    def folder(self):
        return Path(os.environ["WATCH"])

    def note(self, kind, **details):
        with (self.folder / "events.jsonl").open("a") as file:
            file.write(json.dumps({"kind": kind, "pid": os.getpid(), **details}) + "\n")

    def load_net(self):
        ray = sys.modules.get("ray")
        self.note(
            "load",
            gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
            threads=torch.get_num_threads(),
            node=ray.get_runtime_context().get_node_id() if ray and ray.is_initialized() else None,
        )
        if (meet := self.folder / "meet").exists():
            while len(events(self.folder, "load")) < int(meet.read_text()):
                time.sleep(0.1)
        return super().load_net()

    def encode(self, features):
        self.encoded += 1
        if self.encoded == 3 and (self.folder / "die").exists():
            (self.folder / "die").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        if self.encoded == 3 and (self.folder / "hold").exists():
            self.note("hold")
            deadline = time.monotonic() + 150  # so that a test fails, and does not hang
            while (self.folder / "hold").exists() and time.monotonic() < deadline:
                time.sleep(0.1)
        self.note("encode")
        return super().encode(features)

    def suppressed_ids(self, step):
        if step == 3 and (self.folder / "crash").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return []
