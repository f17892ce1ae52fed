/* How far a fit can be trusted, its covariance and whether it is valid: methods/verdict.py. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS

enum { BOUND, PLAUSIBLE, TOLERANCE, UNMEASURED, STUDENT };

/* The loudest channel's power over that of all but the loudest few. */
static float excess_weight(const nm_problem *problem) {
    float powers[NM_CHANNELS], rest = 0.0f;
    NM_EACH(c, NM_CHANNELS) powers[c] = problem->data[c] * problem->data[c];
    nm_sort(powers, NM_CHANNELS);
    NM_EACH(c, NM_CHANNELS - NM_UNKNOWNS) rest += powers[c];
    return nm_min(powers[NM_CHANNELS - 1] / rest, NM_VERDICT_MOST_EXCESS_WEIGHT);
}

#if NM_VIBRATING
static float trace(const float *matrix) {
    float sum = 0.0f;
    NM_EACH(i, SIZE) sum += matrix[i * (SIZE + 1)];
    return sum;
}

/* Widens the covariance by what the probes do to the position. Returns the noise along the fitted
 * pattern. */
static float heed_probes(const nm_evidence *evidence, const nm_problem *problem, const nm_fit *fit,
                         float covariance[][SIZE]) {
    enum { WIDE = NM_UNKNOWNS + SIZE };
    nm_geometry geometry;
    nm_row rows[NM_UNKNOWNS];
    float system[NM_UNKNOWNS * WIDE], effects[SIZE + 1][NM_CHANNELS];
    nm_basis(&nm_channels, fit->origin, problem->weights, &geometry, rows);
    nm_gradient(&nm_channels, &geometry, fit->moment, rows + SIZE);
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
    float share = 1.0f / (float)evidence->probe_count;
    NM_EACH(k, evidence->probe_count) {
        const float *probe = evidence->probes + k * NM_CHANNELS;
        float pulls[SIZE + 1] = {0.0f};
        NM_UNROLL NM_EACH(c, NM_CHANNELS) {
            NM_UNROLL NM_EACH(i, SIZE + 1) pulls[i] += probe[c] * effects[i][c];
        }
        NM_UNROLL NM_EACH(i, SIZE) {
            NM_UNROLL NM_EACH(j, SIZE) measured[i][j] += pulls[i] * pulls[j] * share;
        }
        along += pulls[SIZE] * pulls[SIZE] * share;
    }
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) {
        system[i * WIDE + j] = covariance[i][j];
        system[i * WIDE + SIZE + j] = measured[i][j];
    }
    nm_eliminate(system, SIZE, 2 * SIZE, WIDE);
    NM_EACH(i, SIZE) ratio += system[i * WIDE + SIZE + i] / SIZE;
    float widening = nm_clip(ratio - NM_VERDICT_CORRELATED, 0.0f, 1.0f);
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) covariance[i][j] += measured[i][j] * widening;
    return nm_max(along, problem->variance);
}
#endif

void nm_verdict(const nm_evidence *evidence, const nm_problem *problem, const nm_fit *fit,
                int ambiguous, const float *position, nm_fix *fix) {
    const float *limits = nm_limits[problem->freedom > 0 ? problem->freedom : 0];
    float misfit = fit->misfit, noise = nm_noise_variance(problem, misfit);
    float variance = misfit * limits[STUDENT], allowed = limits[UNMEASURED];
    float covariance[SIZE][SIZE], detection = NM_VERDICT_DETECTION;
    if (problem->has_variance) {
        float excess = misfit - problem->variance * limits[PLAUSIBLE];
        variance = problem->variance + (excess <= 0.0f ? 0.0f : excess * excess_weight(problem));
        allowed = problem->variance * limits[BOUND] + limits[TOLERANCE];
        if (NM_VIBRATING) noise = problem->variance;
    }
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) covariance[i][j] = fit->spread[i][j] * variance;
#if NM_VIBRATING
    if (evidence->probe_count) {
        float draws = evidence->probe_freedom;
        noise = heed_probes(evidence, problem, fit, covariance);
        variance = trace((const float *)covariance) / trace((const float *)fit->spread);
        float student = nm_exp(nm_log(NM_VERDICT_DETECTION_TAIL) * -2.0f / draws) - 1.0f;
        detection = nm_max(draws * student, detection);
    }
#endif
    if (!position) position = fit->position;
    float shift = nm_dot(fit->step, fit->step, SIZE), spread = 0.0f;
    float least = nm_min(NM_SWING_VARIANCE * fit->closeness, NM_MOST_SWING_VARIANCE);
    int inside = 1;
    NM_EACH(i, SIZE) {
        NM_EACH(j, SIZE) {
            if (NM_HAS_STRENGTH) covariance[i][j] *= NM_VERDICT_PADDED_SHRINK;
            covariance[i][j] += fit->pull[i] * fit->pull[j] +
                                (position[i] - fit->position[i]) * (position[j] - fit->position[j]);
        }
        covariance[i][i] += least + shift * shift * fit->closeness;
        spread += covariance[i][i];
        inside &= fit->position[i] > nm_region[0][i] && fit->position[i] < nm_region[1][i];
    }
    float snr = nm_abs(1.0f - misfit) / noise;

    /* Each test is written so that NaN fails it. */
    uint8_t reason = NM_REASON_OK;
    if (!(snr > detection))
        reason = NM_VIBRATING ? NM_REASON_NO_TONE : NM_REASON_NO_SOURCE;
    else if (!inside)
        reason = NM_REASON_OUTSIDE_REGION;
    else if (!(misfit < allowed))
        reason = NM_REASON_MISFIT;
    else if (!(fit->strength_cost <= NM_FIT_STRENGTH_GATE * variance ||
               nm_abs(fit->strength_error) < NM_VERDICT_STRENGTH_TOLERANCE))
        reason = NM_REASON_STRENGTH;
    else if (ambiguous)
        reason = NM_REASON_AMBIGUOUS;
    else if (!(nm_abs(spread * fit->closeness) < NM_VERDICT_PRECISION * NM_VERDICT_PRECISION))
        reason = NM_REASON_IMPRECISE;
    if (!fix->reason) fix->reason = reason;

    nm_set_estimate(fix, position, covariance);
    fix->strength = nm_sqrt(nm_dot(fit->moment, fit->moment, SIZE)) * problem->scale;
    fix->snr_db = nm_decibels(snr);
    fix->azimuth = nm_azimuth(fit->moment[1], fit->moment[0], evidence->is_signed);
}
