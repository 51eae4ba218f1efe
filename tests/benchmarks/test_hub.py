"""Hub loaders, through `datasets`, on made-up Parquet files with the documented columns."""

import json
import tarfile
from pathlib import Path

import datasets
import pytest

from steerexp.core.errors import SteerexpError
from steerexp.data.labelled import load_labelled
from tests.benchmarks.helpers import png, respond, serve, wav

MMMU = {
    "question": "<image 1> or <image 2>?",
    "image_1": png(1),
    "image_2": png(2),
    "image_3": None,
}
MME = {"question_id": "color/7.jpg", "image": png(1), "question": "Red?", "category": "color"}
MMBENCH = {"question": "Hue?", "hint": "nan", "A": "red", "B": "blue", "C": "nan", "D": "nan"}
POPE = {"question_id": "1", "question": "Is there a dog?", "answer": "no", "image": png(1)}

# preset: split, config, rows, the last sample's id and answer, and a column that it needs
SETS = {
    "pope": (
        "test", None, [POPE | {"category": "random"}, POPE | {"category": "popular"}],
        "popular/1", "no", "category",
    ),
    "chair": (
        "test", None, [{"question_id": 42, "image": png(1), "gt_object": ["dog"]}],
        "42", ["dog"], "gt_object",
    ),
    "asr": (
        "test", "clean", [{"id": "1-2", "audio": wav(4000), "text": "GO"}], "1-2", "GO", "text",
    ),
    "mmau": (
        "test", None,
        [{"context": wav(4000), "instruction": "Who?", "choices": ["(A) Man", "(B) Dog"],
          "answer": "(B) Dog", "other_attributes": json.dumps({"id": "x", "task": "sound"})}],
        "x", "Dog", "instruction",
    ),
    "mmau_test": (
        "test", None,
        [{"id": "x", "audio": wav(4000), "question": "Who?", "choices": '["Man", "Dog"]',
          "answer": ""}],
        "x", None, "choices",
    ),
    "mme": (
        "test", None, [MME | {"answer": "Yes"}, MME | {"question": "Blue?", "answer": "No"}],
        "color/7/2", "no", "answer",
    ),
    "mmbench": (
        "dev", "en", [MMBENCH | {"index": 3, "answer": "A", "L2-category": "hue", "image": png(1)}],
        "3", "A", "index",
    ),
    "mmmu": (
        "validation", None,
        [MMMU | {"id": "validation_Art_1", "options": "['x', \"y's\"]", "answer": "B"},
         MMMU | {"id": "validation_Art_2", "options": "[]", "answer": "['Tampa', '3.5']"}],
        "validation_Art_2", ["Tampa", "3.5"], "options",
    ),
    "textvqa": (
        "validation", None,
        [{"question_id": 5, "question": "what?", "image": png(1), "answers": ["a b"] * 10}],
        "5", ["a b"] * 10, "question",
    ),
    "mmvet": (
        "test", None,
        [{"question_id": "v1_0", "image": png(1), "question": "?", "answer": "1",
          "capability": "ocr,math"}],
        "v1_0", "1", "capability",
    ),
    "llava_bench": (
        "train", None,
        [{"question_id": 0, "question": "?", "image": png(1), "caption": "Red.",
          "gpt_answer": "Red", "category": "conv"}],
        "0", "Red", "gpt_answer",
    ),
    "hallusionbench": (
        "image", None,
        [{"category": "VD", "subcategory": "ocr", "set_id": "0", "figure_id": "1",
          "question_id": "2", "question": "Red?", "gt_answer": "0", "gt_answer_details": "Blue.",
          "filename": "./VD/ocr/0_1.png", "image": png(1)}],
        "VD/ocr/0/1/2", "no", "gt_answer",
    ),
}  # fmt: skip


@pytest.mark.parametrize("preset", SETS)
def test_a_loader_reads_the_documented_columns_and_names_a_missing_one(
    make, publish, synonyms, tmp_path, preset
):
    split, config, rows, id_, answer, needed = SETS[preset]
    settings = {"synonyms": synonyms} if preset == "chair" else {}
    benchmark = make(preset, hub=publish(rows, split, config), **settings)
    samples = benchmark.samples()
    assert (len(samples), samples[-1].id, samples[-1].answer) == (len(rows), id_, answer)
    for medium in samples[-1].media:
        assert medium.source.parent == tmp_path / "cache/media"
        assert medium.source.stem == medium.digest
        assert medium.image().size == (4, 4) if benchmark.modality == "image" else medium.duration()
    assert benchmark.score(respond(samples, ""))["empty_rate"] == 1

    renamed = [{"other" if key == needed else key: cell for key, cell in r.items()} for r in rows]
    with pytest.raises(SteerexpError, match=f"no column .*'{needed}'.* other"):
        make(preset, hub=publish(renamed, split, config, "renamed"), **settings).samples()


def test_mmmu_takes_several_images_and_reads_open_answers(make, publish, tmp_path):
    root = publish(SETS["mmmu"][2], "validation")
    mmmu = make("mmmu", root=root)
    choice, open_ = mmmu.samples()
    assert len(choice.media) == 2
    assert choice.prompt.startswith("<image 1> or <image 2>?\n(A) x\n(B) y's\n\nAnswer with")
    marks = {"It is in Tampa.": 1, "2 + 1.5 = 3.50": 1, "3.5 or 7": 0, "Tampax": 0, "": 0}
    assert {a.text: mmmu.mark(a).score for a in respond([open_] * 5, list(marks))} == marks
    [file] = mmmu.export(respond([choice, open_], ["**B**", "Tampa"]), tmp_path)
    assert json.loads(file.read_text()) == {choice.id: "B", open_.id: "Tampa"}
    [first, _] = make("mmmu", path=f"{root}/rows.parquet", first_image_only=True).samples()
    assert first.media == choice.media[:1]


def test_auhallqa_pools_its_sets_and_finds_clips_under_root(make, publish, tmp_path):
    row = {"entry_id": 0, "audio_index": "Y7", "prompt_text": "Dog?", "label": "No"}
    hub = {kind: publish([row], "test", name=kind) for kind in ("random", "popular", "adversarial")}
    benchmark = make("auhallqa", hub=hub, root=tmp_path)
    samples = benchmark.samples()
    assert [sample.id for sample in samples] == ["random/0", "popular/0", "adversarial/0"]
    assert samples[0].media[0].source == tmp_path / "Y7.wav"
    assert samples[0].prompt.endswith("following question. Dog? Answer with only yes or no.")
    metrics = benchmark.score(respond(samples, ["no", "No", "Yes"]))
    assert (metrics["accuracy"], metrics["official/accuracy"]) == (2 / 3, 0.3333)
    assert (metrics["f1"], metrics["no_f1"], metrics["adversarial/accuracy"]) == (0, 0.8, 0)

    rows = [
        {"entry_id": n, "audio": "a/1.wav", "query": "?", "ground_truth": n} for n in ("Yes", "No")
    ]
    later = make(
        "auhallqa_2025", hub={"order": publish(rows, "test")}, kinds=["order"], root=tmp_path
    )
    assert [sample.media[0].source for sample in later.samples()] == [tmp_path / "a/1.wav"] * 2


def test_a_repeat_load_needs_no_datasets_unless_media_were_deleted(make, publish, monkeypatch):
    pope = make("pope", hub=publish(SETS["pope"][2], "test"))
    samples = pope.samples()
    [file] = (pope.cache_dir / "media").iterdir()
    with monkeypatch.context() as patch:
        patch.delattr(datasets, "load_dataset")
        assert pope.samples() == samples
    file.unlink()
    assert pope.samples() == samples
    assert file.is_file()


def test_calibration_stores_only_the_coco_images_that_it_draws(publish, synonyms, tmp_path):
    rows = [{"image_id": n, "image": png(n), "objects": {"category": [0, 1, 0]}} for n in range(20)]
    classes = datasets.List(datasets.ClassLabel(names=["person", "tv"]))
    hub = publish(rows, "train", objects={"category": classes})
    labelled = load_labelled(
        modality="image", root=None, path=None, split="train", synonyms=synonyms,
        hub=hub, limit=3, seed=0, cache_dir=tmp_path,
    )  # fmt: skip
    assert list(labelled.objects.values()) == [{"person", "tv"}] * 3
    assert len(list((tmp_path / "media").iterdir())) == 3


def test_a_cache_can_be_carried_to_another_machine(make, publish, tmp_path, monkeypatch):
    hub = publish(SETS["pope"][2], "test")
    make("pope", hub=hub).samples()
    moved = (tmp_path / "cache").rename(tmp_path / "moved")
    monkeypatch.delattr(datasets, "load_dataset")
    assert make("pope", hub=hub, cache_dir=moved).samples()[0].media[0].image().size == (4, 4)


@pytest.mark.usefixtures("publish")
def test_a_set_may_be_kept_as_csv(make, tmp_path):
    (folder := tmp_path / "repository").mkdir()
    (folder / "test.csv").write_text("entry_id,audio_index,prompt_text,label\n0,Y7,Dog?,No\n")
    [sample] = make("auhallqa", hub={"random": str(folder)}, kinds=["random"]).samples()
    assert (sample.id, sample.answer) == ("random/0", "no")


def test_a_gated_set_gives_one_line_that_says_what_to_do(make, monkeypatch):
    with serve(lambda request: (403, b"", ("X-Error-Code", "GatedRepo"))) as url:
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        with pytest.raises(SteerexpError, match=r"someone/set.*hf auth login.*local copy") as error:
            make("pope", hub="someone/set").samples()
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("datasets/*", lambda content: content[:40]),
        ("datasets/*", lambda content: b"[]"),
        ("datasets/*", lambda content: content.replace(b"dog", b"dig")),
        ("media/*", lambda content: content[:-9]),
        ("media/*", lambda content: bytes(len(content))),
    ],
)
def test_a_damaged_cache_file_is_fetched_again(make, publish, pattern, damage):
    pope = make("pope", hub=publish(SETS["pope"][2], "test"))
    samples = pope.samples()
    [file] = pope.cache_dir.glob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    assert pope.samples() == samples
    assert samples[0].media[0].source.read_bytes() == png(1)["bytes"]


def test_an_index_without_stamps_or_a_digest_is_used(make, publish, monkeypatch):
    pope = make("pope", hub=publish(SETS["pope"][2], "test"))
    samples = pope.samples()
    [index] = pope.cache_dir.glob("datasets/*")
    stored = json.loads(index.read_text())
    index.write_text(json.dumps({key: stored[key] for key in ("format", "hub", "media", "rows")}))
    monkeypatch.delattr(datasets, "load_dataset")
    assert pope.samples() == samples


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Lay a folder out as `hf download` does, on a machine that is offline."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))

    def download(folder, id_):
        repository = tmp_path / "hub" / f"datasets--{id_.replace('/', '--')}"
        snapshot = repository / "snapshots" / ("a" * 40)
        for part in (snapshot, repository / "refs", repository / "blobs"):
            part.mkdir(parents=True)
        (repository / "refs/main").write_text(snapshot.name)
        for number, file in enumerate(Path(folder).iterdir()):
            (snapshot / file.name).symlink_to(file.rename(repository / f"blobs/{number}"))
        return snapshot

    return download


def test_a_downloaded_set_works_offline(make, publish, download):
    with pytest.raises(SteerexpError, match="hf download someone/set --repo-type dataset"):
        make("mmbench", hub="someone/set").samples()
    download(publish(SETS["mmbench"][2], "dev", "en"), "someone/set")
    [sample] = make("mmbench", hub="someone/set").samples()
    assert sample.media[0].image().size == (4, 4)


def test_half_a_download_is_refused(make, publish, download):
    snapshot = download(publish(SETS["pope"][2], "test"), "someone/set")
    (snapshot / "README.md").unlink()
    (snapshot / "rows.parquet").rename(snapshot / "test-00000-of-00002.parquet")
    with pytest.raises(SteerexpError, match="only 1 of 2 files"):
        make("pope", hub="someone/set").samples()


def test_mmaus_test_clips_come_from_their_archive(make, publish, download, tmp_path):
    row = {"id": "x", "audio_id": "./test-audios/x.wav", "question": "?", "choices": ["a", "b"]}
    folder = publish([row], "test")
    (tmp_path / "x.wav").write_bytes(wav(4000)["bytes"])
    with tarfile.open(f"{folder}/test-audios.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "x.wav", "test-audios/x.wav")
    snapshot = download(folder, "gamma-lab-umd/MMAU-test")
    [sample] = make("mmau_test").samples()
    assert sample.media[0].source.read_bytes() == wav(4000)["bytes"]
    (snapshot / "test-audios.tar.gz").unlink()
    assert make("mmau_test").samples() == [sample]
