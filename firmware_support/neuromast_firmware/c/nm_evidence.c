/* Estimate each channel's noise, and find the tone's phase and frequency:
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

NM_INLINE float power(nm_bin bin, int c) { return bin[0][c] * bin[0][c] + bin[1][c] * bin[1][c]; }

static void estimate_noise(nm_tone *tone, int kind, nm_fix *fix) {
    float signal[NM_CHANNELS], own[NM_CHANNELS], loudest = 0.0f, calibrated = NM_NAN;
    NM_EACH(c, NM_CHANNELS) {
        signal[c] = power(tone->amplitude, c) / nm_expected_variance[c];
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
        float level = shared * own_level(ratio) / own_level(1 / ratio);
        tone->variance[c] = nm_expected_variance[c] * level;
        if (!(ratio > NM_NOISE_NOISY_RATIO && signal[c] < NM_NOISE_CLEAR_SIGNAL * own[c])) continue;
        /* A large gain amplifies the noise too, so the verdict rests on calibrated units. */
        if (nm_is_nan(calibrated))
            calibrated = median_of_kind(own, nm_expected_variance, kind, fix);
        int noisy = own[c] * nm_expected_variance[c] > NM_NOISE_NOISY_RATIO * calibrated;
        if (noisy && nm_usable(fix, c)) fix->faults[c] = NM_FAULT_NOISY;
    }
}

/* Whether a window holds a tone of any pattern, however brief, or far too much noise. */
static int has_excess_noise(nm_tone *tone, const nm_fix *fix, int channels) {
    const float *noise = nm_modulation_noise[tone->taper];
    float sum = 0.0f;
    int loud = NM_HAS_NOISE;
    NM_EACH(c, NM_CHANNELS) {
        if (!nm_usable(fix, c)) continue;
        float all = power(tone->amplitude, c);
        NM_EACH(degree, 2) all += power(tone->modulation[degree], c) / noise[degree];
        sum += all / tone->variance[c];
        loud &= tone->variance[c] > NM_THRESHOLD_EXCESS_NOISE * nm_expected_variance[c];
    }
    return loud || sum > NM_THRESHOLD_DETECTION + nm_noise_bound(6 * channels);
}

/* Each channel's squared bias from its converter, over its variance. A channel that sits between two
 * codes is noisy without dither, so the quietest counts. A tone of many steps averages the bias out. */
static void converter_bias(nm_tone *tone, const float *steps, float *bias) {
    float least = NM_INFINITY;
    NM_EACH(c, NM_CHANNELS) {
        const float step = steps[c] * nm_inverse_gains[c] * NM_NOISE_FACTOR;
        if (step != 0.0f) least = nm_min(least, tone->variance[c] / (step * step));
    }
    NM_EACH(c, NM_CHANNELS) {
        const float step = steps[c] * nm_abs(nm_inverse_gains[c]);
        bias[c] = 0.0f;
        if (!(step > 0.0f)) continue;
        const float share = nm_min(step / nm_sqrt(power(tone->amplitude, c)), 1.0f);
        bias[c] = nm_quantisation_variance(step, least * step * step) * share / tone->variance[c];
    }
}

/* Multiplies one channel of a bin by cosine - i sine. */
NM_INLINE void turn_back(nm_bin bin, int c, float cosine, float sine) {
    float real = bin[0][c], imaginary = bin[1][c];
    bin[0][c] = real * cosine + imaginary * sine;
    bin[1][c] = imaginary * cosine - real * sine;
}

/* Takes a channel back through its lag, delay and kind: Rig.transfer. */
static void remove_transfer(nm_tone *tone, int c, float offset) {
    float hertz = offset * NM_BIN_HERTZ, cosine, sine;
    float scale = nm_is_pressure[c] ? NM_FREQUENCY / (NM_FREQUENCY + hertz) : 1.0f;
    nm_turn(nm_as_phase(hertz * nm_delays[c]), &cosine, &sine);
    float real = scale * (nm_transfer[c][0] * cosine - nm_transfer[c][1] * sine);
    float imaginary = scale * (nm_transfer[c][0] * sine + nm_transfer[c][1] * cosine);
    tone->variance[c] *= scale * scale;
    turn_back(tone->amplitude, c, real, imaginary);
    NM_EACH(degree, 2) turn_back(tone->modulation[degree], c, real, imaginary);
    NM_EACH(k, tone->noise_bin_count) turn_back(tone->noise_bins[k], c, real, imaginary);
}

static void remove_background(nm_tone *tone, const nm_fix *fix) {
    float weights[NM_CHANNELS];
    NM_EACH(c, NM_CHANNELS) weights[c] = nm_usable(fix, c) ? 1 / nm_sqrt(tone->variance[c]) : 0.0f;
    nm_subtract_background(weights, (float *)tone->amplitude, 2);
    nm_subtract_background(weights, (float *)tone->modulation, 4);
    nm_subtract_background(weights, (float *)tone->noise_bins, 2 * tone->noise_bin_count);
}

/* Turns the tone to its own phase, and returns that less the stated one. */
static float align(nm_tone *tone, const float *weights, uint32_t stated) {
    float doubled[2] = {0.0f, 0.0f}, cosine, sine;
    NM_EACH(c, NM_CHANNELS) {
        float real = tone->amplitude[0][c], imaginary = tone->amplitude[1][c];
        doubled[0] += weights[c] * (real * real - imaginary * imaginary);
        doubled[1] += weights[c] * 2.0f * real * imaginary;
    }
    nm_turn(2 * stated, &cosine, &sine);
    float phase =
        nm_atan2(doubled[1] * cosine - doubled[0] * sine, doubled[0] * cosine + doubled[1] * sine);
    nm_turn(stated + nm_as_phase(phase / (4 * NM_PI)), &cosine, &sine);
    NM_EACH(c, NM_CHANNELS) {
        turn_back(tone->amplitude, c, cosine, sine);
        NM_EACH(degree, 2) turn_back(tone->modulation[degree], c, cosine, sine);
    }
    return phase / 2;
}

void nm_tone_evidence(nm_tone *tone, uint32_t stated, float offset, const float *steps,
                      nm_evidence *evidence, nm_fix *fix) {
    float weights[NM_CHANNELS], pattern[NM_CHANNELS], bias[NM_CHANNELS];
    int channels = 0;
    NM_EACH(kind, NM_KINDS) estimate_noise(tone, kind, fix);
    NM_EACH(c, NM_CHANNELS) channels += nm_usable(fix, c);
    converter_bias(tone, steps, bias);
    NM_EACH(c, NM_HAS_TRANSFER ? NM_CHANNELS : 0) remove_transfer(tone, c, offset);
    if (NM_BACKGROUNDS) remove_background(tone, fix);
    evidence->excess_noise = has_excess_noise(tone, fix, channels);
    NM_EACH(c, NM_CHANNELS) {
        tone->variance[c] *= 1.0f + bias[c];
        weights[c] = nm_usable(fix, c) ? 1.0f / tone->variance[c] : 0.0f;
    }
    evidence->phase = align(tone, weights, stated);

    float signal = 0.0f, quadrature = 0.0f, rotation = 0.0f, noise = 0.0f;
    NM_EACH(c, NM_CHANNELS) {
        pattern[c] = weights[c] * tone->amplitude[0][c];
        signal += pattern[c] * tone->amplitude[0][c];
        quadrature += weights[c] * tone->amplitude[1][c] * tone->amplitude[1][c];
        rotation += pattern[c] * tone->modulation[0][1][c];
        evidence->values[c] = nm_usable(fix, c) ? tone->amplitude[0][c] : NM_NAN;
        evidence->quadrature[c] = tone->amplitude[1][c];
        evidence->noise[c] = nm_sqrt(tone->variance[c]);
        NM_EACH(degree, 2) evidence->modulation[degree][c] = tone->modulation[degree][0][c];
    }
    const int draws = evidence->noise_sample_count = 2 * tone->noise_bin_count;
    NM_EACH(k, draws) {
        float along = nm_dot(tone->noise_bins[k / 2][k % 2], pattern, NM_CHANNELS);
        noise += along * along;
    }
    evidence->has_noise = 1;
    evidence->noise_degrees_of_freedom = (float)draws / nm_bins_per_draw[tone->taper];
    nm_copy(evidence->modulation_noise, nm_modulation_noise[tone->taper], 2 * sizeof(float));
    evidence->snr = signal / nm_max(noise / (float)draws / signal, 1.0f);

    float margin = NM_THRESHOLD_CONTRADICTION_SIGMAS / nm_sqrt(evidence->snr);
    float remaining = rotation / signal / NM_SPECTRUM_RADIANS_PER_BIN;
    int detected = evidence->snr > NM_THRESHOLD_DETECTION + (float)(2 * channels);
    int off_tone = nm_abs(remaining) > NM_THRESHOLD_FREQUENCY_TOLERANCE + margin;
    fix->reason = nm_gap_code(fix->faults);
    if (detected && quadrature > nm_noise_bound(channels) + NM_THRESHOLD_QUADRATURE_SHARE * signal)
        fix->reason = NM_REASON_MISFIT;
    if (detected && off_tone) fix->reason = NM_REASON_FREQUENCY;
    evidence->phase_margin = detected && !off_tone ? margin : NM_NAN;
    fix->frequency += (offset + (detected && !off_tone ? remaining : 0.0f)) * NM_BIN_HERTZ;
}
