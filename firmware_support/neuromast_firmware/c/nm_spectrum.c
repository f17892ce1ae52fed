/* A tone's amplitude, and the noise in the bins beside it: frontend/spectrum.py. */
#include "nm_internal.h"

#define SIDE NM_SPECTRUM_NOISE_BINS
#define BINS (2 * SIDE + 1)
#define REACH (NM_TAPER_TERMS - 1)

typedef float bin[2][NM_CHANNELS];

/* What one taper makes of the window. */
typedef struct {
    float amplitude[2][NM_CHANNELS], variance[NM_CHANNELS], nearest[2][NM_CHANNELS];
    uint8_t quiet[BINS];
    int count;
} view;

NM_INLINE float power(bin one, int c) { return one[0][c] * one[0][c] + one[1][c] * one[1][c]; }

NM_INLINE void butterfly(float *restrict a, float *restrict b, float cosine, float sine, int turns) {
    NM_UNROLL NM_EACH(c, NM_CHANNELS) {
        float x = b[c], y = b[NM_CHANNELS + c];
        float real = turns ? x * cosine + y * sine : x, imaginary = turns ? y * cosine - x * sine : y;
        b[c] = a[c] - real;
        b[NM_CHANNELS + c] = a[NM_CHANNELS + c] - imaginary;
        a[c] += real;
        a[NM_CHANNELS + c] += imaginary;
    }
}

/* A radix-2 transform in place. The knots were stored in bit-reversed order. */
static void transform(bin *knots) {
    for (int half = 1; half < NM_KNOTS; half *= 2) {
        for (int at = 0; at < NM_KNOTS; at += 2 * half) {
            butterfly(knots[at][0], knots[at + half][0], 1.0f, 0.0f, 0);
            for (int k = 1; k < half; k++) {
                const float *turn = nm_twiddles[k * (NM_KNOTS / 2 / half)];
                butterfly(knots[at + k][0], knots[at + k + half][0], turn[0], turn[1], 1);
            }
        }
    }
}

static void remove_drift(nm_window *window) {
    NM_EACH(k, NM_KNOTS) NM_EACH(part, 2) {
        float shares[NM_DRIFT_TERMS];
        nm_copy(shares, nm_drift[k][part], sizeof shares);
        NM_UNROLL NM_EACH(c, NM_CHANNELS) {
            float value = window->knots[k][part][c];
            NM_UNROLL NM_EACH(term, NM_DRIFT_TERMS) value -= shares[term] * window->moments[term][c];
            window->knots[k][part][c] = value;
        }
    }
}

/* One taper's bins, less the tone: its amplitude is solved from the middle bin first. */
static void apply_taper(bin *raw, int taper, bin *restrict bins, float amplitude[2][NM_CHANNELS]) {
    const float *terms = nm_tapers[taper];
    NM_EACH(k, BINS) NM_EACH(part, 2) {
        const float *from = raw[NM_KNOTS / 2 - SIDE + k][part];
        float *restrict to = bins[k][part], gain = nm_bin_gains[taper][k];
        NM_UNROLL NM_EACH(c, NM_CHANNELS) to[c] = gain * from[c];
        for (int far = 1; far <= REACH && terms[far] != 0.0f; far++) {
            const float *below = from - far * 2 * NM_CHANNELS, *above = from + far * 2 * NM_CHANNELS;
            float weight = gain * terms[far];
            NM_UNROLL NM_EACH(c, NM_CHANNELS) to[c] += weight * (below[c] + above[c]);
        }
    }
    NM_EACH(c, NM_CHANNELS) {
        float middle[2] = {bins[SIDE][0][c], bins[SIDE][1][c]};
        float real = nm_dot(nm_unmixing[taper][0], middle, 2);
        float imaginary = nm_dot(nm_unmixing[taper][1], middle, 2);
        amplitude[0][c] = real;
        amplitude[1][c] = imaginary;
    }
    NM_EACH(k, BINS) NM_EACH(part, 2) {
        float one = nm_response[taper][k][part][0], other = nm_response[taper][k][part][1];
        NM_UNROLL NM_EACH(c, NM_CHANNELS)
            bins[k][part][c] = bins[k][part][c] - one * amplitude[0][c] - other * amplitude[1][c];
    }
}

static int sum_power(bin *bins, const uint8_t *kept, float *restrict sums) {
    int count = 0;
    NM_EACH(c, NM_CHANNELS) sums[c] = 0.0f;
    NM_EACH(k, BINS) {
        if (!kept[k]) continue;
        count++;
        NM_UNROLL NM_EACH(c, NM_CHANNELS) sums[c] += power(bins[k], c);
    }
    return count;
}

/* Each channel's noise, from the bins that hold no other tone. */
static void measure_noise(bin *bins, int taper, const nm_fix *fix, view *seen) {
    const uint8_t *allowed = nm_noise_bins[taper];
    float say[NM_CHANNELS], pooled[BINS], ordered[BINS];
    int count = 0, changed = 0;
    seen->count = sum_power(bins, allowed, seen->variance);
    NM_EACH(c, NM_CHANNELS) say[c] = nm_usable(fix, c) ? 1.0f / (seen->variance[c] + NM_TINY) : 0.0f;
    NM_EACH(k, BINS) {
        float sum = 0.0f;
        NM_UNROLL NM_EACH(c, NM_CHANNELS) sum += power(bins[k], c) * say[c];
        pooled[k] = sum;
        if (allowed[k]) ordered[count++] = sum;
    }
    float loud = NM_SPECTRUM_OTHER_TONE * nm_median(ordered, count);
    NM_EACH(k, BINS) {
        int skirt = (k > 0 && pooled[k - 1] > loud) || (k < BINS - 1 && pooled[k + 1] > loud);
        seen->quiet[k] = allowed[k] && !(pooled[k] > loud) && !(taper && skirt);
        changed |= seen->quiet[k] != allowed[k];
    }
    if (changed) seen->count = sum_power(bins, seen->quiet, seen->variance);
    NM_EACH(c, NM_CHANNELS) {
        seen->variance[c] /= (float)(2 * seen->count);
        seen->nearest[0][c] = power(bins[SIDE - nm_first_noise_bin[taper]], c);
        seen->nearest[1][c] = power(bins[SIDE + nm_first_noise_bin[taper]], c);
    }
}

static int quietest_taper(const view *views, const nm_fix *fix) {
    float say[NM_CHANNELS], least = NM_INFINITY;
    int best = 0;
    NM_EACH(c, NM_CHANNELS) {
        float sum = NM_TINY;
        NM_EACH(taper, NM_TAPERS) sum += views[taper].variance[c];
        say[c] = nm_usable(fix, c) ? 1.0f / sum : 0.0f;
    }
    NM_EACH(taper, NM_TAPERS) {
        const view *seen = &views[taper];
        float score = nm_dot(seen->variance, say, NM_CHANNELS);
        float leak = nm_sqrt(nm_dot(seen->nearest[0], say, NM_CHANNELS) *
                             nm_dot(seen->nearest[1], say, NM_CHANNELS)) / 2;
        if (taper < NM_TAPERS - 1) score = nm_max(score, NM_SPECTRUM_LEAK_WEIGHT * leak);
        if (score < least) {
            least = score;
            best = taper;
        }
    }
    return best;
}

void nm_measure_tone(nm_window *window, const nm_fix *fix, nm_tone *tone, nm_evidence *evidence) {
    bin bins[BINS];
    view views[NM_TAPERS];
    transform(window->knots);
    remove_drift(window);
    /* The usual winner goes last, so that its bins are still there. */
    for (int taper = NM_TAPERS - 1; taper >= 0; taper--) {
        apply_taper(window->knots, taper, bins, views[taper].amplitude);
        measure_noise(bins, taper, fix, &views[taper]);
    }
    int taper = quietest_taper(views, fix);
    view *seen = &views[taper];
    if (taper) apply_taper(window->knots, taper, bins, seen->amplitude);

    NM_EACH(c, NM_CHANNELS) {
        float scale = nm_inverse_gains[c];
        tone->variance[c] = seen->variance[c] * scale * scale;
        NM_EACH(part, 2) {
            float tilt = bins[SIDE + 1][part][c] - bins[SIDE - 1][part][c];
            tone->amplitude[c][part] = seen->amplitude[part][c] * scale;
            tone->lean[c][part] = tilt * scale / nm_offset_slopes[taper];
        }
    }
    /* The knots are spent, so the probes take their place. */
    float *probe = (float *)window->knots;
    evidence->probes = probe;
    evidence->probe_count = 2 * seen->count;
    evidence->probe_freedom = (float)evidence->probe_count / nm_bins_per_draw[taper];
    NM_EACH(k, BINS) NM_EACH(part, 2) {
        if (!seen->quiet[k]) continue;
        NM_UNROLL NM_EACH(c, NM_CHANNELS) *probe++ = bins[k][part][c] * nm_inverse_gains[c];
    }
}
