import pytest

from runtime.harness import Cable, Process
from support import preset_with


@pytest.fixture(scope="session")
def rig():
    return preset_with("dipole", fix_rate=10.0)


@pytest.fixture
def rig_file(rig, tmp_path):
    (tmp_path / "rig.toml").write_text(rig.text)
    return tmp_path / "rig.toml"


@pytest.fixture
def cable(tmp_path):
    cable = Cable(tmp_path).plug()
    yield cable
    cable.unplug()


@pytest.fixture
def start(rig_file, cable):
    """Starts the runtime, and ends it if the test did not."""
    started = []

    def start(*options, port=cable.path, **keywords):
        started.append(Process(rig_file, port, *options, **keywords))
        return started[-1]

    yield start
    for process in started:
        process.popen.kill()
        process.popen.wait()
