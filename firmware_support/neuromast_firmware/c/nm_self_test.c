/* Replay the golden vectors, whose answers the host's NumPy gave at export.
 *
 * A window of samples would not fit in flash, so it is made here, as export made it: amplitudes on
 * the carrier, plus noise from a congruential generator, and whatever else the scene has.
 */
#include "nm_internal.h"

NM_RARE void make_sample(const nm_golden *golden, uint32_t index, uint32_t *seed, float *sample) {
    const float *row = golden->rows + index / golden->hold * NM_CHANNELS;
    const float *levels = golden->noise + index / golden->hold * golden->noise_stride;
    float carrier = 1.0f, hum = 0.0f, cosine, sine;
    if (golden->hum != 0.0f) {
        nm_turn(index * golden->hum_step, &cosine, &sine);
        hum = golden->hum * cosine;
    }
#if NM_VIBRATING
    const uint32_t stated = (uint32_t)((index * NM_PHASE_STEP + NM_FIRST_PHASE) >> 32);
    nm_turn(stated + index * golden->detuning + golden->shift, &cosine, &sine);
#endif
    NM_EACH(c, NM_CHANNELS) {
#if NM_VIBRATING
        carrier = cosine * nm_transfer[c][0] - sine * nm_transfer[c][1];
#endif
        *seed = *seed * NM_GOLDEN_MULTIPLIER + NM_GOLDEN_INCREMENT;
        float noise = (float)(*seed >> 8) / 16777216.0f - 0.5f + hum * ((float)(c % 3) - 0.75f);
        float value = row[c] * carrier + noise * levels[c];
        if (c == golden->clipped) value = nm_min(value, 0.5f * nm_abs(row[c]));
        sample[c] = index - golden->first_lost < golden->lost ? NM_NAN : value + nm_offsets[c];
    }
}

/* NaN passes only where the host has no estimate either. */
static int is_within(float difference, float expected, float tolerance) {
    return nm_is_nan(expected) || nm_abs(difference) <= tolerance;
}

/* The reason, with those taken as one that rounding or our own noise estimate may decide between. */
static uint8_t verdict(const nm_golden *golden, uint8_t reason) {
    const int is_clear = reason == NM_REASON_NO_SOURCE || reason == NM_REASON_NO_TONE;
    if (!golden->faults && reason != NM_REASON_OK && !is_clear) return NM_REASON_MISFIT;
    /* In the flat valley of an imprecise fit, a second start may end anywhere. */
    return reason == NM_REASON_AMBIGUOUS ? NM_REASON_IMPRECISE : reason;
}

/* Whether the last fix of one vector is the host's. */
NM_RARE int agrees(const nm_golden *golden, const nm_fix *fix) {
    if (verdict(golden, fix->reason) != verdict(golden, golden->reason)) return 0;
    NM_EACH(c, golden->faults ? NM_CHANNELS : 0) {
        if (fix->faults[c] != golden->faults[c]) return 0;
    }
    if (fix->reason != NM_REASON_OK) return 1;
    const float most = golden->estimate_tolerance, period = golden->is_signed ? 2 * NM_PI : NM_PI;
    float miss[3], variance = fix->covariance[0] + fix->covariance[3] + fix->covariance[5];
    NM_EACH(i, 3) miss[i] = fix->position[i] - golden->position[i];
    const float turned = nm_abs(fix->azimuth - golden->azimuth);
    const float bins = (fix->frequency - golden->frequency) * NM_WINDOW_SAMPLES / NM_SAMPLE_RATE;
    return nm_sqrt(nm_dot(miss, miss, 3)) <= golden->tolerance &&
           nm_abs(nm_log(variance / golden->variance)) <= golden->log_variance_tolerance &&
           fix->is_signed == golden->is_signed &&
           is_within(nm_min(turned, period - turned), golden->azimuth, most) &&
           is_within(nm_log(fix->strength / golden->strength), golden->strength, most) &&
           is_within(bins, golden->frequency, most);
}

int nm_replay(nm_state *scratch, int number) {
    const nm_golden *golden = &nm_goldens[number];
    float *sample = scratch->sample;
    nm_fix *fix = &scratch->fix;
    uint32_t seed = 0;
    nm_init(scratch, golden->method, 0);
    int ready = !golden->samples && nm_solve(scratch, golden->rows, fix) == NM_READY;
    for (uint32_t index = 0; index < golden->samples; index++) {
        make_sample(golden, index, &seed, sample);
        ready |= nm_push(scratch, sample, fix) == NM_READY;
    }
    return ready && agrees(golden, fix);
}

nm_status nm_self_test(nm_state *scratch) {
    if (!scratch) return NM_BAD_ARGUMENT;
    NM_EACH(number, NM_GOLDEN_COUNT) {
        if (!nm_replay(scratch, number)) return NM_SELF_TEST_FAILED;
    }
    return nm_replay_own_velocity(scratch) ? NM_OK : NM_SELF_TEST_FAILED;
}
