/* Find and follow a tone that lies a few bins from the stated frequency: frontend/retuning.py. */
#include "nm_internal.h"

#define MIDDLE (NM_KNOTS / 2)
#define REACH ((int)NM_RETUNING_REACH)

NM_INLINE float hann(nm_bin *raw, int k, int part, int c) {
    const int at = MIDDLE + k;
    return raw[at][part][c] + 0.5f * (raw[at - 1][part][c] + raw[at + 1][part][c]);
}

/* The real part of bin k times the conjugate of bin j. */
static float product(nm_bin *raw, int k, int j, int c) {
    return hann(raw, k, 0, c) * hann(raw, j, 0, c) + hann(raw, k, 1, c) * hann(raw, j, 1, c);
}

static float pooled(nm_bin *raw, int k, int j, const float *weights) {
    float sum = 0.0f;
    NM_EACH(c, NM_CHANNELS) sum += weights[c] * product(raw, k, j, c);
    return sum;
}

static int is_mains(float hertz) {
    NM_EACH(k, 2) {
        const float mains = k ? NM_RETUNING_MAINS_HIGH : NM_RETUNING_MAINS_LOW;
        float nearest = nm_max((float)(int)(hertz / mains + 0.5f), 1.0f) * mains;
        float apart = nm_abs(hertz - nearest) - NM_RETUNING_MAINS_WANDER * nearest;
        if (apart < NM_RETUNING_MAINS_BINS * NM_BIN_HERTZ) return 1;
    }
    return 0;
}

float nm_peak_offset(nm_bin *raw, const nm_evidence *evidence, const nm_fix *fix) {
    float weights[NM_CHANNELS], middle = 0.0f;
    int usable = 0, peak = 0;
    NM_EACH(c, NM_CHANNELS) {
        /* The raw bins are in the samples' unit, and Hann's taper has 1.5 times their noise. */
        float weight = nm_inverse_gains[c] / evidence->noise[c];
        weights[c] = nm_usable(fix, c) ? weight * weight / 1.5f : 0.0f;
        usable += nm_usable(fix, c);
    }
    for (int k = -REACH; k <= REACH; k++) {
        float power = pooled(raw, k, k, weights);
        if (power > middle) {
            middle = power;
            peak = k;
        }
    }
    if (!(middle > NM_RETUNING_PEAK_POWER + (float)(4 * usable))) return NM_NAN;
    float below = pooled(raw, peak - 1, peak, weights);
    float above = pooled(raw, peak + 1, peak, weights);
    float offset = (float)peak + 2.0f * (above - below) / (below + 2.0f * middle + above);
    if (!(nm_abs(offset) < REACH + 1)) return NM_NAN;
    int hum = is_mains(NM_FREQUENCY + offset * NM_BIN_HERTZ) && !is_mains(NM_FREQUENCY);
    return hum ? NM_NAN : offset;
}

/* The samples are gone, but turning the knots is a circular convolution of their transform. */
void nm_shift_bins(nm_bin *raw, float offset) {
    float kernel[NM_KNOTS], column[2 * NM_KNOTS];
    /* The knots' spline has weakened a tone by sinc^3, which is close to this. */
    const float angle = NM_PI * offset / NM_KNOTS, gain = 1.0f + 0.5f * angle * angle;
    NM_EACH(k, NM_KNOTS) {
        float x = (float)(MIDDLE - k) + offset, cosine, sine, unused, height;
        nm_turn(nm_as_phase(x / 2), &unused, &height);
        nm_turn(nm_as_phase(x / (2 * NM_KNOTS)), &cosine, &sine);
        kernel[k] = gain * (nm_abs(x) < 1e-4f ? 1.0f : height * cosine / (NM_KNOTS * sine));
    }
    NM_EACH(part, 2) NM_EACH(c, NM_CHANNELS) {
        NM_EACH(k, 2 * NM_KNOTS) column[k] = raw[(k + MIDDLE) % NM_KNOTS][part][c];
        NM_EACH(k, NM_KNOTS) {
            float sum = 0.0f;
            NM_UNROLL_4 NM_EACH(j, NM_KNOTS) sum += column[k + j] * kernel[j];
            raw[k][part][c] = sum;
        }
    }
}
