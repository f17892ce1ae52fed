"""Text tables as people really save them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuromast import NeuromastError
from neuromast.recordings import load_runs
from neuromast.recordings.formats import cells, delimited, numbers
from neuromast.rig import parse_rig
from support import preset_with

RIG = preset_with("dipole", window=0.125)
VALUES = np.random.default_rng(1).normal(0, 1e-4, (400, 16))
HEADER = ["time", *RIG.channel_names]
ROWS = [[repr(k / 2048), *map(repr, row)] for k, row in enumerate(VALUES.tolist())]


def text_of(rows=ROWS, header=HEADER, separator=","):
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


def changed(row, column, cell):
    rows = [list(row) for row in ROWS]
    rows[row][column] = cell
    return rows


def with_times(spell, name="time"):
    return text_of([[spell(k / 2048), *row[1:]] for k, row in enumerate(ROWS)], [name, *HEADER[1:]])


@pytest.fixture(params=[2**21, 9000], ids=["one block, by Arrow", "many blocks, by NumPy"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", request.param)
    monkeypatch.setattr(numbers, "ARROW_CHARACTERS", 2**30 * (request.param < 2**21))

    def read(text, rig=RIG):
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_runs(tmp_path / "a.csv", rig)

    return read


CLEAN = text_of()
SAME = {
    "tabs": text_of(separator="\t"),
    "spaces": text_of(separator="  "),
    "padded": text_of(separator=" , "),
    "decimal commas": text_of(separator=";").replace(".", ","),
    "quoted decimal commas": text_of([[f'"{c.replace(".", ",")}"' for c in r] for r in ROWS]),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "Windows title": ("Kanal 1 in µV, 20 °C\n" + CLEAN).encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "titles": 'Tank; day 2\n\n"rate",2048\nchannels,' + ",".join(HEADER[1:]) + "\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n0.1", "\n\n" + "," * 16 + "\n \n0.1") + "\n\n",
    "units row": text_of([["s", *["m/s"] * 16], *ROWS]),
    "units in names": text_of(header=["Time [s]", *(f"{n} (m/s)" for n in HEADER[1:])]),
    "repeated header and footer": text_of([*ROWS[:99], HEADER, *ROWS[99:], ["end of file"]]),
    "savetxt header": "# " + CLEAN,
    "order and case": text_of([row[::-1] for row in ROWS], [n.upper() for n in HEADER[::-1]]),
    "extra columns": text_of([['"a, b"', *row, "ok"] for row in ROWS], ["note", *HEADER, "state"]),
    "trailing separator": text_of([[*row, ""] for row in ROWS]),
    "trailing separator in the header": text_of(header=[*HEADER, ""]).rstrip(),
    "no time": text_of([row[1:] for row in ROWS], HEADER[1:]),
    "1 ms stamps": with_times("{:.3f}".format),
    "Unix time": with_times(lambda t: f"{1.8e9 + t:.3f}"),
    "milliseconds": with_times(lambda t: f"{t * 1000:.0f}", "time (ms)"),
    "ISO 8601": with_times(lambda t: f"2026-03-01T12:00:{t:09.6f}Z"),
    "an empty stamp": text_of(changed(9, 0, "")),
    "an error for a stamp": text_of(changed(0, 0, "#DIV/0!")),
    "dashes for units": text_of([["-", *[""] * 16], *ROWS]),
    "names in words": text_of(header=[name.replace("_", " ").title() for name in HEADER]),
    "a comma in the time alone": text_of(
        [[row[0].replace(".", ","), *row[1:]] for row in ROWS], separator=";"
    ),
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("name", SAME)
def test_it_reads_as_the_clean_file(read, name):
    (run,) = read(SAME[name])
    assert np.array_equal(run.samples, VALUES)


@pytest.mark.parametrize("cell", ["", " ", "NA", "#N/A", "nan"])
@pytest.mark.parametrize("column", [1, 16])
def test_an_empty_cell_is_missing_and_never_zero(read, cell, column):
    samples = read(text_of(changed(300, column, cell)))[0].samples
    assert np.argwhere(samples != VALUES).tolist() == [[300, column - 1]]
    assert np.isnan(samples[300, column - 1])


def test_a_cut_last_line_never_gives_a_wild_value(read):
    text = text_of([[row[0], *(f"{float(c):.6e}" for c in row[1:])] for row in ROWS])
    whole = read(text)[0].samples
    for cut in [*range(2, 18), 100, 200]:
        samples = read(text[:-cut])[0].samples
        assert np.array_equal(samples[:399], whole[:399]) and np.isnan(samples[399:]).all()


def test_a_row_that_lost_cells_is_missing(read):
    rows = [[*row, "1", "2", "3"] for row in ROWS]
    del rows[50][3:5]
    samples = read(text_of(rows, [*HEADER, "depth", "roll", "pitch"]))[0].samples
    assert np.isnan(samples[50]).all() and np.array_equal(samples[51:], VALUES[51:])


def test_runs_may_have_names_and_truth_may_have_units(read):
    rows = [[*row, name, "10", "250"] for name in ("calm", "windy") for row in ROWS]
    runs = read(text_of(rows, [*HEADER, "Run", "source_x (mm)", "source_y (mm)"]))
    assert [len(run.samples) for run in runs] == [400, 400]
    np.testing.assert_allclose(runs[1].truth[7], [0.01, 0.25, 0, np.nan])


def test_half_a_position_does_not_pass_for_empty_water(read):
    (run,) = read(text_of([[*row, "0.1"] for row in ROWS], [*HEADER, "source_x"]))
    assert (run.truth[:, 0] == 0.1).all() and np.isnan(run.truth[:, 1]).all()


def test_the_rig_maps_names_and_a_disabled_sensor_may_be_absent(read):
    text = RIG.text.replace('name = "s1"', 'name = "s1"\ncolumns = ["Dev1/ai0", "Dev1/ai1"]')
    rig = parse_rig(text.replace('name = "s8"', 'name = "s8"\nenabled = false'))
    header = ["time", "dev1/AI0", "dev1/AI1", *HEADER[3:15]]
    samples = read(text_of([row[:15] for row in ROWS], header), rig)[0].samples
    assert np.array_equal(samples[:, :14], VALUES[:, :14]) and np.isnan(samples[:, 14:]).all()


REFUSED = {
    "no column for the channel 's3_y'": CLEAN.replace("s3_y", "s3_v"),
    "could each be s1_x": text_of([[*row, "1"] for row in ROWS], [*HEADER, "S1_X"]),
    "sample rate of 1024 Hz": with_times(lambda t: repr(2 * t)),
    "sample rate of 4096 Hz": with_times(lambda t: repr(t / 2)),
    "sample rate of 2.048 Hz": with_times(lambda t: repr(t * 1000), "time (s)"),
    "shorter than one window": text_of(ROWS[:255]),
    "has 0 samples": text_of([]),
    "is empty": "",
    "line 302: 'oops' under 's2_x'": text_of(changed(300, 3, "oops")),
    "line 2: 'about 0' under 'time'": text_of(changed(0, 0, "about 0")),
    "line 302: '12 34' under": text_of(changed(300, 3, "12 34")),
    "line 302: has 18 cells": text_of(changed(300, 3, "0,5")),
    "decimals or thousands": text_of([["1,234"] * 16] * 300, HEADER[1:], "\t"),
    "line 302: '1,234' under": text_of(changed(300, 3, '"1,234"')),
    "lost sample or none": text_of([*[["1"] * 16] * 300, [""] * 16, ["1"] * 16], HEADER[1:]),
}


@pytest.mark.parametrize("words", REFUSED)
def test_the_message_names_the_cause(read, words):
    with pytest.raises(NeuromastError, match=r"a\.csv.*" + words):
        read(REFUSED[words])


@given(st.floats(-1e9, 1e9), st.sampled_from(["{!r}", "{:.17E}", "{:+.20g}", "{:,}", " {} "]))
def test_a_number_in_either_convention(value, spelling):
    cell = spelling.format(value)
    assert cells.number(cell, ".") == value
    assert cells.number(cell.translate(str.maketrans(".,", ",.")), ",") == value


@given(st.lists(st.tuples(st.integers(0, 60_000), st.binary(max_size=4)), max_size=4))
def test_damage_gives_a_result_or_a_message(tmp_path_factory, edits):
    data, file = bytearray(CLEAN.encode()), tmp_path_factory.getbasetemp() / "damaged.csv"
    for place, junk in edits:
        data[place : place + 2] = junk
    file.write_bytes(data)
    try:
        assert sum(len(run.samples) for run in load_runs(file, RIG)) > 390
    except NeuromastError as error:
        assert "cannot be read as" not in str(error)
