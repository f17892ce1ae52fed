import pytest
from hypothesis import settings

from neuromast.rig import load_preset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def dipole():
    return load_preset("dipole")


@pytest.fixture(scope="session")
def tank():
    return load_preset("tank")
