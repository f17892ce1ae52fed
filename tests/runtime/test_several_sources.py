"""Every output of the runtime tells two sources apart."""

import json

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory

from firmware.kit import SOURCE, line_rig
from neuromast import Locator
from neuromast.cli.main import main
from neuromast.fixes import Reason
from neuromast.link import wire
from neuromast.outputs.obstacles import Report
from neuromast.outputs.recorder import Recorder
from neuromast.outputs.vehicle import VehicleFrame
from neuromast.outputs.view import View
from neuromast.recordings.pieces import Outage, Piece
from neuromast.runtime.pipeline import Pipeline
from neuromast_export.bundle import export_bundle
from scenes.vehicle import dipole_for, several

PLACES = np.array([[-0.1, 0.08, 0.0], [0.1, 0.1, 0.0]])


@pytest.fixture(scope="module")
def two():
    return dipole_for(2)


@pytest.fixture(scope="module")
def results(two):
    """For both sources, for one, for none, and for a link that is down."""
    rng, locator = np.random.default_rng(0), Locator(two)
    windows = [several(two, places, rng) for places in (PLACES, PLACES[:1], PLACES[:1] + 50)]
    events = [*(Piece(0, 0, samples) for samples in windows), Outage(0, 1.0, Reason.NO_DATA, "")]
    return [Pipeline(locator).feed(event) for event in events]


def test_an_outage_fills_every_slot(results):
    assert [(fix["source"], fix["valid"]) for fix in results[3].records] == [(0, False), (1, False)]


def test_the_autopilot_hears_each_source_and_clear_only_if_all_slots_are_empty(two, results):
    both, one, none, down = (Report.of(result.fixes, VehicleFrame(two)) for result in results)
    assert [report.clear for report in (both, one, none, down)] == [False, False, True, False]
    assert both.slots == (0, 1) and len(one.points) == 1
    forward = sorted(both.values[name] for name in ("NM_FWD", "NM1_FWD"))
    np.testing.assert_allclose(forward, PLACES[:, 0], atol=0.005)


def test_each_slot_has_a_pose_topic(two, results, tmp_path):
    log = Recorder(tmp_path / "dive.mcap", two)
    log.send(results[0])
    log.close(60)
    with log.file.open("rb") as stream:
        reader = make_reader(stream, decoder_factories=[DecoderFactory()])
        topics = ["/neuromast/pose", "/neuromast/pose_1"]
        poses = {m.channel.topic: m.decoded_message for m in reader.iter_decoded_messages(topics)}
    found = [poses[topic].pose.pose.position.x for topic in topics]
    assert found == [json.loads(line)["x"] for line in results[0].lines]


def test_the_view_and_the_wire_name_the_slots(two, results):
    view = View(two, lambda: {"samples": 0}, [])
    view.close()
    view.send(results[1])
    text = [" ".join(line[0].text.split()) for line in view.render(100, 24)[:2]]
    assert text[0].startswith("fix 0") and text[1].startswith("fix 1") and "no_source" in text[1]
    frames = wire.Decoder().feed(wire.encode_fixes(two, results[0].fixes))
    assert wire.decode_fixes(two, frames, "mle").source.tolist() == [0, 1]


@pytest.mark.slow
def test_a_bundle_for_two_passes_hil_on_the_runtime_and_with_one_source_in_c(
    tmp_path, quick_scores
):
    rig = line_rig(top="noise = 1e-5", source=SOURCE + "count = 2")
    manifest = export_bundle(rig, tmp_path / "two")
    assert list(manifest["methods"]) == ["mle", "track"]
    assert any("C library locates one source" in note for note in manifest["notes"])
    for target in ("runtime", "c"):
        words = ["--target", target, "--method", "mle", "--sweep", "4"]
        assert main(["hil", str(tmp_path / "two"), *words]) == 0
