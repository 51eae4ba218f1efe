"""pyproject.toml alone resolves to versions that work with those in constraints.txt."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SPECIFIERS = {
    requirement.name: requirement.specifier
    for requirement in map(
        Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["vision"]
    )
}
PINS = dict(
    line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line
)


def test_pins_satisfy_requirements():
    assert [name for name, version in PINS.items() if version not in SPECIFIERS[name]] == []


def test_failing_httpx2_releases_are_excluded():
    assert list(SPECIFIERS["httpx2"].filter(["2.18.5", "2.19.0", "2.19.1"])) == ["2.18.5"]


def test_newest_admitted_torchvision_matches_pinned_torch():
    minor = Version(PINS["torch"]).minor + 15  # torchvision 0.23 requires torch 2.8, and so on
    assert Version(PINS["torchvision"]).minor == minor
    assert f"0.{minor + 1}.0" not in SPECIFIERS["torchvision"]
