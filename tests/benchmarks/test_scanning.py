"""Directory scans find each of the user's media once, and none of steerexp's output."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

from steerexp.core.errors import SteerexpError
from steerexp.data.files import store_medium
from steerexp.data.label_files import read_label_file
from steerexp.data.scanning import media_files
from steerexp.experiment.folders import OutputFolder
from steerexp.media import Medium, audio, check_media

SAMPLES = 0.3 * np.sin(np.arange(48000, dtype=np.float32) / 20)[:, None]


def save_images(root, *names, image_format="PNG"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), "red").save(root / name, image_format)


def scan_names(root, modality="image"):
    return [file.relative_to(root).as_posix() for file in media_files(root, modality)]


def test_linked_directories_are_scanned_once(tmp_path):
    save_images(tmp_path, "root/real/a.png", "other/b.png", "other/sub/c.png", "outside.png")
    links = {
        "root/alias": "real",
        "root/linked": "../other",
        "root/linked_again": "../other",
        "root/self": ".",
        "root/real/grandparent": "../..",
        "other/back": "../root",
        "other/sub/parent": "..",
        "root/unresolvable": "unresolvable",
    }
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    expected = ["linked/b.png", "linked/sub/c.png", "real/a.png"]
    assert scan_names(tmp_path / "root") == scan_names(tmp_path / "other/back") == expected


def test_broken_links_are_reported(tmp_path, capsys):
    (tmp_path / "unmounted").symlink_to("absent")
    (tmp_path / "a.png").symlink_to("absent.png")
    assert scan_names(tmp_path) == scan_names(tmp_path) == ["a.png"]
    assert capsys.readouterr().err.count("unmounted, a broken symbolic link") == 1


def test_unlistable_directory_is_refused(tmp_path, monkeypatch):
    def deny_access(path):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", deny_access)
        with pytest.raises(SteerexpError, match=r"cannot list .*: Permission denied"):
            scan_names(tmp_path)


def test_all_readable_image_formats_are_found(tmp_path):
    suffixes = "dds", "dib", "ico", "JP2", "jpe", "jpx", "pcx", "ppm", "qoi", "sgi", "tga"
    names = [f"a.{suffix}" for suffix in suffixes]
    save_images(tmp_path, *names, image_format=None)
    save_images(tmp_path, "no_suffix", "b.bin", image_format="JPEG")
    assert set(scan_names(tmp_path)) == {*names, "no_suffix", "b.bin"}
    assert scan_names(tmp_path, "audio") == []
    check_media(Medium("image", tmp_path / name) for name in names)


def test_all_readable_audio_formats_are_found(tmp_path):
    encodings = {
        "a.ts": ("mpegts", "aac"),
        "a.MTS": ("mpegts", "ac3"),
        "a.flv": ("flv", "aac"),
        "a.wv": ("wv", "wavpack"),
        "a.voc": ("voc", "pcm_s16le"),
        "a.eac3": ("eac3", "eac3"),
        "a.snd": ("au", "pcm_s16be"),
        "no_suffix": ("mp3", "libmp3lame"),
    }
    for name, encoding in encodings.items():
        (tmp_path / name).write_bytes(audio.encode(SAMPLES, 48000, *encoding))
    assert set(scan_names(tmp_path, "audio")) == encodings.keys()
    assert scan_names(tmp_path) == []
    check_media(Medium("audio", tmp_path / name) for name in encodings)
    (tmp_path / "labels.csv").write_text("file_name,objects\na.ts,dog\n")
    ((_, medium, _),) = read_label_file(tmp_path / "labels.csv", tmp_path, None)
    assert medium.modality == "audio"


def test_other_files_with_ambiguous_suffixes_are_skipped(tmp_path):
    for name in "index.ts", "types.mts", "go.mod", "LICENSE", "ride.fit", "cloud.pcd":
        (tmp_path / name).write_text("export const value = 1;\n" * 200)
    for dtype in "float16", "float32", "int16":
        weights = np.random.default_rng(0).normal(0, 2, 100_000).astype(dtype)
        weights.tofile(tmp_path / f"{dtype}.bin")
    save_images(tmp_path, "plot.eps", "plot.pdf", image_format=None)
    (tmp_path / "data.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    assert scan_names(tmp_path) == scan_names(tmp_path, "audio") == []


def test_own_figures_are_skipped_and_user_figures_are_kept(tmp_path):
    with OutputFolder(tmp_path / "out").replacing() as stage:
        save_images(stage, "figures/probe_by_token.png")
        (stage / "metrics.json").write_text("{}")
    shutil.copytree(tmp_path / "out", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    expected = ["copy/figures/cat.png", "figures/curve.png", "out/figures/curve.png"]
    save_images(tmp_path, *expected)
    assert scan_names(tmp_path) == expected


def test_cached_media_are_skipped(tmp_path):
    save_images(tmp_path, "media/a.png")
    store_medium(tmp_path, (tmp_path / "media/a.png").read_bytes(), ".png")
    (tmp_path / "responses").mkdir()
    assert scan_names(tmp_path) == ["media/a.png"]


def test_wandb_files_of_earlier_run_are_skipped(cli, tiny_run, tmp_path):
    save_images(tmp_path, "a.png", "photos/wandb/b.png")
    cli(*tiny_run[:-1], "wandb.upload_media=true", "benchmark.limit=2")
    assert any(tmp_path.glob("outputs/*/wandb/**/*.png"))
    assert scan_names(tmp_path) == ["a.png", "photos/wandb/b.png"]
