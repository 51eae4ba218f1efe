import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score, precision_score, recall_score

from steerexp.benchmarks import Answer, Benchmark
from steerexp.benchmarks.base import data_digest, total
from steerexp.core.errors import SteerexpError
from steerexp.core.settings import instantiate
from steerexp.data.demo import demo_labelled
from tests.benchmarks.conftest import CONF
from tests.benchmarks.helpers import respond

# The headline of custom and of speech_demo depends on their rows, and a folder's modality too.
PRESETS = sorted(file.stem for file in CONF.glob("*.yaml"))
reuses_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize("preset", sorted(set(PRESETS) - {"custom", "folder", "speech_demo"}))
def test_a_preset_knows_its_modality_without_data_and_survives_zero_counts(make, preset):
    benchmark = make(preset)
    assert benchmark.name == preset
    assert benchmark.modality in ("image", "audio")
    metrics = benchmark.metrics({"|scored": 0, "subset|scored": 0})
    assert {"empty_rate", "repetition"} <= metrics.keys()
    assert set(metrics.values()) == {0}
    assert benchmark.headline.keys() <= metrics.keys() or hasattr(benchmark, "judge")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limt": 3}, "unknown key benchmark.limt"),
        ({"kinds": ["hard"]}, "benchmark.kinds"),
        ({"prompt": "Is it?"}, "must contain {question}"),
        ({"_target_": "steerexp.benchmarks.nope.Nope"}, "cannot be imported"),
        ({"_target_": "pathlib.Path"}, "not a subclass of Benchmark"),
    ],
)
def test_a_bad_setting_is_named(make, settings, message):
    with pytest.raises(SteerexpError, match=message):
        make("pope", **settings)


def test_a_config_without_a_target_is_refused():
    with pytest.raises(SteerexpError, match="_target_"):
        instantiate(Benchmark, {"name": "mine"}, "benchmark")


def test_importing_every_benchmark_loads_no_heavy_library():
    code = (
        "import pkgutil, sys, steerexp.benchmarks as package\n"
        "for module in pkgutil.iter_modules(package.__path__, 'steerexp.benchmarks.'):\n"
        "    __import__(module.name)\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"torch", "transformers", "datasets", "pandas", "inflect", "openai", "skimage", "hydra"}
    assert heavy.isdisjoint(loaded)


@reuses_fixtures
@given(st.lists(st.sampled_from(["yes", "no", "hmm"]), min_size=36, max_size=36))
def test_yes_no_metrics_equal_scikit_learns(make, texts):
    demo = make("demo")
    samples = demo.samples()
    metrics, gold = demo.score(respond(samples, texts)), [sample.answer for sample in samples]
    for name, score in {
        "precision": precision_score,
        "recall": recall_score,
        "f1": f1_score,
    }.items():
        wrong = {"yes": "no", "no": "yes"}
        said = [wrong[g] if text == "hmm" else text for g, text in zip(gold, texts, strict=True)]
        expected = score(gold, said, labels=["yes"], average="macro", zero_division=0)
        assert metrics[name] == pytest.approx(expected)
    assert metrics["accuracy"] == sum(map(str.__eq__, gold, texts)) / 36
    assert metrics["unparsed_rate"] == texts.count("hmm") / 36


@reuses_fixtures
@given(limit=st.integers(1, 8), seed=st.integers(0, 99))
def test_a_draw_keeps_whole_media_and_grows_by_adding(make, limit, seed):
    everything = make("demo").samples()
    drawn, more = (make("demo", limit=n).samples(seed) for n in (limit, limit + 1))
    media = {sample.media for sample in drawn}
    assert len(media) == min(limit, 7)
    assert drawn == [sample for sample in everything if sample.media in media]
    assert media <= {sample.media for sample in more}


def test_a_resample_of_tallies_scores_as_the_resampled_answers_do(make):
    demo = make("demo")
    answers = respond(demo.samples(), lambda sample: "yes" if len(sample.id) % 3 else "no")
    first, second, *_ = demo.tallies(answers)
    assert demo.metrics(total([first, first, second])) == demo.score(answers[:6] + answers[:12])


def test_the_cut_off_rate_is_reported_only_where_it_is_known(make):
    demo = make("demo")
    a, b, c, *_ = demo.samples()
    assert "cut_off_rate" not in demo.score([Answer(a, "yes")])
    metrics = demo.score([Answer(a, "yes it", True), Answer(b, "no", False), Answer(c, " ")])
    assert (metrics["cut_off_rate"], metrics["empty_rate"], metrics["length"]) == (0.5, 1 / 3, 1)


def test_the_data_digest_tells_editions_apart(make):
    samples = make("demo").samples()
    assert data_digest(samples) == data_digest(make("demo").samples()) != data_digest(samples[1:])


def test_the_demos_photos_open_and_its_vocabulary_finds_invented_objects(make):
    labelled = demo_labelled()
    media = {*labelled.objects, *(sample.media[0] for sample in make("demo").samples())}
    assert all(medium.image().mode == "RGB" for medium in media)
    named = [m.name for m in labelled.vocabulary.mentions("A man on pebbles with some pennies.")]
    assert named == ["person", "rock", "coin"]
    assert not any("coin" in objects for objects in labelled.objects.values())
