/* Replay the golden vectors, whose answers the host's NumPy gave at export.
 *
 * A window of samples would not fit in flash, so it is made here, as export made it: amplitudes on
 * the carrier, plus noise from a congruential generator.
 */
#include "nm_internal.h"

static void make_sample(const nm_golden *golden, uint32_t index, uint32_t *seed, float *sample) {
    const float *row = golden->rows + index / NM_GOLDEN_HOLD * NM_CHANNELS;
    const float *levels = golden->noise + index / NM_GOLDEN_HOLD * golden->noise_stride;
    float carrier = 1.0f;
#if NM_VIBRATING
    float cosine, sine;
    nm_turn((uint32_t)((index * NM_PHASE_STEP + NM_FIRST_PHASE) >> 32), &cosine, &sine);
#endif
    NM_EACH(c, NM_CHANNELS) {
#if NM_VIBRATING
        carrier = cosine * nm_transfer[c][0] - sine * nm_transfer[c][1];
#endif
        *seed = *seed * NM_GOLDEN_MULTIPLIER + NM_GOLDEN_INCREMENT;
        float noise = ((float)(*seed >> 8) / 16777216.0f - 0.5f) * levels[c];
        sample[c] = row[c] * carrier + noise + nm_offsets[c];
    }
}

/* Whether the last fix of one vector is the host's. */
static int agrees(const nm_golden *golden, const nm_fix *fix) {
    if (fix->reason != golden->reason) return 0;
    if (fix->reason != NM_REASON_OK) return 1;
    float miss[3], variance = fix->covariance[0] + fix->covariance[3] + fix->covariance[5];
    NM_EACH(i, 3) miss[i] = fix->position[i] - golden->position[i];
    return nm_sqrt(nm_dot(miss, miss, 3)) <= golden->tolerance &&
           nm_abs(nm_log(variance / golden->variance)) <= golden->log_variance_tolerance;
}

int nm_replay(nm_state *scratch, int number) {
    const nm_golden *golden = &nm_goldens[number];
    float sample[NM_CHANNELS];
    uint32_t seed = 0;
    nm_fix fix;
    nm_init(scratch, golden->method, 0);
    int ready = !golden->samples && nm_solve(scratch, golden->rows, &fix) == NM_READY;
    for (uint32_t index = 0; index < golden->samples; index++) {
        make_sample(golden, index, &seed, sample);
        ready |= nm_push(scratch, sample, &fix) == NM_READY;
    }
    return ready && agrees(golden, &fix);
}

nm_status nm_self_test(nm_state *scratch) {
    if (!scratch) return NM_BAD_ARGUMENT;
    NM_EACH(number, NM_GOLDEN_COUNT) {
        if (!nm_replay(scratch, number)) return NM_SELF_TEST_FAILED;
    }
    return NM_OK;
}
