/* Settle each channel's noise, find the source's phase, and test what the rig states:
 * frontend/noise.py and frontend/vibrating.py. */
#include "nm_internal.h"

/* 1 below the ramp and the ratio itself above it, with no jump between. */
static float beyond_ramp(float ratio, float low, float high) {
    return nm_max(nm_min(1.0f + (ratio - low) * (high - 1.0f) / (high - low), ratio), 1.0f);
}

static float own_level(float ratio) {
    return beyond_ramp(ratio, NM_NOISE_OWN_LOW, NM_NOISE_OWN_HIGH);
}

NM_INLINE int is_of_kind(int c, int kind) { return NM_KINDS == 1 || nm_kind[c] == kind; }

/* The median over one kind's usable channels of `values`, each times its `scales` if given. */
static float median_of_kind(const float *values, const float *scales, int kind, const nm_fix *fix) {
    float kept[NM_CHANNELS];
    int count = 0;
    NM_EACH(c, NM_CHANNELS) {
        if (is_of_kind(c, kind) && nm_usable(fix, c))
            kept[count++] = values[c] * (scales ? scales[c] : 1.0f);
    }
    return nm_median(kept, count);
}

static void settle_noise(const nm_tone *tone, int kind, float *variance, nm_fix *fix) {
    float signal[NM_CHANNELS], own[NM_CHANNELS], loudest = 0.0f, calibrated = NM_NAN;
    NM_EACH(c, NM_CHANNELS) {
        signal[c] = nm_dot(tone->amplitude[c], tone->amplitude[c], 2) / nm_expected_variance[c];
        if (is_of_kind(c, kind)) loudest = nm_max(loudest, signal[c]);
    }
    NM_EACH(c, NM_CHANNELS) {
        own[c] = tone->variance[c] / nm_expected_variance[c] + NM_HEALTH_ROUNDING * loudest;
        if (NM_HAS_NOISE) own[c] = nm_max(own[c], 1.0f);
    }
    float shared = median_of_kind(own, NULL, kind, fix);
    if (NM_HAS_NOISE) shared = beyond_ramp(shared, NM_NOISE_LOUDER_LOW, NM_NOISE_LOUDER_HIGH);
    NM_EACH(c, NM_CHANNELS) {
        if (!is_of_kind(c, kind)) continue;
        float ratio = own[c] / shared;
        variance[c] = nm_expected_variance[c] * shared * own_level(ratio) / own_level(1 / ratio);
        if (!(ratio > NM_NOISE_NOISY_RATIO && signal[c] < NM_NOISE_CLEAR_SIGNAL * own[c])) continue;
        /* A large gain amplifies the noise too, so the verdict rests on calibrated units. */
        if (nm_is_nan(calibrated))
            calibrated = median_of_kind(own, nm_expected_variance, kind, fix);
        int noisy = own[c] * nm_expected_variance[c] > NM_NOISE_NOISY_RATIO * calibrated;
        if (noisy && nm_usable(fix, c)) fix->faults[c] = NM_FAULT_NOISY;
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
void nm_tone_evidence(const nm_tone *tone, uint32_t stated, nm_evidence *evidence, nm_fix *fix) {
    float variance[NM_CHANNELS], weights[NM_CHANNELS], pattern[NM_CHANNELS], across[NM_CHANNELS];
    float *along = evidence->values, doubled[2] = {0.0f, 0.0f};
    int channels = 0;
    NM_EACH(kind, NM_KINDS) settle_noise(tone, kind, variance, fix);
    turn_back(tone, stated, along, across);
    NM_EACH(c, NM_CHANNELS) {
        channels += nm_usable(fix, c);
        weights[c] = nm_usable(fix, c) ? 1.0f / variance[c] : 0.0f;
        doubled[0] += weights[c] * (along[c] * along[c] - across[c] * across[c]);
        doubled[1] += weights[c] * 2.0f * along[c] * across[c];
    }
    float phase = nm_atan2(doubled[1], doubled[0]) / 2;
    turn_back(tone, stated + as_phase(phase), along, across);

    float power = 0.0f, quadrature = 0.0f, offset = 0.0f, noise = 0.0f;
    NM_EACH(c, NM_CHANNELS) {
        pattern[c] = weights[c] * along[c];
        power += pattern[c] * along[c];
        quadrature += weights[c] * across[c] * across[c];
        offset += weights[c] * nm_dot(tone->frequency_slope[c], tone->amplitude[c], 2);
    }
    NM_EACH(k, evidence->noise_sample_count) {
        float pull = nm_dot(evidence->noise_samples + k * NM_CHANNELS, pattern, NM_CHANNELS);
        noise += pull * pull;
    }
    offset /= power;
    float snr = power / nm_max(noise / (float)evidence->noise_sample_count / power, 1.0f);
    float margin = NM_THRESHOLD_CONTRADICTION_SIGMAS / nm_sqrt(snr);
    int detected = snr > NM_THRESHOLD_DETECTION + (float)(2 * channels);
    int off_tone = nm_abs(offset) > NM_THRESHOLD_FREQUENCY_TOLERANCE + margin;

    fix->reason = nm_gap_code(fix->faults);
    if (detected && !fix->reason) {
        if (off_tone)
            fix->reason = NM_REASON_FREQUENCY;
        else if (quadrature > nm_limits[channels][0] + NM_THRESHOLD_QUADRATURE_SHARE * power)
            fix->reason = NM_REASON_MISFIT;
        else if (NM_HAS_PHASE && nm_abs(phase) > NM_THRESHOLD_PHASE_TOLERANCE + margin)
            fix->reason = NM_REASON_PHASE;
    }
    if (detected && !off_tone) fix->frequency += offset * NM_BIN_HERTZ;
    /* A weak signal tells the phase less well than the rig does. */
    if (NM_HAS_PHASE)
        turn_back(tone, stated + as_phase(phase * snr / (snr + NM_THRESHOLD_DETECTION)),
            along, across);
    evidence->has_noise = 1;
    NM_EACH(c, NM_CHANNELS) {
        evidence->noise[c] = nm_sqrt(variance[c]);
        if (!nm_usable(fix, c)) along[c] = NM_NAN;
    }
}
