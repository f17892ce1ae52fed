/* Find and follow a tone that lies a few bins from the stated frequency: frontend/retuning.py. */
#include "nm_internal.h"

#define MIDDLE (NM_KNOTS / 2)
#define REACH ((int)NM_RETUNING_REACH)
#define NEARBY (2 * REACH + 3)
#define HANN_NORMALISER 0.81649658f /* keeps the noise as it is: sqrt(2/3) */

/* The bins around the tone under Hann's taper, in noise deviations, less the background. */
static void take_nearby_bins(nm_bin *raw, const nm_evidence *evidence, const nm_fix *fix,
                             nm_bin *bins) {
    float weights[NM_CHANNELS];
    NM_EACH(c, NM_CHANNELS) weights[c] = nm_usable(fix, c) ? 1.0f / evidence->noise[c] : 0.0f;
    NM_EACH(k, NEARBY) NM_EACH(c, NM_CHANNELS) {
        const int at = MIDDLE - NEARBY / 2 + k;
        float parts[2];
        NM_EACH(part, 2) {
            parts[part] = raw[at][part][c] + 0.5f * (raw[at - 1][part][c] + raw[at + 1][part][c]);
            parts[part] *= nm_inverse_gains[c] * HANN_NORMALISER;
        }
        bins[k][0][c] = parts[0] * nm_transfer[c][0] + parts[1] * nm_transfer[c][1];
        bins[k][1][c] = parts[1] * nm_transfer[c][0] - parts[0] * nm_transfer[c][1];
    }
    if (NM_BACKGROUNDS) nm_subtract_background(weights, (float *)bins, 2 * NEARBY);
    NM_EACH(k, NEARBY) NM_EACH(part, 2) NM_EACH(c, NM_CHANNELS) bins[k][part][c] *= weights[c];
}

/* The real part of bin k times the conjugate of bin j, over all channels. */
static float pooled(nm_bin *bins, int k, int j) {
    const float *one = (float *)bins[NEARBY / 2 + k], *other = (float *)bins[NEARBY / 2 + j];
    float sum = 0.0f;
    NM_EACH(i, 2 * NM_CHANNELS) sum += one[i] * other[i];
    return sum;
}

static int is_ignored(float hertz) {
    NM_EACH(k, NM_IGNORED_BANDS) {
        if (nm_ignored[k][0] <= hertz && hertz <= nm_ignored[k][1]) return 1;
    }
    return 0;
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

float nm_peak_offset(nm_bin *raw, const nm_evidence *evidence, const nm_fix *fix, nm_bin *bins) {
    float middle = 0.0f;
    int usable = 0, peak = 0;
    take_nearby_bins(raw, evidence, fix, bins);
    NM_EACH(c, NM_CHANNELS) usable += nm_usable(fix, c);
    for (int k = -REACH; k <= REACH; k++) {
        float power = pooled(bins, k, k);
        if (power > middle) {
            middle = power;
            peak = k;
        }
    }
    if (!(middle > NM_RETUNING_PEAK_POWER + (float)(4 * usable))) return NM_NAN;
    float below = pooled(bins, peak - 1, peak), above = pooled(bins, peak + 1, peak);
    float offset = (float)peak + 2.0f * (above - below) / (below + 2.0f * middle + above);
    if (!(nm_abs(offset) < REACH + 1)) return NM_NAN;
    const float hertz = NM_FREQUENCY + offset * NM_BIN_HERTZ;
    return is_ignored(hertz) || (is_mains(hertz) && !is_mains(NM_FREQUENCY)) ? NM_NAN : offset;
}

/* The samples are gone, but turning the knots is a circular convolution of their transform. */
void nm_shift_bins(nm_bin *raw, float offset, float *spare) {
    float *kernel = spare, *column = spare + NM_KNOTS;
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
