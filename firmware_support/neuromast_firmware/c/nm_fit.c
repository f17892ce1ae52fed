/* Gauss-Newton steps on the signed amplitudes: methods/fit/. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS
/* After the matrix: the step, the stated strength's constraint, and the position's covariance. */
#define COLUMNS (NM_UNKNOWNS + 2 + SIZE)

void nm_project(const nm_problem *problem, nm_row *rows, int count) {
    NM_EACH(i, NM_BACKGROUNDS ? count : 0)
        nm_remove_background((nm_row *)problem->background, NM_BACKGROUNDS, rows[i]);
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
        if (nm_usable(fix, c))
            noise = nm_min(noise, evidence->noise[c] * nm_weights[c]);
    }
    nm_fill(problem, 0, sizeof *problem);
    NM_EACH(c, NM_CHANNELS) {
        float weight = 0.0f;
        if (nm_usable(fix, c)) {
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

float nm_noise_variance(const nm_problem *problem, float misfit, int extra_unknowns) {
    const int spare = problem->degrees_of_freedom - extra_unknowns;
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
    float gate = NM_THRESHOLD_STRENGTH_GATE * nm_noise_variance(problem, fit->misfit, 0);
    return fit->strength_cost > gate ? 0.0f : multiplier;
}

/* The Jacobian, by moment and by position, and the residual at the best moment there. */
static void linearise(nm_solver_work *work, const float *position, float *moment) {
    const nm_problem *problem = &work->problem;
    nm_row *rows = work->rows;
    nm_basis(position, problem->weights, &work->geometry, rows);
    if (NM_BACKGROUNDS) nm_project(problem, rows, SIZE);
    nm_copy(rows[SIZE], problem->data, sizeof(nm_row));
    nm_best_moment(rows, moment);
    float best[SIZE];
    nm_copy(best, moment, sizeof best);
    NM_UNROLL_4 NM_EACH(c, NM_PADDED) {
        float rest = rows[SIZE][c];
        NM_UNROLL NM_EACH(i, SIZE) rest -= rows[i][c] * best[i];
        rows[NM_UNKNOWNS][c] = rest;
    }
    nm_gradient(&work->geometry, moment, rows + SIZE);
    if (NM_BACKGROUNDS) nm_project(problem, rows + SIZE, SIZE);
}

void nm_restore(nm_solver_work *work, const nm_fit *fit) {
    float moment[SIZE];
    linearise(work, fit->origin, moment);
}

/* The first step starts too far off for the linear model to judge a stated strength. */
static void take_step(nm_solver_work *work, int constrained, nm_fit *fit) {
    const nm_problem *problem = &work->problem;
    nm_row *rows = work->rows;
    float system[(NM_UNKNOWNS + 1) * COLUMNS], slope[NM_UNKNOWNS], explained = 0.0f;
    nm_copy(fit->origin, fit->position, sizeof fit->origin);
    linearise(work, fit->origin, fit->moment);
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
    }
    NM_UNROLL NM_EACH(i, NM_UNKNOWNS) {
        fit->free_change[i] = solved[i * COLUMNS];
        NM_UNROLL NM_EACH(j, SIZE) fit->inverse[i][j] = solved[i * COLUMNS + 2 + j];
    }
    fit->inverse_range_squared = work->geometry.inverse_range_squared;
    nm_advance(fit->position, fit->step, fit->inverse_range_squared);
}

void nm_descend(nm_solver_work *work, const float *start, int steps, nm_fit *fit) {
    nm_copy(fit->position, start, sizeof fit->position);
    fit->strength_error = fit->strength_cost = 0.0f;
    fit->elsewhere = NM_INFINITY;
    NM_EACH(step, steps) take_step(work, step > 0 || steps == 1, fit);
}
