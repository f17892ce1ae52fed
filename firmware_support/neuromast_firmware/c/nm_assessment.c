/* From a fit to a fix: methods/covariance.py, checks.py and assessment.py. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS

enum { BOUND, PLAUSIBLE, UNMEASURED, STUDENT };

typedef struct {
    float covariance[SIZE][SIZE], variance, snr, detection, allowed_misfit;
} uncertainty;

/* The loudest channel's power over that of all but the loudest few. */
static float excess_weight(const nm_problem *problem) {
    float powers[NM_CHANNELS], rest = 0.0f;
    NM_EACH(c, NM_CHANNELS) powers[c] = problem->data[c] * problem->data[c];
    nm_sort(powers, NM_CHANNELS);
    NM_EACH(c, NM_CHANNELS - NM_UNKNOWNS) rest += powers[c];
    return nm_min(powers[NM_CHANNELS - 1] / rest, NM_COVARIANCE_MOST_EXCESS_WEIGHT);
}

static float trace(const float *matrix) {
    float sum = 0.0f;
    NM_EACH(i, SIZE) sum += matrix[i * (SIZE + 1)];
    return sum;
}

#if NM_VIBRATING
/* Widens the covariance by what the noise samples do to the position. Returns the noise along the
 * fitted pattern. */
static float add_correlated_noise(const nm_evidence *evidence, const nm_problem *problem,
                                  const nm_fit *fit, float covariance[][SIZE]) {
    enum { WIDE = NM_UNKNOWNS + SIZE };
    nm_geometry geometry;
    nm_row rows[NM_UNKNOWNS];
    float system[NM_UNKNOWNS * WIDE], effects[SIZE + 1][NM_CHANNELS];
    nm_basis(fit->origin, problem->weights, &geometry, rows);
    nm_gradient(&geometry, fit->moment, rows + SIZE);
    nm_gram(rows, NM_UNKNOWNS, system, WIDE);
    NM_EACH(i, NM_UNKNOWNS) NM_EACH(j, SIZE)
        system[i * WIDE + NM_UNKNOWNS + j] = (float)(i == SIZE + j);
    nm_eliminate(system, NM_UNKNOWNS, WIDE, WIDE);
    /* What a unit of noise in each channel does to the position, and then to the pattern. */
    NM_EACH(c, NM_CHANNELS) {
        float weight = nm_weights[c] * problem->weights[c] / problem->scale, pattern = 0.0f;
        NM_EACH(i, SIZE) {
            float shift = 0.0f;
            NM_EACH(j, NM_UNKNOWNS) shift += system[j * WIDE + NM_UNKNOWNS + i] * rows[j][c];
            effects[i][c] = shift * weight;
            pattern += rows[i][c] * fit->moment[i];
        }
        effects[SIZE][c] = pattern * weight;
    }
    float measured[SIZE][SIZE] = {{0.0f}}, along = 0.0f, ratio = 0.0f;
    float share = 1.0f / (float)evidence->noise_sample_count;
    NM_EACH(k, evidence->noise_sample_count) {
        const float *draw = evidence->noise_samples + k * NM_CHANNELS;
        float shifts[SIZE + 1] = {0.0f};
        NM_UNROLL NM_EACH(c, NM_CHANNELS) {
            NM_UNROLL NM_EACH(i, SIZE + 1) shifts[i] += draw[c] * effects[i][c];
        }
        NM_UNROLL NM_EACH(i, SIZE) {
            NM_UNROLL NM_EACH(j, SIZE) measured[i][j] += shifts[i] * shifts[j] * share;
        }
        along += shifts[SIZE] * shifts[SIZE] * share;
    }
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) {
        system[i * WIDE + j] = covariance[i][j];
        system[i * WIDE + SIZE + j] = measured[i][j];
    }
    nm_eliminate(system, SIZE, 2 * SIZE, WIDE);
    NM_EACH(i, SIZE) ratio += system[i * WIDE + SIZE + i] / SIZE;
    float widening = nm_clip(ratio - NM_COVARIANCE_CORRELATED, 0.0f, 1.0f);
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) covariance[i][j] += measured[i][j] * widening;
    return nm_max(along, problem->variance);
}
#endif

static void estimate_uncertainty(const nm_evidence *evidence, const nm_problem *problem,
                                 const nm_fit *fit, uncertainty *found) {
    const int spare = problem->degrees_of_freedom;
    const float *limits = nm_limits[spare > 0 ? spare : 0];
    float misfit = fit->misfit, noise = nm_noise_variance(problem, misfit);
    float variance = misfit * limits[STUDENT];
    found->allowed_misfit = limits[UNMEASURED];
    found->detection = NM_THRESHOLD_DETECTION;
    if (problem->has_variance) {
        float excess = misfit - problem->variance * limits[PLAUSIBLE];
        variance = problem->variance + (excess <= 0.0f ? 0.0f : excess * excess_weight(problem));
        found->allowed_misfit = problem->variance * limits[BOUND] +
                                (NM_VIBRATING ? NM_THRESHOLD_MISFIT_SHARE : limits[UNMEASURED]);
        if (NM_VIBRATING) noise = problem->variance;
    }
    NM_EACH(i, SIZE) NM_EACH(j, SIZE)
        found->covariance[i][j] = fit->unit_covariance[i][j] * variance;
#if NM_VIBRATING
    if (evidence->noise_sample_count) {
        float draws = evidence->noise_degrees_of_freedom;
        noise = add_correlated_noise(evidence, problem, fit, found->covariance);
        variance = trace((float *)found->covariance) / trace((const float *)fit->unit_covariance);
        float student = nm_exp(nm_log(NM_THRESHOLD_DETECTION_TAIL) * -2.0f / draws) - 1.0f;
        found->detection = nm_max(draws * student, found->detection);
    }
#else
    (void)evidence;
#endif
    float step_squared = nm_dot(fit->step, fit->step, SIZE);
    float swing = nm_min(NM_SWING_VARIANCE * fit->inverse_range_squared, NM_MOST_SWING_VARIANCE);
    NM_EACH(i, SIZE) {
        NM_EACH(j, SIZE) {
            if (NM_HAS_STRENGTH) found->covariance[i][j] *= NM_COVARIANCE_PADDED_SHRINK;
            found->covariance[i][j] += fit->constraint_step[i] * fit->constraint_step[j];
        }
        found->covariance[i][i] += swing + step_squared * step_squared * fit->inverse_range_squared;
    }
    found->variance = variance;
    found->snr = nm_abs(1.0f - misfit) / noise;
}

/* Each check is written so that NaN fails it. */
static uint8_t first_failed_check(const nm_fit *fit, const uncertainty *found, int ambiguous) {
    if (!(found->snr > found->detection)) return NM_THRESHOLD_UNDETECTED;
    NM_EACH(i, SIZE) {
        if (!(fit->position[i] > nm_region[0][i] && fit->position[i] < nm_region[1][i]))
            return NM_REASON_OUTSIDE_REGION;
    }
    if (!(fit->misfit < found->allowed_misfit)) return NM_REASON_MISFIT;
    if (!(fit->strength_cost <= NM_THRESHOLD_STRENGTH_GATE * found->variance ||
          nm_abs(fit->strength_error) < NM_THRESHOLD_STRENGTH_TOLERANCE))
        return NM_REASON_STRENGTH;
    if (ambiguous) return NM_REASON_AMBIGUOUS;
    float relative = nm_abs(trace((const float *)found->covariance) * fit->inverse_range_squared);
    if (!(relative < NM_THRESHOLD_PRECISION * NM_THRESHOLD_PRECISION)) return NM_REASON_IMPRECISE;
    return NM_REASON_OK;
}

void nm_assess(const nm_evidence *evidence, const nm_problem *problem, const nm_fit *fit,
               int ambiguous, const float *position, nm_fix *fix) {
    uncertainty found;
    estimate_uncertainty(evidence, problem, fit, &found);
    if (!position) position = fit->position;
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) {
        found.covariance[i][j] +=
            (position[i] - fit->position[i]) * (position[j] - fit->position[j]);
    }
    if (!fix->reason) fix->reason = first_failed_check(fit, &found, ambiguous);
    nm_set_estimate(fix, position, found.covariance);
    fix->strength = nm_sqrt(nm_dot(fit->moment, fit->moment, SIZE)) * problem->scale;
    fix->snr_db = nm_decibels(found.snr);
    fix->azimuth = nm_azimuth(fit->moment[1], fit->moment[0], evidence->is_signed);
}
