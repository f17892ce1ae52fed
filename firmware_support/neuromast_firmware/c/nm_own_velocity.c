/* The vehicle's own velocity, from the means behind a fix: own_velocity/.
 *
 * Normal equations would not survive float32, so the fit orthonormalises its columns. Each column
 * holds the channels, and then a place for every unknown's prior. Those places of the orthonormal
 * columns are the inverse of the triangular factor, so no more needs to be kept.
 */
#include "nm_internal.h"

#define MOTIONS 6
#define LENGTH (NM_CHANNELS + NM_OWN_COLUMNS)
#define PRIOR(i) (NM_CHANNELS + NM_OWN_NUISANCES + (i))

typedef struct {
    float velocity[3], covariance[3][3];
} estimate;

NM_RARE float dot(const float *a, const float *b) { return nm_dot(a, b, LENGTH); }

/* Takes a unit column out of `row`, and returns how much of it there was. */
NM_RARE float take_out(const float *restrict column, float *restrict row) {
    const float share = nm_dot(column, row, LENGTH);
    NM_UNROLL NM_EACH(i, LENGTH) row[i] -= share * column[i];
    return share;
}

static void project(const nm_own_work *work, int columns, float *row) {
    NM_EACH(k, columns) take_out(work->basis[k], row);
}

/* For a column whose channels are filled in. */
static void add_column(nm_own_work *work, int k) {
    float *column = work->basis[k];
    NM_EACH(i, NM_OWN_COLUMNS) column[NM_CHANNELS + i] = i == k;
    project(work, k, column);
    const float scale = 1.0f / nm_sqrt(dot(column, column));
    NM_EACH(i, LENGTH) column[i] *= scale;
}

/* Leaves the residual in `row`, and the Jacobian in the last columns if it is wanted. */
static void evaluate(nm_own_work *work, const nm_own_model *model, const float *x, int jacobian) {
    nm_fill(work->row, 0, sizeof work->row);
    NM_EACH(c, NM_CHANNELS) {
        float slopes[MOTIONS], reading;
        if (model->is_quadratic) {
            NM_EACH(i, MOTIONS) {
                const float *form = model->table + (c * MOTIONS + i) * MOTIONS;
                slopes[i] = form[0] + nm_dot(form + 1, x + 1, MOTIONS - 1);
            }
            slopes[0] += nm_dot(slopes + 1, x + 1, MOTIONS - 1);
            for (int i = 1; i < MOTIONS; i++) slopes[i] *= 2.0f * x[0];
            reading = x[0] * slopes[0];
        } else {
            NM_EACH(i, MOTIONS) slopes[i] = model->table[c * MOTIONS + i];
            reading = nm_dot(slopes, x, MOTIONS);
        }
        work->row[c] = work->data[c] - work->weights[c] * reading;
        NM_EACH(i, jacobian ? MOTIONS : 0)
            work->basis[NM_OWN_NUISANCES + i][c] = work->weights[c] * slopes[i];
    }
    NM_EACH(i, jacobian ? MOTIONS : 0) add_column(work, NM_OWN_NUISANCES + i);
}

static void step(nm_own_work *work, float *x, float longest) {
    float change[MOTIONS] = {0.0f};
    NM_EACH(i, MOTIONS) work->row[PRIOR(i)] = -x[i];
    project(work, NM_OWN_NUISANCES, work->row);
    for (int k = NM_OWN_NUISANCES; k < NM_OWN_COLUMNS; k++) {
        const float *column = work->basis[k], share = take_out(column, work->row);
        NM_EACH(i, MOTIONS) change[i] += share * column[PRIOR(i)];
    }
    NM_EACH(i, MOTIONS) x[i] += i ? nm_clip(change[i], -longest, longest) : change[i];
}

static void start(nm_own_work *work, const nm_own_model *model, int working, float *x) {
    float *rest = work->basis[NM_OWN_NUISANCES], least = NM_INFINITY;
    nm_fill(rest, 0, sizeof work->row);
    nm_copy(rest, work->data, sizeof work->data);
    project(work, NM_OWN_NUISANCES, rest);
    const float whole = dot(rest, rest);
    NM_EACH(s, NM_OWN_STARTS) {
        const float *tangents = nm_own_starts[s];
        const float way[3] = {1.0f, tangents[0] / model->priors[1], tangents[1] / model->priors[2]};
        nm_fill(work->row, 0, sizeof work->row);
        NM_EACH(c, NM_CHANNELS) NM_EACH(i, 3) {
            const float *form = model->table + (c * MOTIONS + i) * MOTIONS;
            work->row[c] += work->weights[c] * way[i] * nm_dot(form, way, 3);
        }
        project(work, NM_OWN_NUISANCES, work->row);
        const float power = dot(work->row, work->row) + 1.0f, square = dot(work->row, rest) / power;
        const float misfit = whole - nm_max(square, 0.0f) * square * power + (float)working;
        const float cost = misfit * (1.0f + nm_dot(tangents, tangents, 2));
        if (!(cost < least)) continue;
        least = cost;
        NM_EACH(i, 3) x[i] = i ? way[i] : square;
    }
}

static float spare_of(const nm_own_work *work, int c) {
    float spare = work->weights[c] > 0.0f;
    NM_EACH(k, NM_OWN_COLUMNS) spare -= work->basis[k][c] * work->basis[k][c];
    return spare;
}

/* Replaces `data` by each channel's further variance. Returns the one outlier, or -1. */
static int judge_errors(nm_own_work *work, const float *noise) {
    float misfit = 0.0f, expected = 0.0f, freedom = 0.0f, *further = work->data;
    int outlier = -1, outliers = 0;
    project(work, NM_OWN_NUISANCES, work->row);
    NM_EACH(c, NM_CHANNELS) {
        const float spare = work->spare[c] = spare_of(work, c);
        const float measured = noise ? noise[c] * work->weights[c] : 0.0f;
        further[c] *= further[c] * NM_OWN_GAIN_ERROR * NM_OWN_GAIN_ERROR;
        if (measured > 1.0f) further[c] += measured * measured - 1.0f;
        misfit += work->row[c] * work->row[c];
        expected += spare * (1.0f + further[c]);
        freedom += spare;
    }
    const float excess = nm_max(NM_OWN_RESIDUAL_WEIGHT * misfit - expected, 0.0f);
    NM_EACH(c, NM_CHANNELS) {
        const float chance = NM_OWN_OUTLIER_SIGMAS * NM_OWN_OUTLIER_SIGMAS * (1.0f + further[c]);
        const float most = work->spare[c] * nm_max(chance, NM_OWN_OUTLIER_SHARE * misfit);
        if (work->spare[c] > NM_OWN_LEAST_SPARE && work->row[c] * work->row[c] > most) {
            outlier = c;
            outliers++;
        }
        further[c] += excess / nm_max(freedom, 1.0f);
    }
    return outliers == 1 && freedom > NM_OWN_OUTLIER_FREEDOM ? outlier : -1;
}

/* Of the first three unknowns, in their own units. */
static void find_covariance(const nm_own_work *work, const float *priors, float covariance[][3]) {
    nm_fill(covariance, 0, 3 * sizeof *covariance);
    NM_EACH(c, NM_CHANNELS) {
        float gain[3] = {0.0f};
        for (int k = NM_OWN_NUISANCES; k < NM_OWN_COLUMNS; k++)
            NM_EACH(i, 3) gain[i] += work->basis[k][PRIOR(i)] * work->basis[k][c];
        NM_EACH(i, 3) NM_EACH(j, 3) covariance[i][j] += work->data[c] * gain[i] * gain[j];
    }
    NM_EACH(i, 3) NM_EACH(j, 3) {
        for (int k = NM_OWN_NUISANCES; k < NM_OWN_COLUMNS; k++)
            covariance[i][j] += work->basis[k][PRIOR(i)] * work->basis[k][PRIOR(j)];
        covariance[i][j] *= priors[i] * priors[j];
    }
}

/* covariance = matrix covariance matrix^T */
static void transform(const float *matrix, float covariance[][3]) {
    float half[3][3];
    NM_EACH(i, 3) NM_EACH(j, 3) half[i][j] = nm_dot(matrix + 3 * i, covariance[j], 3);
    NM_EACH(i, 3) NM_EACH(j, 3) covariance[i][j] = nm_dot(half[i], matrix + 3 * j, 3);
}

/* From the squared speed and the two flow angles' tangents. */
static void to_velocity(estimate *found) {
    const float square = found->velocity[0], variance = found->covariance[0][0];
    const float forward = nm_max(square, 0.0f);
    const float way[3] = {1.0f, found->velocity[1], found->velocity[2]};
    const float speed = nm_sqrt(nm_sqrt(forward * forward + variance));
    const float at_rest = nm_exp(-forward * forward / variance / NM_OWN_REST_WIDTH);
    float slopes[3][3] = {{0.0f}};
    NM_EACH(i, 3) {
        slopes[i][i] = speed;
        slopes[i][0] = way[i] / (2.0f * speed);
        found->velocity[i] = nm_sqrt(forward) * way[i];
    }
    transform((const float *)slopes, found->covariance);
    NM_EACH(i, 3) found->covariance[i][i] += nm_sqrt(variance) * at_rest + (forward - square);
}

/* With the channels that have a weight. Returns the one outlier among them, or -1. */
static int fit(nm_own_work *work, const nm_own_model *model, const float *noise, estimate *found) {
    float x[MOTIONS] = {0.0f}, depth = 0.0f;
    int working = 0;
    NM_EACH(k, NM_OWN_NUISANCES) {
        NM_EACH(c, NM_CHANNELS)
            work->basis[k][c] = model->is_quadratic ? nm_own_nuisances[k][c] * work->weights[c] : 0;
        add_column(work, k);
    }
    NM_EACH(c, NM_CHANNELS) {
        working += work->weights[c] > 0.0f;
        work->data[c] = work->weights[c] > 0.0f ? work->means[c] * work->weights[c] : 0.0f;
        depth += work->data[c] * work->basis[0][c];
    }
    NM_EACH(c, NM_CHANNELS) {
        if (model->is_quadratic) work->data[c] -= depth * work->basis[0][c];
        work->data[c] = nm_clip(work->data[c], -NM_OWN_LARGEST_READING, NM_OWN_LARGEST_READING);
    }
    if (model->is_quadratic) start(work, model, working, x);
    NM_EACH(round, model->is_quadratic ? NM_OWN_STEPS : 1) {
        evaluate(work, model, x, 1);
        step(work, x, model->is_quadratic ? NM_OWN_LONGEST_STEP : NM_INFINITY);
    }
    evaluate(work, model, x, model->is_quadratic);
    const int outlier = judge_errors(work, noise);
    find_covariance(work, model->priors, found->covariance);
    NM_EACH(i, 3) found->velocity[i] = x[i] * model->priors[i];
    if (model->is_quadratic) to_velocity(found);
    const float shared = NM_OWN_GAIN_ERROR * (model->is_quadratic ? 0.5f : 1.0f);
    NM_EACH(i, 3) NM_EACH(j, 3)
        found->covariance[i][j] += shared * shared * found->velocity[i] * found->velocity[j];
    return outlier;
}

/* Kalman's update of the velocity sensors' estimate, which also tells ahead from astern. */
static void fuse(estimate *flow, const estimate *pressure) {
    float system[3][6], agreement = 0.0f, surprise[3];
    NM_EACH(i, 3) NM_EACH(j, 3) {
        system[i][j] = flow->covariance[i][j] + pressure->covariance[i][j];
        system[i][3 + j] = i == j;
    }
    nm_eliminate((float *)system, 3, 6, 6);
    NM_EACH(i, 3) agreement += flow->velocity[i] * nm_dot(system[i] + 3, pressure->velocity, 3);
    const float sign = agreement < 0.0f ? -1.0f : 1.0f;
    NM_EACH(i, 3) surprise[i] = sign * pressure->velocity[i] - flow->velocity[i];
    NM_EACH(i, 3) {
        float gain[3];
        NM_EACH(j, 3) gain[j] = nm_dot(flow->covariance[i], system[j] + 3, 3);
        flow->velocity[i] += nm_dot(gain, surprise, 3);
        NM_EACH(j, 3) flow->covariance[i][j] = nm_dot(gain, pressure->covariance[j], 3);
    }
}

static void estimate_from_means(nm_own_work *work, const float *noise, nm_fix *fix) {
    estimate found[NM_OWN_MODELS];
    int count = 0;
    NM_EACH(kind, NM_OWN_MODELS) {
        const nm_own_model *model = &nm_own_models[kind];
        int any = 0;
        NM_EACH(c, NM_CHANNELS) {
            work->weights[c] = fix->faults[c] ? 0.0f : model->weights[c];
            any |= work->weights[c] > 0.0f;
        }
        if (!any) continue;
        const int outlier = fit(work, model, noise, &found[count]);
        if (outlier >= 0) {
            work->weights[outlier] = 0.0f;
            fit(work, model, noise, &found[count]);
        }
        count++;
    }
    if (!count) return;
    if (NM_OWN_MODELS > 1 && count > 1) fuse(found, &found[NM_OWN_MODELS - 1]);
    transform((const float *)nm_own_axes, found->covariance);
    float *entry = fix->own_covariance;
    NM_EACH(i, 3) {
        fix->own_velocity[i] = nm_dot(nm_own_axes[i], found->velocity, 3);
        for (int j = i; j < 3; j++)
            *entry++ = 0.5f * (found->covariance[i][j] + found->covariance[j][i]) +
                       (i == j ? NM_OWN_SHARED_DRIFT : 0.0f);
    }
}

void nm_own_velocity(nm_own_work *work, const nm_window *window, const nm_evidence *evidence,
                     nm_fix *fix) {
#if NM_VIBRATING
    if (!window) return;
    NM_EACH(c, NM_CHANNELS) {
        /* A block of one sample is paired with itself, and so counts twice. */
        const float excess = window->moments[0][c] / (NM_WINDOW_SAMPLES * (NM_BLOCK == 1 ? 2 : 1));
        work->means[c] = (nm_reference(window, c) - nm_offsets[c] + excess) * nm_inverse_gains[c];
    }
#else
    (void)window;
    nm_copy(work->means, evidence->values, sizeof work->means);
#endif
    estimate_from_means(work, evidence->has_noise ? evidence->noise : NULL, fix);
}

int nm_replay_own_velocity(nm_state *scratch) {
    NM_EACH(number, NM_OWN_GOLDENS) {
        const float *expected = nm_own_golden_results[number];
        float miss[3];
        nm_fix fix = {0};
        nm_copy(scratch->work.own.means, nm_own_golden_means[number], sizeof(float[NM_CHANNELS]));
        NM_EACH(c, NM_CHANNELS) fix.faults[c] = (uint8_t)nm_is_nan(scratch->work.own.means[c]);
        estimate_from_means(&scratch->work.own, NULL, &fix);
        NM_EACH(i, 3) miss[i] = fix.own_velocity[i] - expected[i];
        const float *entries = fix.own_covariance, variance = entries[0] + entries[3] + entries[5];
        if (!(nm_sqrt(nm_dot(miss, miss, 3)) <= expected[4])) return 0;
        if (!(nm_abs(nm_log(variance / expected[3])) <= NM_OWN_LOG_VARIANCE_TOLERANCE)) return 0;
    }
    return 1;
}
