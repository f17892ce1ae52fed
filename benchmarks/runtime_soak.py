"""Hours of samples, fed flat out, with bit flips, drops, unplugs and resets. Exits 1 on failure."""

import argparse
import math
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from neuromast.link.wire import INDEX_MODULUS, encode_samples
from neuromast_train.scoring import is_wrong, mahalanobis
from neuromast_train.simulator.vibrating import vibrating_run
from runtime import RATE, RIG, Bench

FAULTS = ("flip", "drop", "unplug", "reset")
STATES, LOOP_SECONDS = 24, 7
MOST_GROWTH_MB = 5


class Judge:
    """Each reset moves the source, so a window that joined two runs would give a wrong fix."""

    def __init__(self, states: Any) -> None:
        self._states = states
        self.counts: Counter[str] = Counter()
        self.worst = 0.0

    def take(self, fix: Any) -> None:
        self.counts[(fix["reason"] or "valid").partition(":")[0]] += 1
        if fix["valid"]:
            x, y, _, azimuth = self._states[fix["run"] % STATES]
            offset = np.array([[fix["x"] - x, fix["y"] - y]])
            error = np.linalg.norm(offset, axis=1)
            wrong = is_wrong(mahalanobis(offset, np.array([fix["covariance"]])), error)[0]
            backward = math.cos(fix["azimuth"] - azimuth) < 0
            self.counts["wrong"] += bool(wrong or backward)
            self.worst = max(self.worst, error[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=0.5)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=time.time_ns() % 10**6)
    parser.add_argument("--record", action="store_true", help="also log, to /dev/null")
    args = parser.parse_args()
    rng, seconds = np.random.default_rng(args.seed), round(args.hours * 3600)
    states = rng.uniform([-0.2, 0.06, 0, 0], [0.2, 0.2, 0, 2 * np.pi], (STATES, 4))
    loops = [vibrating_run(RIG, state, LOOP_SECONDS * RATE, rng).samples for state in states]
    moments = rng.choice(np.arange(3, seconds, 3), args.faults, replace=False)
    faults = {int(moment): FAULTS[k % len(FAULTS)] for k, moment in enumerate(moments)}
    judge, memory, run, index = Judge(states.tolist()), [], 0, 0
    with tempfile.TemporaryDirectory() as folder:
        options = ["--record", "/dev/null"] if args.record else []
        bench = Bench(Path(folder), *options, take=judge.take)
        started = time.perf_counter()
        for second in range(seconds):
            rows = np.arange(index, index + RATE) % (LOOP_SECONDS * RATE)
            data = bytearray(encode_samples(RIG, loops[run % STATES][rows], index, run))
            index += RATE
            fault, place = faults.get(second), int(rng.integers(len(data)))
            if fault == "flip":
                for bit in rng.integers(8 * len(data), size=rng.integers(1, 20)):
                    data[bit // 8] ^= 1 << int(bit % 8)
            elif fault == "drop":
                del data[place : place + int(10 ** rng.uniform(0, 5))]
            elif fault:
                del data[place:]
            bench.write(data)
            if fault == "unplug":
                bench.replug(after=0.0)
                index += int(rng.integers(5 * RATE))
            elif fault == "reset":
                # Every fourth run starts just short of the counter's wrap.
                run += 1
                index = 0 if run % 4 else INDEX_MODULUS - int(rng.integers(2, 6)) * RATE
            memory.append(bench.megabytes())
        elapsed, counters = time.perf_counter() - started, bench.stop()
    early, late = (np.median(part) for part in np.array_split(memory, 8)[1::6])
    print(f"seed {args.seed}: {args.hours:g} h and {len(faults)} faults in {elapsed:.0f} s")
    print(" ".join(f"{name}={count}" for name, count in counters.items()))
    print(f"fixes: {dict(judge.counts)}; the worst valid one is off by {judge.worst * 1000:.1f} mm")
    print(f"memory: {early:.1f} MB early, {late:.1f} MB late, {max(memory):.1f} MB at most")
    healthy = judge.counts["valid"] > judge.counts.total() / 2 and late - early < MOST_GROWTH_MB
    raise SystemExit(0 if healthy and not judge.counts["wrong"] else 1)


if __name__ == "__main__":
    main()
