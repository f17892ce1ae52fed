/* Take patterns of unknown size out of readings: physics/background.py. */
#include "nm_internal.h"

int nm_orthonormalise(nm_row *basis, int earlier, float *pattern) {
    const float before = nm_dot(pattern, pattern, NM_PADDED);
    nm_remove_background(basis, earlier, pattern);
    const float after = nm_dot(pattern, pattern, NM_PADDED);
    const int adds = after > NM_BACKGROUND_DEPENDENT * before;
    const float scale = adds ? 1.0f / nm_sqrt(after) : 0.0f;
    NM_EACH(c, NM_PADDED) pattern[c] *= scale;
    return adds;
}

void nm_remove_background(nm_row *basis, int count, float *row) {
    NM_EACH(k, count) {
        const float share = nm_dot(basis[k], row, NM_PADDED);
        NM_EACH(c, NM_PADDED) row[c] -= share * basis[k][c];
    }
}

int nm_background_basis(const float *weights, nm_row *basis) {
    int rank = 0;
    NM_EACH(k, NM_BACKGROUNDS) {
        NM_EACH(c, NM_PADDED) basis[k][c] = c < NM_CHANNELS ? nm_background[k][c] * weights[c] : 0;
        rank += nm_orthonormalise(basis, k, basis[k]);
    }
    return rank;
}

void nm_subtract_background(const float *weights, float *values, int count) {
    nm_row basis[NM_BACKGROUND_ROWS], row = {0.0f};
    nm_background_basis(weights, basis);
    for (; count > 0; count--, values += NM_CHANNELS) {
        NM_EACH(c, NM_CHANNELS) row[c] = weights[c] > 0.0f ? values[c] * weights[c] : 0.0f;
        nm_remove_background(basis, NM_BACKGROUNDS, row);
        NM_EACH(c, NM_CHANNELS) values[c] = weights[c] > 0.0f ? row[c] / weights[c] : values[c];
    }
}
