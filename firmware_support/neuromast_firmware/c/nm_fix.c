/* The parts of a fix that every front end or method fills in the same way. */
#include "nm_internal.h"

uint8_t nm_gap_code(const uint8_t *faults) {
    NM_EACH(c, NM_CHANNELS) {
        if (nm_enabled[c] && faults[c] != NM_FAULT_MISSING) return NM_REASON_OK;
    }
    return NM_REASON_GAP;
}

void nm_set_estimate(nm_fix *fix, const float *position, float covariance[][NM_DIMENSIONS]) {
    float *entry = fix->covariance;
    NM_UNROLL NM_EACH(i, 3) {
        fix->position[i] = i < NM_DIMENSIONS ? position[i] : 0.0f;
        NM_UNROLL for (int j = i; j < 3; j++)
            *entry++ = j < NM_DIMENSIONS ? 0.5f * (covariance[i][j] + covariance[j][i]) : 0.0f;
    }
}
