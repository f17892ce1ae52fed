/* From a fit to a fix: methods/covariance.py, checks.py and assessment.py. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS

enum { BOUND, PLAUSIBLE, UNMEASURED, STUDENT };

typedef struct {
    float covariance[SIZE][SIZE], motion[SIZE][SIZE];
    float variance, noise, detection, allowed_misfit, corroborating_power;
    int unsteady;
} uncertainty;

static float trace(const float *matrix) {
    float sum = 0.0f;
    NM_EACH(i, SIZE) sum += matrix[i * (SIZE + 1)];
    return sum;
}

#if NM_VIBRATING
/* What a unit in each channel does to the position, and lastly along the fitted pattern. */
static void noise_effects(const nm_problem *problem, const nm_fit *fit,
                          float effects[][NM_CHANNELS]) {
    enum { WIDE = NM_UNKNOWNS + SIZE };
    nm_geometry geometry;
    nm_row rows[NM_UNKNOWNS];
    float system[NM_UNKNOWNS * WIDE];
    nm_basis(fit->origin, problem->weights, &geometry, rows);
    nm_gradient(&geometry, fit->moment, rows + SIZE);
    NM_EACH(half, NM_BACKGROUNDS ? 2 : 0) nm_project(problem, rows + half * SIZE);
    nm_gram(rows, NM_UNKNOWNS, system, WIDE);
    NM_EACH(i, NM_UNKNOWNS) NM_EACH(j, SIZE)
        system[i * WIDE + NM_UNKNOWNS + j] = (float)(i == SIZE + j);
    nm_eliminate(system, NM_UNKNOWNS, WIDE, WIDE);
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
}

NM_INLINE void project(const float *values, float effects[][NM_CHANNELS], float *shifts) {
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
static void add_correlated_noise(const nm_evidence *evidence, float effects[][NM_CHANNELS],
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
    found->detection = nm_max(draws * student, found->detection);
    found->noise = nm_max(along, found->noise);
}

/* The covariance of the source's own path within the window. */
static void find_motion(const nm_evidence *evidence, float effects[][NM_CHANNELS],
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

/* The data's power without its loudest sensor. Taking out a background spreads one channel's fault
 * over the others, so that is undone too. */
static float without_loudest_sensor(const nm_problem *problem) {
    float powers[NM_SENSORS] = {0.0f};
    int loudest = 0, count = NM_BACKGROUNDS;
    NM_EACH(c, NM_CHANNELS) {
        float room = 1.0f, power = problem->data[c] * problem->data[c];
        NM_EACH(k, NM_BACKGROUNDS) room -= problem->background[k][c] * problem->background[k][c];
        powers[nm_sensor[c]] += power / nm_max(room, NM_COVARIANCE_LEAST_ROOM);
    }
    NM_EACH(sensor, NM_SENSORS) loudest = powers[sensor] > powers[loudest] ? sensor : loudest;
    if (!NM_BACKGROUNDS) return 1.0f - powers[loudest];

    nm_row rest, basis[NM_BACKGROUND_ROWS + NM_SENSOR_CHANNELS] = {{0.0f}};
    nm_copy(rest, problem->data, sizeof rest);
    nm_copy(basis, problem->background, sizeof problem->background);
    NM_EACH(c, NM_CHANNELS) {
        if (nm_sensor[c] != loudest) continue;
        basis[count][c] = 1.0f;
        nm_orthonormalise(basis, count, basis[count]);
        nm_remove_background(basis + count++, 1, rest);
    }
    return nm_dot(rest, rest, NM_PADDED);
}

/* The noise variance behind the ellipse. */
static float from_residual(const nm_problem *problem, float misfit, uncertainty *found) {
    const int spare = problem->degrees_of_freedom;
    const float *limits = nm_limits[spare > 0 ? spare : 0];
    float powers[NM_CHANNELS], quieter = 0.0f;
    NM_EACH(c, NM_CHANNELS) powers[c] = problem->data[c] * problem->data[c];
    nm_sort(powers, NM_CHANNELS);
    NM_EACH(c, NM_CHANNELS - NM_UNKNOWNS) quieter += powers[c];
    found->corroborating_power = without_loudest_sensor(problem);
    const float loudest = powers[NM_CHANNELS - 1], stated = NM_MODEL_VARIANCE * loudest;
    found->noise = nm_noise_variance(problem, misfit);
    found->allowed_misfit = limits[UNMEASURED];
    if (!problem->has_variance) return misfit * limits[STUDENT] + stated;
    float excess = nm_max(misfit - problem->variance * limits[PLAUSIBLE] - NM_MODEL_VARIANCE, 0.0f);
    float weight = nm_min(loudest / quieter, NM_COVARIANCE_MOST_EXCESS_WEIGHT);
    found->allowed_misfit = problem->variance * limits[BOUND] +
                            (NM_VIBRATING ? NM_THRESHOLD_MISFIT_SHARE : limits[UNMEASURED]);
    if (NM_VIBRATING) found->noise = problem->variance;
    return problem->variance + excess * weight + stated;
}

static void estimate_uncertainty(const nm_evidence *evidence, const nm_problem *problem,
                                 const nm_fit *fit, uncertainty *found) {
    nm_fill(found, 0, sizeof *found);
    found->detection = NM_THRESHOLD_DETECTION;
    found->variance = from_residual(problem, fit->misfit, found);
    NM_EACH(i, SIZE) NM_EACH(j, SIZE)
        found->covariance[i][j] = fit->unit_covariance[i][j] * found->variance;
#if NM_VIBRATING
    if (evidence->noise_sample_count) {
        float effects[SIZE + 1][NM_CHANNELS];
        noise_effects(problem, fit, effects);
        add_correlated_noise(evidence, effects, found);
        find_motion(evidence, effects, found);
        found->variance =
            trace((float *)found->covariance) / trace((const float *)fit->unit_covariance);
    }
#else
    (void)evidence;
#endif
    float step_squared = nm_dot(fit->step, fit->step, SIZE);
    float swing = nm_min(NM_SWING_VARIANCE * fit->inverse_range_squared, NM_MOST_SWING_VARIANCE);
    NM_EACH(i, SIZE) {
        NM_EACH(j, SIZE) {
            if (NM_HAS_STRENGTH) found->covariance[i][j] *= NM_COVARIANCE_PADDED_SHRINK;
            found->covariance[i][j] +=
                fit->constraint_step[i] * fit->constraint_step[j] + found->motion[i][j];
        }
        found->covariance[i][i] += swing + step_squared * step_squared * fit->inverse_range_squared;
    }
}

static void widen_for_nonlinearity(float covariance[][SIZE], float inverse_range_squared) {
    const float variance = trace((float *)covariance);
    const float relative = nm_min(variance * inverse_range_squared, NM_COVARIANCE_MOST_NONLINEAR);
    NM_EACH(i, SIZE) {
        NM_EACH(j, SIZE) covariance[i][j] *= 1.0f + NM_COVARIANCE_NONLINEAR_GROWTH * relative;
        covariance[i][i] += NM_COVARIANCE_NONLINEAR_BEND * relative * variance;
    }
}

/* Of a moving body's centre about its dipole: methods/body.py. */
static float body_variance(const nm_problem *problem, const nm_fit *fit) {
    const float spare = nm_max((float)problem->degrees_of_freedom, 1.0f);
    const float least = NM_BODY_WAKE_MISFIT * NM_BODY_WAKE_MISFIT *
                        nm_exp(nm_log(NM_BODY_CHANCE) * 2.0f / spare);
    const float share = nm_min(nm_noise_variance(problem, fit->misfit) * spare / least, 1.0f);
    const float distance = 1.0f / nm_sqrt(fit->inverse_range_squared);
    const float size = NM_RADIUS > 0.0f ? NM_RADIUS : NM_BODY_UNSTATED_RADIUS * distance;
    const float length = distance / size, wake = NM_BODY_WAKE_SECTION * length;
    const float moments =
        NM_BODY_BUBBLE_VOLUME * NM_BODY_BUBBLE_MEAN_SQUARE + wake * length * length / 3;
    return share * size * size * moments / (NM_BODY_BODY_VOLUME + NM_BODY_BUBBLE_VOLUME + wake);
}

/* NM_REASON_NO_SOURCE tells a vehicle that the water is clear, so it takes noise and no more. */
static int is_quiet(const nm_evidence *evidence, const nm_problem *problem) {
    const float bar = NM_THRESHOLD_DETECTION + nm_noise_bound(NM_ENABLED_CHANNELS);
    return problem->has_variance && problem->variance * bar > 1.0f && !evidence->restless;
}

static int is_explained_by_motion(uint8_t reason) {
    return reason == NM_REASON_OUTSIDE_REGION || reason == NM_REASON_MISFIT ||
           reason == NM_REASON_STRENGTH || reason == NM_REASON_AMBIGUOUS ||
           reason == NM_REASON_IMPRECISE;
}

/* Each check is written so that NaN fails it. */
#if NM_HAS_HULL
/* Hull.contains in physics/hull.py. */
static int inside_hull(const float *position) {
    float offset[3];
    NM_EACH(i, 3) offset[i] = -nm_hull_position[i];
    NM_EACH(i, SIZE) offset[i] += position[i];
    const float x = nm_dot(offset, nm_hull_axis, 3);
    NM_EACH(k, NM_HULL_POINTS - 1) {
        const float *from = nm_hull_profile[k], *to = nm_hull_profile[k + 1];
        if (x < from[0] || x >= to[0]) continue;
        const float radius = from[1] + (to[1] - from[1]) * (x - from[0]) / (to[0] - from[0]);
        return nm_dot(offset, offset, 3) - x * x < radius * radius;
    }
    return 0;
}
#endif

static uint8_t first_failed_check(const nm_fit *fit, const uncertainty *found, int ambiguous) {
    if (!(1.0f - fit->misfit > found->detection * found->noise)) return NM_THRESHOLD_UNDETECTED;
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
    if (!(found->corroborating_power - fit->misfit > NM_THRESHOLD_CORROBORATION * found->noise))
        return NM_REASON_ONE_SENSOR;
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
    if (fix->reason == NM_THRESHOLD_UNDETECTED && !is_quiet(evidence, problem))
        fix->reason = NM_REASON_MISFIT;
    if (found.unsteady && is_explained_by_motion(fix->reason)) fix->reason = NM_REASON_UNSTEADY;
    widen_for_nonlinearity(found.covariance, fit->inverse_range_squared);
    NM_EACH(i, NM_VIBRATING ? 0 : SIZE) found.covariance[i][i] += body_variance(problem, fit);
    nm_set_estimate(fix, position, found.covariance);
    fix->strength = nm_sqrt(nm_dot(fit->moment, fit->moment, SIZE)) * problem->scale;
    fix->snr_db = nm_decibels(nm_abs(1.0f - fit->misfit) / found.noise);
    fix->azimuth = nm_azimuth(fit->moment[1], fit->moment[0], evidence->is_signed);
}
