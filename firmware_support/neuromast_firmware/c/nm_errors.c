/* Errors of a known size, which widen the ellipse: methods/integrity/errors.py and body.py. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS

static float swing_variance(const nm_problem *problem, const nm_fit *fit, const nm_fix *fix) {
    const float least = NM_SWING * NM_SWING * NM_SWING * NM_SWING * fit->inverse_range_squared;
    if (NM_HAS_STRENGTH || NM_CALIBRATED) return least;
    const float most = NM_ERRORS_MOST_SWING_VARIANCES * nm_trace(fit->inverse[SIZE]) *
                       nm_noise_variance(problem, fit->misfit, 0);
    const float implied = fix->strength / (NM_PI * fix->frequency) * fit->inverse_range_squared;
    return nm_max(nm_min(implied, most), least);
}

static float body_variance(const nm_problem *problem, const nm_fit *fit) {
    const float spare = nm_max((float)problem->degrees_of_freedom, 1.0f);
    const float least = NM_BODY_WAKE_MISFIT * NM_BODY_WAKE_MISFIT *
                        nm_exp(nm_log(NM_BODY_CHANCE) * 2.0f / spare);
    const float share = nm_min(nm_noise_variance(problem, fit->misfit, 0) * spare / least, 1.0f);
    const float distance = 1.0f / nm_sqrt(fit->inverse_range_squared);
    const float size = NM_RADIUS > 0.0f ? NM_RADIUS : NM_BODY_UNSTATED_RADIUS * distance;
    const float length = distance / size, wake = NM_BODY_WAKE_SECTION * length;
    const float moments =
        NM_BODY_BUBBLE_VOLUME * NM_BODY_BUBBLE_MEAN_SQUARE + wake * length * length / 3;
    return share * size * size * moments / (NM_BODY_BODY_VOLUME + NM_BODY_BUBBLE_VOLUME + wake);
}

void nm_add_known_errors(nm_solver_work *work, const nm_fit *fit, const nm_fix *fix,
                         float covariance[][SIZE]) {
    const nm_problem *problem = &work->problem;
    const float variance =
        NM_VIBRATING ? swing_variance(problem, fit, fix) : body_variance(problem, fit);
    NM_EACH(i, SIZE) covariance[i][i] += variance;
    NM_EACH(c, NM_CALIBRATED ? 0 : NM_CHANNELS) {
        const float error = problem->data[c] * NM_ERRORS_GAIN_TOLERANCE;
        NM_UNROLL NM_EACH(i, SIZE) NM_UNROLL NM_EACH(j, SIZE)
            covariance[i][j] += work->gain[i][c] * work->gain[j][c] * error * error;
    }
#if NM_PLANES
    NM_EACH(plane, NM_PLANES) {
        float shift[SIZE] = {0.0f};
        NM_EACH(block, NM_PLANE_BLOCKS) {
            nm_tap_basis(&nm_plane_taps[plane * NM_PLANE_BLOCKS + block], fit->position,
                         problem->weights, &work->geometry, work->spare);
            NM_EACH(i, SIZE) NM_EACH(k, SIZE)
                shift[i] += nm_dot(work->gain[i], work->spare[k], NM_PADDED) * fit->moment[k];
        }
        NM_EACH(i, SIZE) NM_EACH(j, SIZE) covariance[i][j] += shift[i] * shift[j];
    }
#endif
}
