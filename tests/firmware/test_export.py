"""What `write_firmware` writes, measures and refuses."""

import ctypes
import json
import re

import numpy as np
import pytest
import unicorn
from hypothesis import given
from hypothesis import strategies as st

from firmware.kit import SOURCE, line_rig, prepare, write_c
from neuromast import NeuromastError
from neuromast.rig import parse_rig
from neuromast_export.firmware import write_firmware
from neuromast_export.firmware.emulator import Emulator
from neuromast_export.firmware.library import write_library
from neuromast_export.firmware.measure import measure, over_budget, read_budget
from neuromast_export.firmware.source import real
from neuromast_export.firmware.tables import WAVELET_POINTS, WAVELET_REACH, wavelets
from neuromast_export.firmware.toolchain import build_image, build_shared

BAND = SOURCE.replace("45.0", "[20.0, 80.0]")


def test_dipole_fits_a_cortex_m4(dipole, tmp_path):
    figures = write_firmware(dipole, prepare(dipole, tmp_path), {}, {})
    assert figures["methods"] == ["mle", "qm"]
    assert figures["failures"] == []
    assert 21_000 < figures["flash_bytes"] < 96_000
    assert 7_000 < figures["ram_bytes"] < 16 * 1024
    counts = figures["instructions"]
    assert 64 < counts.pop("sample") < 250
    assert 100_000 < counts.pop("mle finding a silent sensor") < 1_000_000
    assert 2_000 < counts.pop("own velocity") < 25_000
    assert 60_000 < counts.pop("mle solve, with rivals") < 200_000
    assert counts.pop("qm solve, with rivals") < 250_000
    assert len(counts) == 4
    assert all(10_000 < count < 120_000 for count in counts.values())
    assert not list(tmp_path.glob("c/*network*"))
    json.dumps(figures, allow_nan=False)

    budget = read_budget(line_rig(tables="[budget]\nram_bytes = 4000\nsolve_instructions = 1e6"))
    (failure,) = over_budget(budget, figures)
    assert re.fullmatch(r"ram takes [\d,]+ bytes, and budget.ram_bytes is 4,000", failure)


def test_a_wrong_table_misses_the_golden_vectors(tank, tmp_path):
    library = write_library(tank, prepare(tank, tmp_path), {})
    tables = tmp_path / "c" / "nm_tables.c"
    tables.write_text(tables.read_text().replace("-0.096f", "-0.09f").replace("0.032f", "0.04f"))
    assert "golden vector" in measure(tank, tmp_path / "c", library.goldens)["failures"][0]


def test_counting_by_blocks_equals_counting_one_by_one(tank, tmp_path):
    emulator = Emulator(build_image(write_c(tank, tmp_path), tmp_path / "firmware.elf"))
    call, singly = ("nm_replay", emulator.symbols["board_link"], 0), []
    passed, counts = emulator.profile(["nm_mle", "nm_replay"], *call)
    emulator._cpu.hook_add(unicorn.UC_HOOK_CODE, lambda *_: singly.append(1))
    assert emulator.call(*call) == passed == 1
    assert 0.4 * len(singly) < counts["nm_mle"][0] < len(singly)
    assert counts["nm_replay"][0] == pytest.approx(len(singly), rel=0.03)


def test_a_misspelt_budget_is_refused():
    with pytest.raises(NeuromastError, match=r"budget\.ram_byte .* ram_bytes"):
        read_budget(line_rig(tables="[budget]\nram_byte = 4000"))


@pytest.mark.parametrize(
    ("rig", "cause"), [({"source": BAND}, "band"), ({"fixes": 128}, "64 windows overlap")]
)
def test_what_c_lacks_is_left_out_with_a_note(rig, cause, tmp_path):
    figures = write_firmware(line_rig(**rig), prepare(line_rig(**rig), tmp_path), {}, {})
    assert figures["methods"] == figures["failures"] == []
    assert cause in figures["notes"][0]
    assert {file.name for file in tmp_path.glob("c/*.c")} == {"nm_wire.c", "nm_tables.c"}


def test_names_stay_text(tmp_path):
    name = 'a"*/ ??/ \\ µ1 */#error ' + "long " * 30 + "NM_QM_STEPS"
    rig = parse_rig(line_rig(source=BAND).text.replace('"s0"', f"'{name}'"), "odd */ name")
    library = ctypes.CDLL(build_shared(write_c(rig, tmp_path), tmp_path / "names.so"))
    names = (ctypes.c_char_p * 12).in_dll(library, "nm_channel_names")
    assert [text.decode() for text in names] == rig.channel_names


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_literals_round_trip(value):
    assert re.fullmatch(r"-?(\d+\.\d+|\d(\.\d+)?e[-+]\d+)f", real(value))
    assert np.float32(real(value)[:-1]).tobytes() == np.float32(value).tobytes()


def test_the_wavelets_are_the_papers():
    rho = np.linspace(-WAVELET_REACH, WAVELET_REACH, WAVELET_POINTS)
    expected = np.array([2 * rho**2 - 1, 3 * rho, 2 - rho**2]) / (rho**2 + 1) ** 2.5
    np.testing.assert_allclose(wavelets(), expected, atol=1e-12)
