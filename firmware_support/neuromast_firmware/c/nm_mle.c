/* mle: solve, and solve again without a dead sensor that still gives noise, which only a fit can
 * show. See methods/mle.py and silence.py. */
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

/* What the fit leaves unexplained at each quiet sensor, and -1 at the others. */
static void rate_suspects(const nm_evidence *evidence, const nm_problem *problem, const nm_fit *fit,
                          float *suspicion) {
    nm_geometry geometry;
    nm_row basis[NM_DIMENSIONS];
    nm_basis(fit->origin, problem->weights, &geometry, basis);
    if (NM_BACKGROUNDS) nm_project(problem, basis);
    NM_EACH(sensor, NM_SENSORS) suspicion[sensor] = 0.0f;
    NM_EACH(c, NM_CHANNELS) {
        float rest = problem->data[c];
        NM_EACH(i, NM_DIMENSIONS) rest -= basis[i][c] * fit->moment[i];
        suspicion[nm_sensor[c]] += rest * rest;
    }
    NM_EACH(sensor, NM_SENSORS) {
        if (!silent_channels(evidence, problem, sensor)) suspicion[sensor] = -1.0f;
    }
}

/* Replaces `fix` if leaving out one sensor explains the residual. `unsolved` is the front end's. */
static void exclude_silent(const nm_evidence *evidence, const nm_problem *problem,
                           const nm_fit *fit, const nm_fix *unsolved, nm_fix *fix) {
    const float residual = fit->residual / problem->variance;
    if (!problem->has_variance || !(residual > NM_SILENCE_BOUND)) return;
    float suspicion[NM_SENSORS];
    rate_suspects(evidence, problem, fit, suspicion);
    float least = nm_min(nm_max(NM_SILENCE_BOUND, NM_SILENCE_MOST_LEFT * residual),
                         residual - NM_THRESHOLD_SILENCE_GAIN);
    NM_EACH(number, (int)NM_SILENCE_MOST_TRIALS) {
        int sensor = 0;
        NM_EACH(other, NM_SENSORS) sensor = suspicion[other] > suspicion[sensor] ? other : sensor;
        if (!(suspicion[sensor] > NM_SILENCE_LEAST_MISSING * problem->variance)) break;
        suspicion[sensor] = -1.0f;
        const int lost = silent_channels(evidence, problem, sensor);
        if (problem->degrees_of_freedom - lost < (int)NM_SILENCE_SPARE_CHANNELS) continue;
        nm_evidence reduced = *evidence;
        nm_fix trial = *unsolved;
        nm_problem smaller;
        nm_fit refit;
        NM_EACH(c, NM_CHANNELS) {
            if (nm_sensor[c] != sensor || nm_is_nan(reduced.values[c])) continue;
            reduced.values[c] = NM_NAN;
            trial.faults[c] = NM_FAULT_SILENT;
        }
        nm_solve_as_given(&reduced, &smaller, &refit, &trial);
        const float left = refit.residual / smaller.variance;
        if (trial.reason == NM_REASON_OK && left < least) {
            least = left;
            *fix = trial;
        }
    }
}

void nm_mle(const nm_evidence *evidence, nm_fix *fix) {
    const nm_fix unsolved = *fix;
    nm_problem problem;
    nm_fit fit;
    nm_solve_as_given(evidence, &problem, &fit, fix);
    exclude_silent(evidence, &problem, &fit, &unsolved, fix);
}
