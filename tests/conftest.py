import os

import pytest
from hypothesis import settings

from neuromast.rig import load_preset
from support import NO_SHARED_DATA

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def dipole():
    return load_preset("dipole")


@pytest.fixture(scope="session")
def tank():
    return load_preset("tank")


@pytest.fixture(scope="module")
def quick_scores():
    """For tests that need a bundle and not its figures: export scores fewer sources."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("neuromast_export.bundle.scores.MOST_SOURCES", 40)
        patch.setattr("neuromast_export.bundle.scores.MOST_PASSAGES", 4)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip is a failure, unless it wants the published data, which no checkout holds."""
    report = yield
    if report.skipped and os.environ.get("CI") and NO_SHARED_DATA not in report.longrepr[2]:
        report.outcome, report.longrepr = "failed", f"{report.longrepr[2]}; CI allows no skip"
    return report
