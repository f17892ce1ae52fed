import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from neuromast import NeuromastError, load_rig
from neuromast.rig import PRESETS, parse_rig, preset_text
from support import neuromast, preset_with

DIPOLE = preset_text("dipole")


def test_the_presets_are_the_papers_scenes(dipole, tank):
    assert dipole.channel_names[:3] == ["s1_x", "s1_y", "s2_x"]
    np.testing.assert_allclose(dipole.positions[::2, 0], np.linspace(-0.2, 0.2, 8), atol=1e-7)
    assert dipole.source.strength == pytest.approx(0.01**3 * 2 * np.pi * 45 * 0.002 / 2)
    np.testing.assert_allclose(np.diff(tank.bounds, axis=0), [[0.62, 0.095]])
    assert (tank.enabled.sum(), tank.window_samples) == (14, 16)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sample_rate = 2048.0", "samplerate = 2048.0", "did you mean sample_rate"),
        ("sample_rate = 2048.0", 'sample_rate = "2048 Hz"', "sample_rate must be a number"),
        ("sample_rate = 2048.0", "sample_rate = 2048,0", "not valid TOML.*line 4"),
        ("sample_rate = 2048.0", "sample_rate = nan", "sample_rate is nan"),
        ("fix_rate = 1.0", "fix_rate = 0", "fix_rate must be above zero"),
        ("fix_rate = 1.0", "fix_rate = 4096", "fix_rate is above sample_rate"),
        ("x = [-0.5, 0.5]", "x = [0.5, -0.5]", "region.x must be .low, high."),
        ("frequency = 45.0", "frequency = 1500", "source.frequency must stay under"),
        ("frequency = 45.0", "frequency = 2", "source.frequency of 2 Hz has under 4 cycles"),
        ("window = 1.0", "window = 1e6", "source.window .* the limit"),
        ("amplitude = 0.002", "", "state both or none"),
        ("phase = 0.0", "phase = 90", "source.phase is in radians"),
        ("phase = 0.0", "speed = 0.1", 'source.speed is for kind = "moving"'),
        ('name = "s2"', 'name = "S1"', "'S1_x' is already taken"),
        ('name = "s2"', 'name = "source"', "'source_x' is already taken"),
        ("position = [-0.2, 0.0]", "position = [-0.2]", "sensor 1: position must hold 2 or 3"),
        ('name = "s2"', 'name = "s2"\ngain = [1, 2, 3]', "sensor 2: gain must hold 1 or 2"),
        ('name = "s2"', 'name = "s2"\ngain = 0', "enabled = false"),
        ('name = "s2"', 'name = "s2"\nrotation = 30', "use rotation_deg"),
    ],
)
def test_a_fault_is_named_with_its_file_and_place(old, new, message):
    with pytest.raises(NeuromastError, match=f"^my.toml: .*{message}"):
        parse_rig(DIPOLE.replace(old, new), "my.toml")


def test_too_many_sensors_are_refused():
    extra = '[[sensor]]\nname = "t{0}"\nposition = [{0}, 0]\naxes = "x"\n'
    with pytest.raises(NeuromastError, match="the limit is 256"):
        parse_rig(DIPOLE + "".join(extra.format(k) for k in range(300)))


def test_a_file_as_windows_saves_it_reads_the_same(dipole, tmp_path):
    text = DIPOLE.replace('"xy"', '"XY"').replace("[region]", "[Region]").replace("\n", "\r\n")
    (tmp_path / "rig.toml").write_bytes(text.encode("utf-8-sig"))
    assert load_rig(tmp_path / "rig.toml") == dipole


@given(st.tuples(*[st.floats(-180, 180)] * 3))
def test_rotations_agree_with_scipy(angles):
    rig = parse_rig(DIPOLE.replace('name = "s1"', f'name = "s1"\nrotation_deg = {list(angles)}'))
    expected = Rotation.from_euler("xyz", angles, degrees=True).apply(np.eye(3)[:2])
    np.testing.assert_allclose(rig.axes[:2], expected, atol=1e-12)


ODD_VALUES = [
    "0",
    "-1",
    "1e400",
    "inf",
    "1e-320",
    "true",
    '""',
    '"x"',
    "[]",
    "[[1]]",
    "{}",
    "9" * 400,
]


@given(st.data())
def test_any_value_for_any_key_loads_or_is_refused_in_words(data):
    lines = DIPOLE.splitlines()
    row = data.draw(st.sampled_from([k for k, line in enumerate(lines) if line[:1].isalpha()]))
    lines[row] = f"{lines[row].split()[0]} = {data.draw(st.sampled_from(ODD_VALUES))}"
    try:
        assert parse_rig("\n".join(lines), "my.toml").window_samples > 0
    except NeuromastError as error:
        assert str(error).startswith("my.toml: ")


@given(st.floats(0.3, 2048), st.integers(0, 20_000))
def test_the_fix_count_matches_the_spans(fix_rate, samples):
    for name in PRESETS:
        rig = preset_with(name, sample_rate=2048.0, fix_rate=fix_rate)
        assert rig.fix_count(samples) == (rig.fix_spans(np.arange(20_002))[1] <= samples).sum()


def test_the_fingerprint_follows_the_wiring_and_not_the_calibration(dipole):
    calibrated = parse_rig(DIPOLE.replace('name = "s1"', 'name = "s1"\ngain = 2\nrotation = 0.1'))
    assert calibrated.fingerprint == dipole.fingerprint
    assert parse_rig(DIPOLE.replace("[-0.2, 0.0]", "[-0.21, 0]")).fingerprint != dipole.fingerprint
    assert preset_with(sample_rate=1000).fingerprint != dipole.fingerprint


def test_init_writes_a_preset_and_never_overwrites(tank, tmp_path):
    file = tmp_path / "rig.toml"
    assert neuromast("init", "tank", file).returncode == 0
    again = neuromast("init", "dipole", file)
    assert again.returncode == 1
    assert (
        again.stderr
        == f"neuromast: {file}: exists already; choose another name, or add --force to replace it\n"
    )
    assert load_rig(file) == tank


def test_a_moving_rig_with_vibrating_keys_opens_and_names_them(caplog):
    rig = preset_with(kind='"moving"')
    assert rig.source.frequency is None
    assert "no use for source.window, source.frequency, source.amplitude" in caplog.text
