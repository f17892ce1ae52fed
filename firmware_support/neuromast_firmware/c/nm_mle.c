/* mle: solve, and solve again without a dead sensor that still gives noise, which only a fit can
 * show. See methods/mle.py and integrity/exclusion.py. */
#include "nm_internal.h"

/* What the fit leaves unexplained at each sensor that reads noise alone, in noise variances. */
static void rate_sensors(nm_solver_work *work, const nm_evidence *evidence, const nm_fit *fit) {
    const nm_problem *problem = &work->problem;
    nm_restore(work, fit);
    nm_fill(work->suspicion, 0, sizeof work->suspicion);
    NM_EACH(c, NM_CHANNELS) {
        /* Not problem->data: taking the background out spreads other readings onto this one. */
        const float felt = evidence->values[c] * nm_weights[c] * problem->weights[c] / problem->scale;
        float rest = problem->data[c];
        NM_EACH(i, NM_DIMENSIONS) rest -= work->rows[i][c] * fit->moment[i];
        const int feels = felt * felt > NM_SILENCE_POWER * problem->variance;
        work->suspicion[nm_sensor[c]] += feels ? -NM_INFINITY : rest * rest / problem->variance;
    }
}

/* Replaces `fix` if leaving out one sensor explains the residual. */
static void exclude_silent(nm_solver_work *work, const nm_evidence *evidence, const nm_fit *fit,
                           nm_fix *fix) {
    const nm_problem *problem = &work->problem;
    const float before = fit->residual / problem->variance;
    const int spare = problem->degrees_of_freedom;
    float least = NM_INFINITY, *suspicion = work->suspicion;
    if (!problem->has_variance || !(before > nm_limits[nm_spare(problem)][NM_BOUND])) return;
    rate_sensors(work, evidence, fit);
    NM_EACH(number, (int)NM_SILENCE_MOST_TRIALS) {
        int sensor = 0, lost = 0;
        NM_EACH(other, NM_SENSORS) sensor = suspicion[other] > suspicion[sensor] ? other : sensor;
        if (!(suspicion[sensor] > nm_thresholds[1])) break;
        suspicion[sensor] = 0.0f;
        work->trial = work->unsolved;
        NM_EACH(c, NM_CHANNELS) {
            if (nm_sensor[c] != sensor || nm_is_nan(evidence->values[c])) continue;
            work->trial.faults[c] = NM_FAULT_SILENT;
            lost++;
        }
        if (!lost || spare - lost < (int)NM_SILENCE_SPARE_CHANNELS) continue;
        fit = nm_search(work, evidence, &work->trial);
        nm_assess(work, evidence, fit, NULL, &work->trial);
        const float left = fit->residual / problem->variance;
        const float variance = nm_noise_variance(problem, fit->residual, 0) / problem->variance;
        if (work->trial.reason || !((before - left) / variance > NM_THRESHOLD_EXCLUSION)) continue;
        if (left < least) *fix = work->trial;
        least = nm_min(least, left);
    }
}

void nm_mle(nm_solver_work *work, const nm_evidence *evidence, nm_fix *fix) {
    work->unsolved = *fix;
    const nm_fit *fit = nm_search(work, evidence, fix);
    if (nm_assess(work, evidence, fit, NULL, fix) && !work->unsolved.reason)
        exclude_silent(work, evidence, fit, fix);
}
