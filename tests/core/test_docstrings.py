"""The examples in the docstrings of the public interface."""

import doctest
import shutil

import numpy as np

import neuromast
import support


def test_every_example_gives_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    support.neuromast("init", "dipole", "dipole.toml", check=True)
    scene = ["--position", "0.1", "0.2", "--azimuth", "1", "--seconds", "3"]
    support.neuromast("simulate", "dipole.toml", *scene, "-o", "trial.csv", check=True)
    shutil.copytree(support.ROOT / "tests/bundle/format1/bundle", "bundle")
    public = {name: getattr(neuromast, name) for name in neuromast.__all__}
    runner = doctest.DocTestRunner()
    for item in public.values():
        for example in doctest.DocTestFinder().find(item, globs=public | {"np": np}):
            runner.run(example)
    failed, attempted = runner.summarize()
    assert not failed
    assert attempted >= 20
