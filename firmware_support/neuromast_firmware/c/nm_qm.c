/* qm: the quadrature method of Bot, Wolf and van Netten 2021. See methods/qm.py.
 *
 * A row holds every sensor's flow along the array, and then across it over sqrt(2).
 */
#include "nm_internal.h"

#define SENSORS NM_QM_SENSORS

typedef struct {
    float *flow, *working, *curve, strength;
} profile;

static void take_profile(const nm_evidence *evidence, const nm_problem *problem, profile *seen) {
    float peak = 0.0f;
    NM_EACH(c, NM_PADDED) seen->flow[c] = seen->working[c] = seen->curve[c] = 0.0f;
    NM_EACH(s, SENSORS) {
        float pair[2];
        NM_EACH(i, 2) pair[i] = evidence->values[nm_qm_pairs[s][i]] / problem->scale;
        float along = nm_dot(nm_qm_turn[0][s], pair, 2), across = nm_dot(nm_qm_turn[1][s], pair, 2);
        if (nm_is_nan(along)) continue;
        seen->flow[s] = along;
        seen->flow[SENSORS + s] = across;
        seen->working[s] = seen->working[SENSORS + s] = 1.0f;
        seen->curve[s] = nm_sqrt(along * along + across * across);
        peak = nm_max(peak, seen->curve[s]);
    }
    NM_EACH(c, NM_PADDED) seen->flow[c] /= peak;
    NM_EACH(s, SENSORS) seen->curve[s] /= peak;
    seen->strength = problem->strength / peak;
}

/* How far from its peak the curve falls to the anchor level on one side, or -1 if it never does. */
static float reach(const profile *seen, int top, int way) {
    for (int inner = top, s = top + way; s >= 0 && s < SENSORS; s += way) {
        if (seen->working[s] == 0.0f) continue;
        if (seen->curve[s] < NM_QM_ANCHOR_LEVEL) {
            float share =
                (NM_QM_ANCHOR_LEVEL - seen->curve[s]) / (seen->curve[inner] - seen->curve[s]);
            return nm_abs(nm_qm_x[s] + share * (nm_qm_x[inner] - nm_qm_x[s]) - nm_qm_x[top]);
        }
        inner = s;
    }
    return -1.0f;
}

static void from_line(float along, float across, float *vector) {
    NM_EACH(i, 2) vector[i] = nm_qm_frame[0][i] * along + nm_qm_frame[1][i] * across;
}

static void anchor(const profile *seen, float *position) {
    int top = 0;
    NM_EACH(s, SENSORS) top = seen->curve[s] > seen->curve[top] ? s : top;
    float before = reach(seen, top, -1), after = reach(seen, top, 1);
    float width = (before < 0.0f ? after : before) + (after < 0.0f ? before : after);
    if (width < 0.0f) width = nm_qm_x[SENSORS - 1] - nm_qm_x[0];
    from_line(nm_qm_x[top], width / NM_QM_ANCHOR_WIDTH, position);
    NM_EACH(i, 2) position[i] += nm_qm_origin[i];
    nm_confine(position);
}

/* The circular median of two candidates per channel, as a unit vector. */
static void find_direction(nm_solver_work *work, const profile *seen, const float *position,
                           float *direction) {
    nm_row *basis = work->spare;
    float *candidates[2] = {(float *)work->rows, (float *)work->rows + 4 * SENSORS};
    float strength = seen->strength;
    int count = 0;
    nm_tap_basis(&nm_qm_line, position, seen->working, &work->geometry, basis);
    if (!NM_HAS_STRENGTH) {
        float moment[2];
        nm_copy(basis[2], seen->flow, sizeof(nm_row));
        nm_best_moment(basis, moment);
        strength = nm_sqrt(nm_dot(moment, moment, 2));
    }
    NM_EACH(c, 2 * SENSORS) {
        if (seen->working[c] == 0.0f) continue;
        float field[2] = {basis[0][c], basis[1][c]}, envelope = nm_sqrt(nm_dot(field, field, 2));
        float along = nm_dot(nm_qm_frame[0], field, 2) / envelope;
        float across = nm_dot(nm_qm_frame[1], field, 2) / envelope;
        float cosine = nm_clip(seen->flow[c] / (envelope * strength), -1.0f, 1.0f);
        float sine = nm_sqrt(nm_max(1.0f - cosine * cosine, 0.0f));
        NM_EACH(side, 2) {
            candidates[0][count] = along * cosine - across * sine;
            candidates[1][count++] = across * cosine + along * sine;
            sine = -sine;
        }
    }
    float middle[2] = {nm_median(candidates[0], count), nm_median(candidates[1], count)};
    float length = nm_sqrt(nm_dot(middle, middle, 2));
    from_line(middle[0] / length, middle[1] / length, direction);
}

/* One Gauss-Newton step of the fit to the curve, with the direction held. */
static void fit_curve(nm_solver_work *work, const profile *seen, const float *direction,
                      float *position) {
    nm_row *basis = work->spare, *gradient = basis + 2;
    nm_row *rows = work->rows;
    float *model = rows[3], system[2 * 3], strength = seen->strength;
    nm_tap_basis(&nm_qm_line, position, seen->working, &work->geometry, basis);
    nm_tap_gradient(&nm_qm_line, &work->geometry, direction, gradient);
    NM_EACH(s, SENSORS) {
        float along = basis[0][s] * direction[0] + basis[1][s] * direction[1];
        float across = basis[0][SENSORS + s] * direction[0] + basis[1][SENSORS + s] * direction[1];
        model[s] = nm_sqrt(along * along + across * across);
        NM_EACH(i, 2)
            rows[i][s] = (gradient[i][s] * along + gradient[i][SENSORS + s] * across) /
                         (model[s] + NM_TINY);
    }
    if (!NM_HAS_STRENGTH) {
        float power = nm_dot(model, model, SENSORS);
        strength = nm_dot(model, seen->curve, SENSORS) / power;
        NM_EACH(i, 2) {
            float share = nm_dot(rows[i], model, SENSORS) / power;
            NM_EACH(s, SENSORS) rows[i][s] -= model[s] * share;
        }
    }
    NM_EACH(s, SENSORS) rows[2][s] = seen->curve[s] / strength - model[s];
    NM_EACH(i, 2) {
        NM_EACH(j, 3) system[3 * i + j] = nm_dot(rows[i], rows[j], SENSORS);
        system[3 * i + i] *= 1.0f + NM_QM_DAMPING;
    }
    nm_eliminate(system, 2, 3, 3);
    float step[2] = {system[2], system[5]};
    nm_advance(position, step, work->geometry.inverse_range_squared);
}

NM_RARE void locate(nm_solver_work *work, const nm_evidence *evidence, float *position,
                    float *direction) {
    /* These rows are free until the fit is assessed. */
    profile seen = {work->gain[0], work->gain[1], work->residual, 0.0f};
    take_profile(evidence, &work->problem, &seen);
    anchor(&seen, position);
    find_direction(work, &seen, position, direction);
    NM_EACH(round, (int)NM_QM_ROUNDS) {
        NM_EACH(step, (int)NM_QM_STEPS) fit_curve(work, &seen, direction, position);
        find_direction(work, &seen, position, direction);
    }
}

void nm_qm(nm_solver_work *work, const nm_evidence *evidence, nm_fix *fix) {
    nm_fit fit;
    float position[2], direction[2];
    nm_whiten(evidence, fix, &work->problem);
    locate(work, evidence, position, direction);
    nm_descend(work, position, (int)NM_QM_CHECK_STEPS, &fit);
    nm_assess(work, evidence, &fit, position, fix);
    fix->azimuth = nm_azimuth(direction[1], direction[0], evidence->is_signed);
}
