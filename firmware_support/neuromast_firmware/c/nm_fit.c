/* The dipole field, and Gauss-Newton steps on it: physics/dipole.py and methods/fit.py. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS
/* After the matrix: the step, the pull of a stated strength, and the position's covariance. */
#define COLUMNS (NM_UNKNOWNS + 2 + SIZE)

void nm_basis(const nm_array *restrict array, const float *restrict source,
              const float *restrict weights, nm_geometry *restrict geometry,
              nm_row *restrict basis) {
    int32_t closest = 0; /* positive floats order as their bits do */
    NM_EACH(c, NM_PADDED) {
        float offset[3], square = -0.0f, lean = -0.0f;
        NM_UNROLL NM_EACH(i, NM_SENSOR_DIMENSIONS) {
            offset[i] = i < SIZE ? array->position[i][c] - source[i] : array->position[i][c];
            square += offset[i] * offset[i];
            lean += offset[i] * array->axis[i][c];
        }
        float inverse_square = 1.0f / square;
        float inverse_cube = nm_sqrt(inverse_square) * inverse_square * weights[c];
        lean *= 3.0f * inverse_square;
        closest =
            (int32_t)nm_bits(inverse_square) > closest ? (int32_t)nm_bits(inverse_square) : closest;
        geometry->inverse_square[c] = inverse_square;
        geometry->inverse_cube[c] = inverse_cube;
        geometry->lean[c] = lean;
        NM_UNROLL NM_EACH(i, SIZE) {
            geometry->offset[i][c] = offset[i];
            basis[i][c] = (offset[i] * lean - array->axis[i][c]) * inverse_cube;
        }
    }
    geometry->closeness = nm_from_bits((uint32_t)closest);
}

void nm_gradient(const nm_array *restrict array, const nm_geometry *restrict geometry,
                 const float *restrict moment, nm_row *restrict gradient) {
    NM_UNROLL_4 NM_EACH(c, NM_PADDED) {
        float reach = -0.0f, along = -0.0f, lean = geometry->lean[c];
        NM_UNROLL NM_EACH(i, SIZE) {
            reach += geometry->offset[i][c] * moment[i];
            along += array->axis[i][c] * moment[i];
        }
        float radial = 5.0f * lean * reach - 3.0f * along;
        NM_UNROLL NM_EACH(i, SIZE) {
            float turn = geometry->offset[i][c] * radial - 3.0f * reach * array->axis[i][c];
            gradient[i][c] =
                (turn * geometry->inverse_square[c] - moment[i] * lean) * geometry->inverse_cube[c];
        }
    }
}

void nm_best_moment(nm_row *rows, float *moment) {
    float system[(SIZE + 1) * (SIZE + 1)];
    nm_gram(rows, SIZE + 1, system, SIZE + 1);
    nm_eliminate(system, SIZE, SIZE + 1, SIZE + 1);
    NM_UNROLL NM_EACH(i, SIZE) moment[i] = system[i * (SIZE + 1) + SIZE];
}

void nm_pose(const nm_evidence *evidence, nm_problem *problem) {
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
    problem->scale = nm_sqrt(nm_dot(problem->data, problem->data, NM_CHANNELS));
    float inverse = 1.0f / problem->scale;
    NM_EACH(c, NM_PADDED) problem->data[c] *= inverse;
    problem->has_variance = evidence->has_noise || NM_HAS_NOISE;
    problem->variance = noise * inverse * noise * inverse;
    problem->strength = NM_STRENGTH * inverse;
    problem->freedom = usable - NM_UNKNOWNS;
}

void nm_confine(float *position) {
    NM_EACH(i, SIZE) position[i] = nm_clip(position[i], nm_region[0][i], nm_region[1][i]);
}

void nm_advance(float *position, const float *step, float closeness) {
    float stretch = nm_max(nm_sqrt(nm_dot(step, step, SIZE) * closeness), NM_FIT_STEP_LIMIT);
    NM_EACH(i, SIZE) position[i] += step[i] * (NM_FIT_STEP_LIMIT / stretch);
    nm_confine(position);
}

float nm_noise_variance(const nm_problem *problem, float misfit) {
    float shown = misfit / (float)(problem->freedom > 1 ? problem->freedom : 1);
    return problem->has_variance ? nm_max(shown, problem->variance) : shown;
}

/* How far to follow the stated strength: not at all if the data speak against it. */
static float hold_strength(const nm_problem *problem, const float *solved, nm_fit *fit) {
    float power = nm_dot(fit->moment, fit->moment, SIZE), along[2] = {0.0f, 0.0f};
    NM_UNROLL NM_EACH(i, SIZE) {
        NM_UNROLL NM_EACH(j, 2) along[j] += solved[i * COLUMNS + j] * (fit->moment[i] / power);
    }
    fit->strength_error = nm_log(problem->strength / nm_sqrt(power)) - along[0];
    float pull = fit->strength_error / along[1];
    fit->strength_cost = pull * fit->strength_error * power;
    float gate = NM_FIT_STRENGTH_GATE * nm_noise_variance(problem, fit->misfit);
    return fit->strength_cost > gate ? 0.0f : pull;
}

/* The first step starts too far off for the linear model to judge a stated strength. */
static void take_step(const nm_problem *problem, int judged, nm_fit *fit) {
    nm_geometry geometry;
    nm_row rows[NM_UNKNOWNS + 1]; /* the Jacobian, by moment and by position, and the residual */
    float system[(NM_UNKNOWNS + 1) * COLUMNS], slope[NM_UNKNOWNS], explained = 0.0f;
    nm_basis(&nm_channels, fit->position, problem->weights, &geometry, rows);
    nm_copy(rows[SIZE], problem->data, sizeof(nm_row));
    nm_best_moment(rows, fit->moment);
    NM_UNROLL_4 NM_EACH(c, NM_PADDED) {
        float rest = rows[SIZE][c];
        NM_UNROLL NM_EACH(i, SIZE) rest -= rows[i][c] * fit->moment[i];
        rows[NM_UNKNOWNS][c] = rest;
    }
    nm_gradient(&nm_channels, &geometry, fit->moment, rows + SIZE);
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
    float pull = NM_HAS_STRENGTH && judged ? hold_strength(problem, solved, fit) : 0.0f;
    NM_UNROLL NM_EACH(i, SIZE) {
        const float *row = solved + (SIZE + i) * COLUMNS;
        fit->moment[i] += solved[i * COLUMNS] + solved[i * COLUMNS + 1] * pull;
        fit->pull[i] = row[1] * pull;
        fit->step[i] = row[0] + fit->pull[i];
        fit->origin[i] = fit->position[i];
        NM_UNROLL NM_EACH(j, SIZE) fit->spread[i][j] = row[2 + j];
    }
    fit->closeness = geometry.closeness;
    nm_advance(fit->position, fit->step, fit->closeness);
}

void nm_descend(const nm_problem *problem, const float *start, int steps, nm_fit *fit) {
    nm_copy(fit->position, start, sizeof fit->position);
    fit->strength_error = fit->strength_cost = 0.0f;
    NM_EACH(step, steps) take_step(problem, step > 0 || steps == 1, fit);
}
