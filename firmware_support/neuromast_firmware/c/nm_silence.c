/* Find a dead sensor that still gives noise, which only a fit can show: methods/silence.py. */
#include "nm_internal.h"

/* How many channels would be lost with this sensor, or 0 if any of them feels the source. */
static int silent_channels(const nm_evidence *evidence, const nm_problem *problem, int sensor) {
    int count = 0;
    NM_EACH(c, NM_CHANNELS) {
        if (nm_sensor[c] != sensor || nm_is_nan(evidence->values[c])) continue;
        /* Not problem->data: taking the background out spreads other readings onto this one. */
        const float felt = evidence->values[c] * nm_weights[c] * problem->weights[c] / problem->scale;
        if (felt * felt > NM_SILENCE_POWER * problem->variance) return 0;
        count++;
    }
    return count;
}

void nm_exclude_silent(const nm_evidence *evidence, const nm_problem *problem, float residual,
                       const nm_fix *unsolved, nm_fix *fix) {
    if (!problem->has_variance || !(residual > NM_SILENCE_BOUND)) return;
    float least = nm_min(nm_max(NM_SILENCE_BOUND, NM_SILENCE_MOST_LEFT * residual),
                         residual - NM_THRESHOLD_SILENCE_GAIN);
    NM_EACH(sensor, NM_SENSORS) {
        const int lost = silent_channels(evidence, problem, sensor);
        if (!lost || problem->degrees_of_freedom - lost < (int)NM_SILENCE_SPARE_CHANNELS) continue;
        nm_evidence reduced = *evidence;
        nm_fix trial = *unsolved;
        nm_problem smaller;
        NM_EACH(c, NM_CHANNELS) {
            if (nm_sensor[c] != sensor || nm_is_nan(reduced.values[c])) continue;
            reduced.values[c] = NM_NAN;
            trial.faults[c] = NM_FAULT_SILENT;
        }
        const float left = nm_solve_as_given(&reduced, &smaller, &trial);
        if (trial.reason == NM_REASON_OK && left < least) {
            least = left;
            *fix = trial;
        }
    }
}
