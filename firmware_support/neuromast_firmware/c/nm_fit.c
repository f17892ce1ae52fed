/* Gauss-Newton steps on the signed amplitudes: methods/fit.py. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS
/* After the matrix: the step, the stated strength's constraint, and the position's covariance. */
#define COLUMNS (NM_UNKNOWNS + 2 + SIZE)

void nm_project(const nm_problem *problem, nm_row *rows) {
    NM_EACH(i, SIZE) nm_remove_background((nm_row *)problem->background, NM_BACKGROUNDS, rows[i]);
}

void nm_best_moment(nm_row *rows, float *moment) {
    float system[(SIZE + 1) * (SIZE + 1)];
    nm_gram(rows, SIZE + 1, system, SIZE + 1);
    nm_eliminate(system, SIZE, SIZE + 1, SIZE + 1);
    NM_UNROLL NM_EACH(i, SIZE) moment[i] = system[i * (SIZE + 1) + SIZE];
}

void nm_whiten(const nm_evidence *evidence, const nm_fix *fix, nm_problem *problem) {
    float noise = evidence->has_noise ? NM_INFINITY : NM_FIX_NOISE;
    int usable = 0;
    NM_EACH(c, evidence->has_noise ? NM_CHANNELS : 0) {
        if (!nm_is_nan(evidence->values[c]))
            noise = nm_min(noise, evidence->noise[c] * nm_weights[c]);
    }
    nm_fill(problem, 0, sizeof *problem);
    NM_EACH(c, NM_CHANNELS) {
        float weight = 0.0f;
        if (!nm_is_nan(evidence->values[c])) {
            weight = evidence->has_noise ? noise / (evidence->noise[c] * nm_weights[c]) : 1.0f;
            problem->weights[c] = weight;
            problem->data[c] = evidence->values[c] * nm_weights[c] * weight;
            usable++;
        }
        problem->uneven |= nm_enabled[c] && !(weight > 1.0f - 1e-6f);
    }
    if (NM_BACKGROUNDS) {
        float weights[NM_CHANNELS];
        NM_EACH(c, NM_CHANNELS) weights[c] = problem->weights[c] * nm_weights[c];
        usable -= nm_background_basis(weights, problem->background);
        nm_remove_background(problem->background, NM_BACKGROUNDS, problem->data);
    }
    problem->scale = nm_sqrt(nm_dot(problem->data, problem->data, NM_CHANNELS));
    float inverse = 1.0f / problem->scale;
    NM_EACH(c, NM_PADDED) problem->data[c] *= inverse;
    problem->has_variance = evidence->has_noise || NM_HAS_NOISE;
    problem->variance = noise * inverse * noise * inverse;
    problem->strength = NM_STRENGTH * (fix->frequency / NM_FREQUENCY) * inverse;
    problem->degrees_of_freedom = usable - NM_UNKNOWNS;
}

void nm_confine(float *position) {
    NM_EACH(i, SIZE) position[i] = nm_clip(position[i], nm_region[0][i], nm_region[1][i]);
}

void nm_advance(float *position, const float *step, float inverse_range_squared) {
    float length = nm_sqrt(nm_dot(step, step, SIZE) * inverse_range_squared);
    float stretch = nm_max(length, NM_FIT_STEP_LIMIT);
    NM_EACH(i, SIZE) position[i] += step[i] * (NM_FIT_STEP_LIMIT / stretch);
    nm_confine(position);
}

float nm_noise_variance(const nm_problem *problem, float misfit) {
    const int spare = problem->degrees_of_freedom;
    float shown = misfit / (float)(spare > 1 ? spare : 1);
    return problem->has_variance ? nm_max(shown, problem->variance) : shown;
}

/* How far to follow the stated strength: not at all if the data speak against it. */
static float constrain_strength(const nm_problem *problem, const float *solved, nm_fit *fit) {
    float power = nm_dot(fit->moment, fit->moment, SIZE), along[2] = {0.0f, 0.0f};
    NM_UNROLL NM_EACH(i, SIZE) {
        NM_UNROLL NM_EACH(j, 2) along[j] += solved[i * COLUMNS + j] * (fit->moment[i] / power);
    }
    fit->strength_error = nm_log(problem->strength / nm_sqrt(power)) - along[0];
    float multiplier = fit->strength_error / along[1];
    fit->strength_cost = multiplier * fit->strength_error * power;
    float gate = NM_THRESHOLD_STRENGTH_GATE * nm_noise_variance(problem, fit->misfit);
    return fit->strength_cost > gate ? 0.0f : multiplier;
}

/* The first step starts too far off for the linear model to judge a stated strength. */
static void take_step(const nm_problem *problem, int constrained, nm_fit *fit) {
    nm_geometry geometry;
    nm_row rows[NM_UNKNOWNS + 1]; /* the Jacobian, by moment and by position, and the residual */
    float system[(NM_UNKNOWNS + 1) * COLUMNS], slope[NM_UNKNOWNS], explained = 0.0f;
    nm_basis(fit->position, problem->weights, &geometry, rows);
    if (NM_BACKGROUNDS) nm_project(problem, rows);
    nm_copy(rows[SIZE], problem->data, sizeof(nm_row));
    nm_best_moment(rows, fit->moment);
    NM_UNROLL_4 NM_EACH(c, NM_PADDED) {
        float rest = rows[SIZE][c];
        NM_UNROLL NM_EACH(i, SIZE) rest -= rows[i][c] * fit->moment[i];
        rows[NM_UNKNOWNS][c] = rest;
    }
    nm_gradient(&geometry, fit->moment, rows + SIZE);
    if (NM_BACKGROUNDS) nm_project(problem, rows + SIZE);
    nm_gram(rows, NM_UNKNOWNS + 1, system, COLUMNS);
    NM_UNROLL NM_EACH(i, NM_UNKNOWNS) {
        float *row = system + i * COLUMNS;
        row[i] *= 1.0f + NM_FIT_DAMPING;
        slope[i] = row[NM_UNKNOWNS];
        row[NM_UNKNOWNS + 1] = i < SIZE ? fit->moment[i] : 0.0f;
        NM_UNROLL NM_EACH(j, SIZE) row[NM_UNKNOWNS + 2 + j] = i == SIZE + j ? 1.0f : 0.0f;
    }
    nm_eliminate(system, NM_UNKNOWNS, COLUMNS, COLUMNS);

    const float *solved = system + NM_UNKNOWNS;
    NM_UNROLL NM_EACH(i, NM_UNKNOWNS) explained += solved[i * COLUMNS] * slope[i];
    fit->residual = solved[NM_UNKNOWNS * COLUMNS];
    fit->misfit = nm_abs(fit->residual - explained);
    float multiplier =
        NM_HAS_STRENGTH && constrained ? constrain_strength(problem, solved, fit) : 0.0f;
    NM_UNROLL NM_EACH(i, SIZE) {
        const float *row = solved + (SIZE + i) * COLUMNS;
        fit->moment[i] += solved[i * COLUMNS] + solved[i * COLUMNS + 1] * multiplier;
        fit->constraint_step[i] = row[1] * multiplier;
        fit->step[i] = row[0] + fit->constraint_step[i];
        fit->origin[i] = fit->position[i];
        NM_UNROLL NM_EACH(j, SIZE) fit->unit_covariance[i][j] = row[2 + j];
    }
    fit->inverse_range_squared = geometry.inverse_range_squared;
    nm_advance(fit->position, fit->step, fit->inverse_range_squared);
}

void nm_descend(const nm_problem *problem, const float *start, int steps, nm_fit *fit) {
    nm_copy(fit->position, start, sizeof fit->position);
    fit->strength_error = fit->strength_cost = 0.0f;
    NM_EACH(step, steps) take_step(problem, step > 0 || steps == 1, fit);
}
