"""`python -m steerexp`: compose the config, check it and hand it over."""

import errno
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from steerexp.core.errors import SteerexpError
from steerexp.core.files import translate_io_errors
from steerexp.core.presets import CONF, default_cache_dir
from steerexp.sweeps.overrides import advice, refuse_split_sentences

_RESUMES = "The same command will go on from here."

OmegaConf.register_new_resolver("user_cache_dir", lambda: str(default_cache_dir()), replace=True)


@hydra.main(config_path=str(CONF), config_name="config", version_base="1.3")
def compose_and_run(composed: DictConfig) -> None:
    from steerexp.sweeps.grid import config_from
    from steerexp.tasks.dispatch import run
    from steerexp.tasks.multirun import run_job

    if HydraConfig.get().mode is RunMode.MULTIRUN:  # an exit would end the other jobs too
        run_job(config_from(composed))
    else:
        with _one_line_errors(sys.argv[1:]):  # here too, or Hydra would add a line of its own
            run(config_from(composed))


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra's errors reach our handler
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    arguments = sys.argv[1:]
    sys.argv[1:] = _for_every_point(arguments)
    with _interruptible(), _one_line_errors(arguments):
        refuse_split_sentences(arguments)
        compose_and_run()


@contextmanager
def _interruptible() -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, so that Ray and open files are closed."""
    cause = signal.SIGINT

    def interrupt(number: int, frame: object) -> None:
        nonlocal cause
        cause = signal.SIGTERM
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    except KeyboardInterrupt:
        print(f"\nInterrupted. {_RESUMES}", file=sys.stderr)
        sys.exit(128 + cause)
    finally:
        signal.signal(signal.SIGTERM, before)


def _for_every_point(arguments: list[str]) -> list[str]:
    """Let `benchmark=pope,chair benchmark.root=DIR` through.

    Hydra would check `root` against the default benchmark, which lacks it. With `++` it checks
    nothing, and our own check of each point finds the unknown keys.
    """
    has_preset = any(argument.startswith("experiment=") for argument in arguments)
    swept = [
        group
        for group in ("model", "method", "benchmark")
        if has_preset or any(re.match(rf"{group}=.*[,(]", argument) for argument in arguments)
    ]
    group_key = re.compile(rf"({'|'.join(swept)})\.(?!processor\.|strengths\.)")
    return [f"++{word}" if swept and group_key.match(word) else word for word in arguments]


@contextmanager
def _one_line_errors(arguments: Sequence[str]) -> Iterator[None]:
    try:
        with translate_io_errors():
            yield
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(f"error: {advice(error, arguments) or _one_line(error)}")
    except (SteerexpError, OSError) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = f". Make room in cache_dir and output_dir. {_RESUMES}" if is_full else ""
        sys.exit(f"error: {' '.join(str(error).splitlines())}{remedy}")


def _one_line(error: Exception) -> str:
    """Hydra's messages run to many lines, and advise adding an unknown key with a plus."""
    first, *rest = str(error).strip().splitlines()
    if options := getattr(error, "options", None):
        return f"{first}; choose {', '.join(options)}"
    if any("To append to your config" in line for line in rest):
        return f"unknown key {first.split(chr(39))[1]} (--help lists the keys)"
    return first


if __name__ == "__main__":
    main()
