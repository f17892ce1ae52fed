"""What a moving source and its networks cost on the emulated Cortex-M4F."""

import numpy as np
import pytest

from firmware.kit import random_network, write_c
from neuromast_export.firmware.emulator import RAM, Emulator
from neuromast_export.firmware.native import NativeLibrary
from neuromast_export.firmware.stack import stack_bytes
from neuromast_export.firmware.toolchain import build_image
from neuromast_train.networks.learning.rounds import PLANS

MEMORY, VALUES = RAM + 2**20, RAM + 2**21


@pytest.fixture(scope="module")
def built(tank, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tank")
    model = random_network(tank, "lstm", PLANS["lstm"].hidden, 1e-3)
    # Some weights at both ends of int8, where a pair of them comes nearest to overflowing.
    kernel = model.layers[0].kernel
    kernel[:, :8] = np.sign(kernel[:, :8]) * 0.1
    sources = write_c(tank, folder, [model])
    return model, sources, build_image(sources, folder / "firmware.elf")


def test_the_dsp_instructions_give_the_hosts_outputs_at_two_a_weight(built):
    model, sources, image = built
    emulator, host = Emulator(image), NativeLibrary(sources)
    features = np.random.default_rng(0).uniform(-6, 6, (5, model.config.feature_count)).astype("f4")
    state, expected = host.new_link(), np.empty((5, model.config.output_count), np.float32)
    host.functions.host_init(state, b"lstm")
    host.functions.host_steps(state, features.ctypes, len(features), expected.ctypes)
    emulator.write(MEMORY, bytes(2**16))
    for row, outputs in zip(features, expected, strict=True):
        emulator.write(VALUES, row.tobytes())
        call = "nm_network_step", emulator.symbols["nm_lstm_network"], MEMORY, VALUES
        (count,) = emulator.profile(call[:1], *call)[1][call[0]]
        ours = np.frombuffer(emulator.read(VALUES, outputs.nbytes), np.float32)
        np.testing.assert_allclose(ours, outputs, atol=1e-4 * np.abs(outputs).max())
    assert count < 2 * sum(layer.kernel.size for layer in model.layers)


def test_the_stack_fits_a_pico(built):
    assert stack_bytes(built[2]) < 1200
