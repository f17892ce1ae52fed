/* From a fit to a fix: methods/integrity/covariance.py and assessment.py. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS

typedef struct {
    float covariance[SIZE][SIZE], motion[SIZE][SIZE];
    float variance, noise, test_variance, allowed_misfit;
    int unsteady;
} uncertainty;

/* The gain matrix, and what the dipole leaves with its strength free. */
NM_RARE void prepare(nm_solver_work *work, const nm_fit *fit) {
    NM_EACH(c, NM_PADDED) {
        float rest = work->rows[NM_UNKNOWNS][c], gain[SIZE] = {0.0f};
        NM_UNROLL NM_EACH(k, NM_UNKNOWNS) {
            rest -= work->rows[k][c] * fit->free_change[k];
            NM_UNROLL NM_EACH(i, SIZE) gain[i] += work->rows[k][c] * fit->inverse[k][i];
        }
        NM_UNROLL NM_EACH(i, SIZE) work->gain[i][c] = gain[i];
        work->residual[c] = rest;
    }
}

#if NM_VIBRATING
/* What a unit in each channel does to the position, and lastly along the fitted pattern. */
static void noise_effects(const nm_solver_work *work, const nm_fit *fit, nm_row *effects) {
    NM_EACH(c, NM_CHANNELS) {
        float weight = nm_weights[c] * work->problem.weights[c] / work->problem.scale;
        effects[SIZE][c] = 0.0f;
        NM_EACH(i, SIZE) {
            effects[i][c] = work->gain[i][c] * weight;
            effects[SIZE][c] += work->rows[i][c] * fit->moment[i] * weight;
        }
    }
}

NM_INLINE void project(const float *values, nm_row *effects, float *shifts) {
    NM_UNROLL NM_EACH(i, SIZE + 1) shifts[i] = 0.0f;
    NM_UNROLL NM_EACH(c, NM_CHANNELS) {
        NM_UNROLL NM_EACH(i, SIZE + 1) shifts[i] += values[c] * effects[i][c];
    }
}

/* The trace of the inverse of `covariance` times `other`. */
static float relative_trace(float covariance[][SIZE], float other[][SIZE]) {
    float system[SIZE][2 * SIZE], sum = 0.0f;
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) {
        system[i][j] = covariance[i][j];
        system[i][SIZE + j] = other[i][j];
    }
    nm_eliminate((float *)system, SIZE, 2 * SIZE, 2 * SIZE);
    NM_EACH(i, SIZE) sum += system[i][SIZE + i];
    return sum;
}

/* Widens the covariance by what the noise samples do to the position. */
static void add_correlated_noise(const nm_evidence *evidence, nm_row *effects,
                                 uncertainty *found) {
    float measured[SIZE][SIZE] = {{0.0f}}, along = 0.0f, shifts[SIZE + 1];
    const float share = 1.0f / (float)evidence->noise_sample_count;
    NM_EACH(k, evidence->noise_sample_count) {
        project(evidence->noise_samples + k * NM_CHANNELS, effects, shifts);
        NM_UNROLL NM_EACH(i, SIZE) {
            NM_UNROLL NM_EACH(j, SIZE) measured[i][j] += shifts[i] * shifts[j] * share;
        }
        along += shifts[SIZE] * shifts[SIZE] * share;
    }
    float ratio = relative_trace(found->covariance, measured) / SIZE;
    float widening = nm_clip(ratio - NM_COVARIANCE_CORRELATED, 0.0f, 1.0f);
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) found->covariance[i][j] += measured[i][j] * widening;
    const float draws = evidence->noise_degrees_of_freedom;
    float student = nm_exp(nm_log(NM_THRESHOLD_DETECTION_TAIL) * -2.0f / draws) - 1.0f;
    found->noise = nm_max(along, found->noise);
    student = nm_max(draws * student / NM_THRESHOLD_DETECTION, 1.0f);
    found->test_variance = nm_max(found->test_variance, found->noise * student);
}

/* The covariance of the source's own path within the window. */
static void find_motion(const nm_evidence *evidence, nm_row *effects,
                        uncertainty *found) {
    float total = 0.0f;
    NM_EACH(degree, 2) {
        const float factor = evidence->modulation_noise[degree];
        float shifts[SIZE + 1], path[SIZE][SIZE];
        project(evidence->modulation[degree], effects, shifts);
        NM_EACH(i, SIZE) NM_EACH(j, SIZE) path[i][j] = shifts[i] * shifts[j];
        float growth = shifts[SIZE] * shifts[SIZE] / found->noise;
        float significance = (relative_trace(found->covariance, path) + growth) / factor;
        float share = nm_max(1.0f - NM_COVARIANCE_MOTION_GATE / significance, 0.0f);
        NM_EACH(i, SIZE) NM_EACH(j, SIZE)
            found->motion[i][j] += share * (path[i][j] + share * factor * found->covariance[i][j]);
        total += significance;
    }
    found->unsteady = total > nm_noise_bound(2 * SIZE + 2);
}
#endif

/* The noise variance behind the ellipse. */
static float from_residual(const nm_problem *problem, float misfit, uncertainty *found) {
    const float *limits = nm_limits[nm_spare(problem)];
    float stated = 0.0f;
    NM_EACH(c, NM_MODEL_VARIANCE > 0.0f ? NM_CHANNELS : 0)
        stated = nm_max(stated, NM_MODEL_VARIANCE * problem->data[c] * problem->data[c]);
    found->noise = found->test_variance = nm_noise_variance(problem, misfit, 0);
    found->allowed_misfit = limits[NM_UNMEASURED];
    if (!problem->has_variance) return misfit * limits[NM_STUDENT] + stated;
    float excess = nm_max(misfit - problem->variance * limits[NM_PLAUSIBLE] - NM_MODEL_VARIANCE, 0.0f);
    found->allowed_misfit = problem->variance * limits[NM_BOUND] +
                            (NM_VIBRATING ? NM_THRESHOLD_MISFIT_SHARE : limits[NM_UNMEASURED]);
    if (NM_VIBRATING) found->noise = problem->variance;
    return problem->variance + excess + stated;
}

NM_RARE void estimate_uncertainty(nm_solver_work *work, const nm_evidence *evidence,
                                  const nm_fit *fit, uncertainty *found) {
    nm_fill(found, 0, sizeof *found);
    found->variance = from_residual(&work->problem, fit->misfit, found);
    NM_EACH(i, SIZE) NM_EACH(j, SIZE)
        found->covariance[i][j] = fit->inverse[SIZE + i][j] * found->variance;
#if NM_VIBRATING
    if (evidence->noise_sample_count) {
        noise_effects(work, fit, work->spare);
        add_correlated_noise(evidence, work->spare, found);
        find_motion(evidence, work->spare, found);
        found->variance = nm_trace((float *)found->covariance) / nm_trace(fit->inverse[SIZE]);
    }
#else
    (void)evidence;
#endif
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) {
        if (NM_HAS_STRENGTH) found->covariance[i][j] *= NM_COVARIANCE_PADDED_SHRINK;
        found->covariance[i][j] +=
            fit->constraint_step[i] * fit->constraint_step[j] + found->motion[i][j];
    }
}

/* NM_REASON_NO_SOURCE takes noise and no more. */
static uint8_t undetected_reason(const nm_evidence *evidence, const nm_problem *problem) {
    const float most = NM_THRESHOLD_DETECTION + nm_noise_bound(NM_ENABLED_CHANNELS);
    if (!problem->has_variance || !(problem->variance * most > 1.0f) || evidence->excess_noise)
        return NM_REASON_MISFIT;
#if NM_VIBRATING
    if (evidence->noise_sample_count && evidence->other_tone) return NM_REASON_FREQUENCY;
#endif
    return NM_THRESHOLD_UNDETECTED;
}

static int is_explained_by_motion(uint8_t reason) {
    return reason == NM_REASON_OUTSIDE_REGION || reason == NM_REASON_MISFIT ||
           reason == NM_REASON_STRENGTH || reason == NM_REASON_AMBIGUOUS ||
           reason == NM_REASON_IMPRECISE;
}

#if NM_HAS_HULL
/* The box's rows are its lowest corner, its cells per metre, and their count. */
static int inside_hull(const float *position) {
    uint32_t cell = 0;
    NM_EACH(i, NM_DIMENSIONS) {
        const float place = (position[i] - nm_hull_box[0][i]) * nm_hull_box[1][i];
        if (!(place >= 0.0f && place < nm_hull_box[2][i])) return 0;
        cell = cell * (uint32_t)nm_hull_box[2][i] + (uint32_t)place;
    }
    return nm_hull_cells[cell / 8] >> cell % 8 & 1;
}
#endif

static int beats(int alternative, float residual, const nm_fit *fit, const uncertainty *found) {
    return (residual - fit->misfit) / found->test_variance > nm_least_ratios[alternative];
}

static int is_precise(float variance, const nm_fit *fit) {
    const float relative = nm_abs(variance * fit->inverse_range_squared);
    return relative < NM_THRESHOLD_PRECISION * NM_THRESHOLD_PRECISION;
}

/* Each check is written so that NaN fails it. */
static uint8_t first_failed_check(nm_solver_work *work, const nm_evidence *evidence,
                                  const nm_fit *fit, const uncertainty *found) {
    if (!beats(NM_HYPOTHESIS_NOISE_ALONE, 1.0f, fit, found))
        return undetected_reason(evidence, &work->problem);
    NM_EACH(i, SIZE) {
        if (!(fit->position[i] > nm_region[0][i] && fit->position[i] < nm_region[1][i]))
            return NM_REASON_OUTSIDE_REGION;
    }
#if NM_HAS_HULL
    if (inside_hull(fit->position)) return NM_REASON_OUTSIDE_REGION;
#endif
    if (!(fit->misfit < found->allowed_misfit)) return NM_REASON_MISFIT;
    if (!(fit->strength_cost <= NM_THRESHOLD_STRENGTH_GATE * found->variance ||
          nm_abs(fit->strength_error) < NM_THRESHOLD_STRENGTH_TOLERANCE))
        return NM_REASON_STRENGTH;
    if (!beats(NM_HYPOTHESIS_SENSOR_ALONE, nm_sensor_alone(work), fit, found))
        return NM_REASON_ONE_SENSOR;
    if (!beats(NM_HYPOTHESIS_DIPOLE_ELSEWHERE, fit->elsewhere, fit, found))
        return NM_REASON_AMBIGUOUS;
    const int precise = is_precise(nm_trace((const float *)found->covariance), fit);
    return precise ? NM_REASON_OK : NM_REASON_IMPRECISE;
}

int nm_assess(nm_solver_work *work, const nm_evidence *evidence, const nm_fit *fit,
              const float *position, nm_fix *fix) {
    uncertainty found;
    float lasting[SIZE][SIZE] = {{0.0f}};
    prepare(work, fit);
    estimate_uncertainty(work, evidence, fit, &found);
    if (!position) position = fit->position;
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) {
        found.covariance[i][j] +=
            (position[i] - fit->position[i]) * (position[j] - fit->position[j]);
    }
    const float variance = nm_trace((float *)found.covariance);
    if (!work->problem.has_variance && !nm_spare(&work->problem))
        fix->reason = NM_REASON_TOO_FEW_CHANNELS; /* nothing measures the noise */
    if (!fix->reason) fix->reason = first_failed_check(work, evidence, fit, &found);
    const int suspect = nm_is_suspect(work, evidence, fit);
    if (NM_VIBRATING && suspect && !fix->reason &&
        nm_separation(work, fit, found.noise, lasting) &&
        !is_precise(variance + nm_trace((float *)lasting), fit))
        fix->reason = NM_REASON_MISFIT;
    if (found.unsteady && is_explained_by_motion(fix->reason)) fix->reason = NM_REASON_UNSTEADY;

    fix->strength = nm_sqrt(nm_dot(fit->moment, fit->moment, SIZE)) * work->problem.scale;
    fix->snr_db = nm_decibels(nm_abs(1.0f - fit->misfit) / found.noise);
    fix->azimuth = nm_azimuth(fit->moment[1], fit->moment[0], evidence->is_signed);
    nm_add_known_errors(work, fit, fix, lasting);
    const float step_squared = nm_dot(fit->step, fit->step, SIZE);
    const float curvature = NM_ERRORS_SECOND_ORDER * variance * variance + step_squared * step_squared;
    NM_EACH(i, SIZE) {
        lasting[i][i] += curvature * fit->inverse_range_squared;
        NM_EACH(j, SIZE) found.covariance[i][j] += lasting[i][j];
    }
    nm_set_estimate(fix, position, found.covariance);
    return suspect;
}
