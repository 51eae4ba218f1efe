"""A shift as a control vector, which llama.cpp and EasySteer read."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np

from steerexp.export.limits import shift
from steerexp.models.base import Model
from steerexp.steering.setting import Setting


class _CheckedArray(np.ndarray):
    """NumPy's `tofile`, which gguf calls, ignores a failed flush and leaves a truncated file."""

    def tofile(self, file: Any, *args: Any, **kwargs: Any) -> None:
        file.write(self.tobytes())


def write_control_vector(setting: Setting, model: Model, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", model.text_config.model_type)
    writer.add_int32("controlvector.layer_count", model.depth - 1)
    for name, text in setting.metadata.items():
        writer.add_string(f"steerexp.{name}", text)
    # direction.N is added to the output of block N, counted from 0 as here.
    for layer, row in list(enumerate(shift(setting.plan, model)))[1:]:
        writer.add_tensor(f"direction.{layer}", row.numpy().view(_CheckedArray))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
