/* Settle each channel's noise, find the source's phase, and test what the rig states:
 * ToneExtractor.weigh in frontend/vibrating.py. */
#include "nm_internal.h"

/* 1 below the ramp and the ratio itself above it, with no jump between. */
static float if_clear(float ratio, float low, float high) {
    return nm_max(nm_min(1.0f + (ratio - low) * (high - 1.0f) / (high - low), ratio), 1.0f);
}

static float own_if_clear(float ratio) {
    return if_clear(ratio, NM_VIBRATING_OWN_NOISE_0, NM_VIBRATING_OWN_NOISE_1);
}

static void settle_noise(const nm_tone *tone, float *variance, nm_fix *fix) {
    float signal[NM_CHANNELS], own[NM_CHANNELS], kept[NM_CHANNELS], loudest = 0.0f;
    int count = 0;
    NM_EACH(c, NM_CHANNELS) {
        signal[c] = nm_dot(tone->amplitude[c], tone->amplitude[c], 2) / nm_expected_variance[c];
        loudest = nm_max(loudest, signal[c]);
    }
    NM_EACH(c, NM_CHANNELS) {
        own[c] = tone->variance[c] / nm_expected_variance[c] + NM_HEALTH_ROUNDING * loudest;
        if (nm_usable(fix, c)) kept[count++] = own[c];
    }
    float shared = nm_median(kept, count);
    if (NM_HAS_NOISE)
        shared =
            if_clear(shared, NM_VIBRATING_LOUDER_THAN_STATED_0, NM_VIBRATING_LOUDER_THAN_STATED_1);
    NM_EACH(c, NM_CHANNELS) {
        float level = NM_HAS_NOISE ? nm_max(own[c], 1.0f) : own[c], ratio = level / shared;
        int noisy =
            ratio > NM_VIBRATING_NOISY_RATIO && signal[c] < NM_VIBRATING_CLEAR_SIGNAL * level;
        if (noisy && nm_usable(fix, c)) fix->faults[c] = NM_FAULT_NOISY;
        variance[c] =
            nm_expected_variance[c] * shared * own_if_clear(ratio) / own_if_clear(1 / ratio);
    }
}

/* The amplitudes, turned back by a phase. */
static void turn_back(const nm_tone *tone, uint32_t phase, float *real, float *imaginary) {
    float cosine, sine;
    nm_turn(phase, &cosine, &sine);
    NM_EACH(c, NM_CHANNELS) {
        real[c] = tone->amplitude[c][0] * cosine + tone->amplitude[c][1] * sine;
        imaginary[c] = tone->amplitude[c][1] * cosine - tone->amplitude[c][0] * sine;
    }
}

static uint32_t as_phase(float angle) {
    return nm_abs(angle) < 2.0f ? (uint32_t)(int32_t)(angle * (2147483648.0f / NM_PI)) : 0;
}

/* `stated` is the phase that the rig gives the source at the window's centre. */
void nm_weigh(const nm_tone *tone, uint32_t stated, nm_evidence *evidence, nm_fix *fix) {
    float variance[NM_CHANNELS], weights[NM_CHANNELS], pattern[NM_CHANNELS], across[NM_CHANNELS];
    float *along = evidence->values, doubled[2] = {0.0f, 0.0f};
    int channels = 0;
    settle_noise(tone, variance, fix);
    turn_back(tone, stated, along, across);
    NM_EACH(c, NM_CHANNELS) {
        channels += nm_usable(fix, c);
        weights[c] = nm_usable(fix, c) ? 1.0f / variance[c] : 0.0f;
        doubled[0] += weights[c] * (along[c] * along[c] - across[c] * across[c]);
        doubled[1] += weights[c] * 2.0f * along[c] * across[c];
    }
    float phase = nm_atan2(doubled[1], doubled[0]) / 2;
    turn_back(tone, stated + as_phase(phase), along, across);

    float power = 0.0f, out_of_step = 0.0f, offset = 0.0f, noise = 0.0f;
    NM_EACH(c, NM_CHANNELS) {
        pattern[c] = weights[c] * along[c];
        power += pattern[c] * along[c];
        out_of_step += weights[c] * across[c] * across[c];
        offset += weights[c] * nm_dot(tone->lean[c], tone->amplitude[c], 2);
    }
    NM_EACH(k, evidence->probe_count) {
        float pull = nm_dot(evidence->probes + k * NM_CHANNELS, pattern, NM_CHANNELS);
        noise += pull * pull;
    }
    offset /= power;
    float snr = power / nm_max(noise / (float)evidence->probe_count / power, 1.0f);
    float doubt = NM_VIBRATING_CONTRADICTION_SIGMAS / nm_sqrt(snr);
    int heard = snr > NM_VERDICT_DETECTION + (float)(2 * channels);
    int off_tone = nm_abs(offset) > NM_VIBRATING_FREQUENCY_TOLERANCE + doubt;

    fix->reason = nm_channel_objection(fix->faults);
    if (heard && !fix->reason) {
        if (off_tone)
            fix->reason = NM_REASON_FREQUENCY;
        else if (out_of_step > nm_limits[channels][0] + NM_VIBRATING_QUADRATURE_TOLERANCE * power)
            fix->reason = NM_REASON_MISFIT;
        else if (NM_HAS_PHASE && nm_abs(phase) > NM_VIBRATING_PHASE_TOLERANCE + doubt)
            fix->reason = NM_REASON_PHASE;
    }
    if (heard && !off_tone) fix->frequency += offset * NM_BIN_HERTZ;
    /* A weak signal tells the phase less well than the rig does. */
    if (NM_HAS_PHASE)
        turn_back(tone, stated + as_phase(phase * snr / (snr + NM_VERDICT_DETECTION)),
            along, across);
    evidence->has_noise = 1;
    NM_EACH(c, NM_CHANNELS) {
        evidence->noise[c] = nm_sqrt(variance[c]);
        if (!nm_usable(fix, c)) along[c] = NM_NAN;
    }
}
