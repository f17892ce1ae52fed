"""The scenes in which a trained network's thresholds are set."""

from neuromast_train.networks.data.clips import Clip, at_most
from neuromast_train.networks.data.corpus import Corpus
from neuromast_train.networks.data.sampler import AugmentedSampler

USUAL, WATER = "the usual objects", "empty water"
STARTS, RESTARTED_ROWS = 12, 2500
"""A recorded clip is also played from so many later starts, for this many of the rows."""


def trial_scenes(
    sampler: AugmentedSampler, corpus: Corpus, rows: int, seed: int
) -> dict[str, list[Clip]]:
    """The scenes that set the thresholds, by name. `rows` is the size of each drawn one."""
    made, water = sampler.water, [clip for clip in corpus.validation if clip.empty.all()]
    water = water or made.clips(rows, [seed, 7])
    scenes = {
        USUAL: [c for c in corpus.validation if not c.empty.all()],
        WATER: water,
    }
    scenes |= corpus.trials
    if corpus.source == "recordings" and not sampler.config.vibrating:
        # A network errs most just after it starts, and a few clips hold only a few starts.
        clips = at_most(scenes[USUAL], RESTARTED_ROWS)
        scenes["a late start"] = [c[len(c) * k // STARTS :] for c in clips for k in range(STARTS)]
    if not (sampler.config.vibrating or sampler.config.high_pass_rate):
        scenes["a poor zero"] = made.badly_zeroed(water, [seed, 7])
    scenes |= {name: made.clips(rows, [seed, 10], name) for name in made.disturbances}
    if corpus.under_way:
        scenes |= {f"{scene} under way": sampler.under_way(c) for scene, c in scenes.items()}
        scenes["objects that the vehicle passes"] = sampler.under_way(corpus.trials_under_way)
    return scenes
