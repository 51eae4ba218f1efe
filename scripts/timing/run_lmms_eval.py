"""Runs inside lmms-eval's own environment: CHECKPOINT QUESTIONS BATCH_SIZE OUTPUT."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import datasets
from lmms_eval.evaluator import simple_evaluate
from lmms_eval.models.chat.huggingface import Huggingface
from lmms_eval.tasks import TaskManager
from lmms_eval.tasks import __file__ as tasks_file
from transformers import AutoModelForImageTextToText


def main(checkpoint: str, questions: str, batch_size: str, output: str) -> None:
    """Its own POPE task, pointed at our questions."""
    folder, rows = Path(output).parent, json.loads(Path(questions).read_text())
    table = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
    table.to_parquet(folder / "pope.parquet")
    task = {
        "include": str(Path(tasks_file).parent / "pope" / "pope.yaml"),
        "task": "local_pope",
        "dataset_path": "parquet",
        "dataset_kwargs": {"data_files": {"test": str(folder / "pope.parquet")}},
    }
    (folder / "local_pope.yaml").write_text(json.dumps(task))
    tasks = TaskManager(include_path=str(folder), include_defaults=False)

    model = Huggingface(checkpoint, device="cpu", device_map="cpu", batch_size=batch_size)
    # It would load SmolVLM without its head and in bfloat16, and has no options for these.
    model._model = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype="float32")
    model.processor.image_processor.do_image_splitting = False
    model.processor.tokenizer.padding_side = "left"

    # It passes an empty `audios`, a name that transformers now refuses.
    kind: Any = type(model.processor)
    process = kind.__call__
    kind.__call__ = lambda *args, audios, videos, **kwargs: process(*args, **kwargs)

    answer, seconds = model.generate_until, []

    def timed(requests: list) -> list:
        start = time.perf_counter()
        answers = answer(requests)
        seconds.append(time.perf_counter() - start)
        return answers

    model.generate_until = timed
    results = simple_evaluate(
        model, tasks=["local_pope"], task_manager=tasks, gen_kwargs="max_new_tokens=16"
    )
    samples = sorted(results["samples"]["local_pope"], key=lambda sample: sample["doc_id"])
    texts = ["".join(sample["filtered_resps"]).strip() for sample in samples]
    Path(output).write_text(json.dumps({"seconds": sum(seconds), "texts": texts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
