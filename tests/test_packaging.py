"""The three descriptions of the environment say the same thing."""

import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
ON_PYPI = {
    "pytorch": "torch",
    "dask-core": "dask",
    "matplotlib-base": "matplotlib",
    "python-xxhash": "xxhash",
}


def ranges(lines):
    return {
        canonicalize_name(ON_PYPI.get(r.name, r.name)): r.specifier for r in map(Requirement, lines)
    }


def test_the_conda_environment_has_the_package_s_own_ranges():
    *conda, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    listed = ranges([*conda, *(line for line in pip["pip"] if not line.startswith("-"))])
    assert listed.pop("python") == PROJECT["requires-python"]
    del listed["pip"]
    assert listed == ranges(PROJECT["dependencies"])


def test_every_dependency_is_pinned_within_its_range():
    pins = ranges((ROOT / "constraints.txt").read_text().split())
    for name, allowed in ranges(
        PROJECT["dependencies"] + PROJECT["optional-dependencies"]["test"]
    ).items():
        (pin,) = pins[name]
        assert pin.operator == "==" and pin.version in allowed, name
    assert pins["torch"] == "==2.13.0"
