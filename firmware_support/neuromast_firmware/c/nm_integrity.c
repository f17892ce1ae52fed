/* The hypotheses that a fit is tested against: methods/integrity/hypotheses.py. */
#include "nm_internal.h"

#if NM_HYPOTHESES != 9
#error "Each row of the table of hypotheses needs its account here"
#endif

#define SIZE NM_DIMENSIONS
#define QUADRUPOLE_TERMS (2 * SIZE - 1)

/* The best that a rival makes of the data. `unknowns` counts those beyond the dipole's. */
typedef struct {
    float residual, shift[SIZE], unit_covariance[SIZE][SIZE];
    int unknowns;
} account;

/* Fits the first `count` rows to the next, and returns the power left. Each row of the system then
 * ends in its coefficient, and the inverse's columns for the position, which starts at `first`. */
static float least_squares(nm_solver_work *work, int count, int first) {
    float slope[NM_MOST_UNKNOWNS], left = nm_dot(work->rows[count], work->rows[count], NM_PADDED);
    NM_EACH(i, count) {
        float *row = work->system[i];
        for (int j = i; j <= count; j++) row[j] = nm_dot(work->rows[i], work->rows[j], NM_PADDED);
        NM_EACH(j, i) row[j] = work->system[j][i];
        NM_EACH(j, SIZE) row[count + 1 + j] = (float)(i == first + j);
        row[i] = row[i] * (1.0f + NM_FIT_DAMPING) + NM_TINY;
        slope[i] = row[count];
    }
    NM_EACH(pivot, count) {
        float *row = work->system[pivot], inverse = 1.0f / row[pivot];
        for (int j = pivot + 1; j <= count + SIZE; j++) row[j] *= inverse;
        NM_EACH(i, count) {
            float *other = work->system[i];
            if (i == pivot) continue;
            for (int j = pivot + 1; j <= count + SIZE; j++) other[j] -= other[pivot] * row[j];
        }
    }
    NM_EACH(i, count) left -= work->system[i][count] * slope[i];
    return nm_abs(left);
}

static void take_position(const nm_solver_work *work, int count, int first, account *found) {
    NM_EACH(i, SIZE) {
        found->shift[i] = work->system[first + i][count];
        NM_EACH(j, SIZE) found->unit_covariance[i][j] = work->system[first + i][count + 1 + j];
    }
}

/* Columns for the channels of the sensor whose fault would explain most of `residual`. The
 * background and `count` more orthonormal rows were fitted, which spread each channel's fault. */
NM_RARE int worst_sensor(const nm_problem *problem, nm_row *fitted, int count, const float *residual,
                        nm_row *columns) {
    float powers[NM_SENSORS] = {0.0f};
    int worst = 0, found = 0;
    NM_EACH(c, NM_CHANNELS) {
        float room = 1.0f;
        NM_EACH(k, NM_BACKGROUNDS) room -= problem->background[k][c] * problem->background[k][c];
        NM_EACH(k, count) room -= fitted[k][c] * fitted[k][c];
        powers[nm_sensor[c]] += residual[c] * residual[c] / nm_max(room, NM_HYPOTHESES_LEAST_ROOM);
    }
    NM_EACH(sensor, NM_SENSORS) worst = powers[sensor] > powers[worst] ? sensor : worst;
    NM_EACH(c, NM_CHANNELS) {
        if (nm_sensor[c] != worst) continue;
        nm_fill(columns[found], 0, sizeof(nm_row));
        columns[found++][c] = problem->weights[c];
    }
    return found;
}

float nm_sensor_alone(nm_solver_work *work) {
    const nm_problem *problem = &work->problem;
    nm_row *columns = work->rows + NM_UNKNOWNS + 1;
    const int count = worst_sensor(problem, NULL, 0, problem->data, columns);
    float left = 1.0f;
    nm_project(problem, columns, count);
    NM_EACH(k, count) {
        nm_orthonormalise(columns, k, columns[k]);
        const float share = nm_dot(columns[k], problem->data, NM_PADDED);
        left -= share * share;
    }
    return left;
}

/* A quadrupole's terms are the upper triangle of a symmetric tensor. */
static void add_term(float *tensor, int term, float value) {
    const int i = term / SIZE, j = term - i * (SIZE - 1);
    tensor[i * SIZE + j] += value / 2;
    tensor[j * SIZE + i] += value / 2;
}

/* The dipole, linearised, with the further patterns of one hypothesis. Returns how many. */
static int with_columns(nm_solver_work *work, const nm_fit *fit, int hypothesis, account *found) {
    const nm_problem *problem = &work->problem;
    nm_row *columns = work->rows + NM_UNKNOWNS;
    int count = 1;
    if (hypothesis == NM_HYPOTHESIS_FAULTY_SENSOR) {
        nm_copy(work->spare, work->rows, NM_UNKNOWNS * sizeof(nm_row));
        NM_EACH(k, NM_UNKNOWNS) nm_orthonormalise(work->spare, k, work->spare[k]);
        worst_sensor(problem, work->spare, NM_UNKNOWNS, work->residual,
                     nm_fill(columns, 0, NM_SENSOR_CHANNELS * sizeof(nm_row)));
        count = NM_SENSOR_CHANNELS;
    } else if (hypothesis == NM_HYPOTHESIS_PULSATING_PART) {
        nm_field(NM_MONOPOLE, &work->geometry, NULL, columns);
    } else if (hypothesis == NM_HYPOTHESIS_UNIFORM_PART) {
        count = NM_UNIFORMS;
        NM_EACH(k, count) NM_EACH(c, NM_PADDED)
            columns[k][c] = c < NM_CHANNELS ? nm_uniform[k][c] * problem->weights[c] : 0.0f;
    } else {
        const float plane[SIZE * SIZE] = {1.0f, 0.0f, 0.0f, 1.0f};
        count = SIZE == 2;
        nm_field(NM_QUADRUPOLE_GRADIENT, &work->geometry, plane, columns);
        NM_EACH(c, NM_PADDED)
            columns[0][c] = columns[0][c] * fit->moment[0] + columns[1][c] * fit->moment[1];
    }
    nm_project(problem, columns, count);
    nm_copy(columns[count], work->residual, sizeof(nm_row));
    found->residual = least_squares(work, NM_UNKNOWNS + count, SIZE);
    take_position(work, NM_UNKNOWNS + count, SIZE, found);
    return found->unknowns = count;
}

/* A monopole's or a quadrupole's Jacobian and residual, at its best coefficients. */
static void linearise(nm_solver_work *work, int terms, const float *position) {
    nm_row *rows = work->rows, *gradient = rows + terms;
    float tensor[SIZE * SIZE] = {0.0f};
    nm_basis(position, work->problem.weights, &work->geometry, work->spare);
    if (terms == 1) nm_field(NM_MONOPOLE, &work->geometry, NULL, rows);
    /* The tensor's upper triangle is two rows, of which the second starts one place further in. */
    for (int i = terms > 1 ? 1 : -1; i >= 0; i--) {
        const float unit[SIZE] = {(float)(i == 0), (float)(i == 1)};
        nm_gradient(&work->geometry, unit, rows + i * (SIZE - 1));
    }
    nm_project(&work->problem, rows, terms);
    nm_copy(rows[terms], work->problem.data, sizeof(nm_row));
    least_squares(work, terms, 0);
    nm_copy(gradient[SIZE], work->problem.data, sizeof(nm_row));
    NM_EACH(k, terms) {
        const float coefficient = work->system[k][terms];
        NM_EACH(c, NM_PADDED) gradient[SIZE][c] -= rows[k][c] * coefficient;
        add_term(tensor, k, coefficient);
    }
    if (terms > 1) nm_field(NM_QUADRUPOLE_GRADIENT, &work->geometry, tensor, gradient);
    NM_EACH(i, terms > 1 ? 0 : SIZE) NM_EACH(c, NM_PADDED) gradient[i][c] = work->spare[i][c] * tensor[0];
    nm_project(&work->problem, gradient, SIZE);
}

static void other_source(nm_solver_work *work, const nm_fit *fit, int terms, account *found) {
    float position[SIZE];
    nm_copy(position, fit->position, sizeof position);
    NM_EACH(step, NM_HYPOTHESES_SEARCH_STEPS) {
        if (step) nm_advance(position, found->shift, work->geometry.inverse_range_squared);
        linearise(work, terms, position);
        found->residual = least_squares(work, terms + SIZE, terms);
        take_position(work, terms + SIZE, terms, found);
    }
    NM_EACH(i, SIZE) found->shift[i] += position[i] - fit->position[i];
    found->unknowns = terms - SIZE;
}

int nm_is_suspect(nm_solver_work *work, const nm_evidence *evidence, const nm_fit *fit) {
    const float *bounds = evidence->noise_sample_count ? nm_suspect_residuals : nm_thresholds;
    const nm_problem *problem = &work->problem;
    const float swing = 2.0f * NM_SWING * NM_SWING * fit->inverse_range_squared;
    const float allowed = NM_FIT_LEAST_MISFIT + NM_MODEL_VARIANCE + swing * swing;
    const float noise = problem->has_variance ? problem->variance : 0.0f;
    account found;
    if (fit->misfit > allowed + noise * bounds[nm_spare(problem)]) return 1;
    if (!NM_VIBRATING || !problem->has_variance) return 0;
    with_columns(work, fit, NM_HYPOTHESIS_PULSATING_PART, &found);
    return fit->misfit - found.residual > allowed + noise * bounds[1];
}

int nm_separation(nm_solver_work *work, const nm_fit *fit, float noise, float covered[][SIZE]) {
    const nm_problem *problem = &work->problem;
    int winners = 0;
    /* The other sources come last, since they overwrite the dipole's rows. */
    for (int rival = NM_ALTERNATIVES; rival < NM_HYPOTHESES; rival++) {
        account found;
        if (rival >= NM_HYPOTHESIS_MONOPOLE)
            other_source(work, fit, rival == NM_HYPOTHESIS_MONOPOLE ? 1 : QUADRUPOLE_TERMS, &found);
        else if (!with_columns(work, fit, rival, &found))
            continue;
        const float variance = nm_max(nm_noise_variance(problem, found.residual, found.unknowns), noise);
        if (problem->degrees_of_freedom <= found.unknowns) continue;
        const float threshold = nm_thresholds[found.unknowns > 0 ? found.unknowns : 0];
        if (!((fit->misfit - NM_MODEL_VARIANCE - found.residual) / variance > threshold)) continue;
        NM_EACH(i, SIZE) NM_EACH(j, SIZE)
            covered[i][j] += found.shift[i] * found.shift[j] + found.unit_covariance[i][j] * variance;
        winners++;
    }
    return winners;
}
