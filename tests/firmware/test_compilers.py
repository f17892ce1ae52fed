"""A bundle's c/ folder, as an embedded engineer's own tools see it."""

import subprocess

import numpy as np
import pytest

from firmware.kit import line_rig, random_network, write_c
from neuromast_export.firmware.networks import write_micro_array
from neuromast_firmware import C_SOURCES
from neuromast_train.simulator.vibrating import vibrating_run
from support import ROOT, require_tool

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror"]
M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
RIG = {"top": "noise = 1e-5", "sensor": "range = [-2, 2]", "fixes": 4}


def run(tool, *words, **options):
    done = subprocess.run([require_tool(tool), *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout


@pytest.fixture(scope="module")
def folders(tank, tmp_path_factory):
    """Between them they hold every kernel."""
    line = line_rig(**RIG)
    mlp = random_network(line, "mlp", [("relu", 18)], 1e-3)
    lstm = random_network(tank, "lstm", [("tanh", 9), ("lstm", 11)], 1e-3)
    made = {
        "vibrating": write_c(line, tmp_path_factory.mktemp("line"), [mlp]),
        "moving": write_c(tank, tmp_path_factory.mktemp("tank"), [lstm]),
    }
    held = {file.name for folder in made.values() for file in folder.glob("*.c")}
    assert held >= {file.name for file in C_SOURCES.glob("*.c")}
    return made


@pytest.mark.parametrize("kind", ["vibrating", "moving"])
def test_arm_gcc_finds_no_fault_no_state_and_no_dependency(folders, kind, tmp_path):
    sources = [*folders[kind].glob("*.c"), *folders[kind].glob("boards/*/*.c")]
    run("arm-none-eabi-gcc", *STRICT, *M4, "-O2", "-ffreestanding", "-c", *sources, cwd=tmp_path)
    run("arm-none-eabi-ld", "-r", "-o", "all.out", *tmp_path.glob("nm_*.o"), cwd=tmp_path)
    symbols = [
        line.split()[-2:] for line in run("arm-none-eabi-nm", tmp_path / "all.out").splitlines()
    ]
    assert {name for place, name in symbols if place == "U"} <= {"memcpy", "memset", "sqrtf"}
    assert [name for place, name in symbols if place in "bBdDC"] == []


@pytest.mark.parametrize("kind", ["vibrating", "moving"])
@pytest.mark.slow
def test_the_sanitizers_find_nothing_in_bad_numbers_or_frames(folders, kind, tmp_path):
    checks = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    sources = [ROOT / "tests" / "firmware" / "abuse.c", *folders[kind].glob("*.c")]
    run("clang", *STRICT, *checks, f"-I{folders[kind]}", *sources, "-lm", "-o", tmp_path / "abuse")
    assert int(run(str(tmp_path / "abuse")).split()[0]) > 1000


def test_gcc_needs_no_flag_and_cplusplus_takes_the_header(folders):
    run("gcc", *STRICT, "-fsyntax-only", *folders["moving"].glob("*.c"))
    run(
        "g++",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fsyntax-only",
        "-xc++",
        folders["moving"] / "neuromast.h",
    )


@pytest.mark.slow
def test_cmake_builds_the_example_which_finds_the_source(folders, tmp_path):
    flags = f"-DCMAKE_C_FLAGS={' '.join(STRICT[2:])}", "-DCMAKE_BUILD_TYPE=RelWithDebInfo"
    run("cmake", "-S", folders["vibrating"], "-B", tmp_path, "-DCMAKE_C_COMPILER=gcc", *flags)
    run("cmake", "--build", tmp_path)
    state, rng = np.array([0.03, 0.08, 0, 2]), np.random.default_rng(0)
    samples = vibrating_run(line_rig(**RIG), state, 128, rng).samples
    text = "".join(",".join(map(str, row)) + "\n" for row in samples)
    words = run(str(tmp_path / "locate"), input="s1_x,s1_y,2nd\n\n" + text).split()
    timed = "".join(f"0,{line}\n" for line in text.splitlines())
    refusal = subprocess.run(tmp_path / "locate", input=timed, capture_output=True, text=True)
    assert refusal.returncode == 1 and "line 1: expected" in refusal.stderr
    assert list(map(float, words[3::2])) == pytest.approx(state[:3], abs=1e-3)


def test_the_tflite_micro_array_is_the_file_and_aligned(folders, tmp_path):
    model = folders["moving"].parent / "models" / "lstm.tflite"
    write_micro_array(model, {"operators": ["FULLY_CONNECTED", "TANH"], "arena_bytes": 9}, tmp_path)
    (tmp_path / "main.cc").write_text(
        '#include <cstdio>\n#include "lstm_model.h"\n'
        "struct { int n; void AddFullyConnected() { n++; } void AddTanh() { n++; } } resolver;\n"
        "int main() { NM_LSTM_ADD_OPERATORS(resolver);\n"
        'for (unsigned char byte : nm_lstm_model) printf("%02x", byte);\n'
        "return resolver.n != NM_LSTM_OPERATOR_COUNT || NM_LSTM_ARENA_BYTES != 9\n"
        "    || (size_t)nm_lstm_model % 16; }"
    )
    run("gcc", *STRICT, "-c", "lstm_model.c", cwd=tmp_path)
    run("g++", "main.cc", "lstm_model.o", "-o", "show", cwd=tmp_path)
    assert bytes.fromhex(run(str(tmp_path / "show"))) == model.read_bytes()
