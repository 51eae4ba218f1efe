"""`experiment=field`: every method in one sweep."""

import csv
import json
from collections import Counter

import pytest

from steerexp.core.errors import SteerexpError
from steerexp.core.presets import preset
from steerexp.experiment.composition import compose
from steerexp.experiment.session import Session
from steerexp.models.chat import Llava
from tests.engine.helpers import some_vector

METHODS = preset("experiment", "field")["hydra"]["sweeper"]["params"]["method"].split(",")


@pytest.mark.parametrize(("family", "modality"), [("llava", "image"), ("qwen2_audio", "audio")])
def test_each_method_that_suits_the_model_gets_a_row_and_its_own_answers(
    cli, tiny, questions, wordy, monkeypatch, tmp_path, family, modality
):
    model = tiny(family)
    monkeypatch.setattr("steerexp.experiment.session.shipped_vector", some_vector)
    common = (
        f"model={family}", f"model.path={model.spec.path}", "model.dtype=float32",
        "benchmark=custom", f"benchmark.path={questions[modality]}", "benchmark.limit=1",
        f"calibration.path={wordy[modality]}", "calibration.max_new_tokens=12",
        "decoding.max_new_tokens=3", "wandb.enabled=false",
    )  # fmt: skip
    printed = cli("experiment=field", *common, "hydra.sweeper.ray=false", "output_dir=all")
    with (tmp_path / "all/table.csv").open(encoding="utf-8-sig") as table:
        rows = list(csv.DictReader(table))
    suited = [name for name in METHODS if (name, modality) != ("vcd", "audio")]
    assert len(rows) == 1 + len(suited)
    assert ("method=vcd" in printed.err) == (modality == "audio")

    for method in "pai", "nullu":
        cli(*common, f"method={method}", "cache_dir=apart", "output_dir=one")
        (point,) = tmp_path.glob(f"all/points/*-{method}-*")
        together, alone = (
            [json.loads(row)["response"] for row in (folder / "predictions.jsonl").open()]
            for folder in (point, tmp_path / "one")
        )
        assert together == alone


def test_calibrations_share_their_encodings_and_find_what_they_find_apart(
    tiny, wordy, monkeypatch, tmp_path
):
    model, encoded, encode = tiny("llava"), Counter(), Llava.encode
    monkeypatch.setattr(Llava, "encode", lambda m, f: encoded.update([f.digest]) or encode(m, f))
    monkeypatch.setattr("steerexp.engine.encoder_cache._MIN_CACHED_MEDIA", 1)

    def vector(session, method, cache):
        config = compose(
            model=model.spec,
            method=(method, {}),
            calibration={"path": wordy["image"], "max_new_tokens": 12},
            cache_dir=tmp_path / cache,
        )
        return session.calibrate(session.calibrator(config, "image"))

    methods, session = ("asd", "vti", "nullu"), Session()
    together = [vector(session, method, "together") for method in methods]
    assert len(encoded) > 1
    assert set(encoded.values()) == {1}
    assert together == [vector(Session(), method, "apart") for method in methods]


def test_without_a_shipped_vector_it_fits(tiny, wordy, tmp_path):
    model = tiny("llava")
    config = compose(
        model=model.spec,
        method=("fitted", {}),
        calibration={"path": wordy["image"]},
        fit={"prefer_shipped": True},
        cache_dir=tmp_path,
    )
    with pytest.raises(SteerexpError, match="fitting holds out"):
        Session().plan(config, model)
