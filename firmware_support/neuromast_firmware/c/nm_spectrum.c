/* A tone's amplitude, and the noise in the bins beside it: frontend/spectrum.py. */
#include "nm_internal.h"

#define SIDE NM_SPECTRUM_NOISE_BINS
#define BINS (2 * SIDE + 1)
#define REACH (NM_TAPER_TERMS - 1)

typedef nm_taper_view view;

NM_INLINE float plus_power(float sum, nm_bin one, int c) {
    return sum + one[0][c] * one[0][c] + one[1][c] * one[1][c];
}

NM_INLINE float power(nm_bin one, int c) { return plus_power(-0.0f, one, c); }

NM_INLINE void butterfly(float *restrict a, float *restrict b, float cosine, float sine,
                         int turns) {
    NM_UNROLL NM_EACH(c, NM_CHANNELS) {
        float x = b[c], y = b[NM_CHANNELS + c];
        float real = turns ? x * cosine + y * sine : x;
        float imaginary = turns ? y * cosine - x * sine : y;
        b[c] = a[c] - real;
        b[NM_CHANNELS + c] = a[NM_CHANNELS + c] - imaginary;
        a[c] += real;
        a[NM_CHANNELS + c] += imaginary;
    }
}

/* A radix-2 transform in place. The knots were stored in bit-reversed order. */
static void transform(nm_bin *knots) {
    for (int half = 1; half < NM_KNOTS; half *= 2) {
        for (int at = 0; at < NM_KNOTS; at += 2 * half) {
            butterfly((float *)knots[at], (float *)knots[at + half], 1.0f, 0.0f, 0);
            for (int k = 1; k < half; k++) {
                const float *turn = nm_twiddles[k * (NM_KNOTS / 2 / half)];
                butterfly((float *)knots[at + k], (float *)knots[at + k + half], turn[0], turn[1],
                          1);
            }
        }
    }
}

NM_RARE void remove_drift(nm_bin *restrict knots, const float *restrict moments) {
    NM_EACH(k, NM_KNOTS) {
        float shares[2][NM_DRIFT_TERMS];
        nm_copy(shares, nm_drift[k], sizeof shares);
        NM_UNROLL NM_EACH(c, NM_CHANNELS) {
            NM_UNROLL NM_EACH(term, NM_DRIFT_TERMS) {
                float moment = moments[term * NM_CHANNELS + c];
                NM_UNROLL NM_EACH(part, 2) knots[k][part][c] -= shares[part][term] * moment;
            }
        }
    }
}

NM_INLINE float tapered(const float *at, const float *weights, int reach) {
    float sum = weights[0] * at[0];
    NM_UNROLL for (int far = 1; far <= reach; far++)
        sum += weights[far] * (at[-far * 2 * NM_CHANNELS] + at[far * 2 * NM_CHANNELS]);
    return sum;
}

NM_INLINE void taper_bins(const float *raw, int taper, int reach, nm_bin *restrict bins,
                          nm_bin tone) {
    NM_EACH(k, BINS) {
        const float *from = raw + (NM_KNOTS / 2 - SIDE + k) * 2 * NM_CHANNELS;
        float weights[REACH + 1], unit[2][2];
        nm_copy(unit, nm_response[taper][k], sizeof unit);
        NM_UNROLL NM_EACH(far, reach + 1)
            weights[far] = nm_bin_gains[taper][k] * nm_tapers[taper][far];
        NM_UNROLL_4 NM_EACH(c, NM_CHANNELS) {
            float real = tone[0][c], imaginary = tone[1][c];
            NM_UNROLL NM_EACH(part, 2) {
                float value = tapered(from + part * NM_CHANNELS + c, weights, reach);
                bins[k][part][c] = value - unit[part][0] * real - unit[part][1] * imaginary;
            }
        }
    }
}

/* One taper's bins, less the tone, whose amplitude is solved from the middle bin. */
NM_RARE void apply_taper(const float *raw, int taper, nm_bin *restrict bins, nm_bin amplitude) {
    const float *terms = nm_tapers[taper];
    NM_EACH(c, NM_CHANNELS) {
        float middle[2];
        NM_EACH(part, 2)
            middle[part] = tapered(raw + (NM_KNOTS + part) * NM_CHANNELS + c, terms, REACH);
        NM_EACH(part, 2) amplitude[part][c] = nm_dot(nm_unmixing[taper][part], middle, 2);
    }
    /* Each length of taper gets a loop of its own. */
    if (terms[1] == 0.0f)
        taper_bins(raw, taper, 0, bins, amplitude);
    else if (terms[2] == 0.0f)
        taper_bins(raw, taper, 1, bins, amplitude);
    else
        taper_bins(raw, taper, REACH, bins, amplitude);
}

NM_RARE int sum_power(nm_bin *bins, const uint8_t *kept, float *restrict sums) {
    int count = 0;
    NM_UNROLL NM_EACH(c, NM_CHANNELS) sums[c] = 0.0f;
    NM_EACH(k, BINS) {
        if (!kept[k]) continue;
        count++;
        NM_UNROLL NM_EACH(c, NM_CHANNELS) sums[c] = plus_power(sums[c], bins[k], c);
    }
    return count;
}

/* Each channel's noise, from the bins that hold no other tone. */
NM_RARE void measure_noise(nm_bin *bins, int taper, const float *usable, view *restrict seen) {
    const uint8_t *allowed = nm_noise_bins[taper];
    float channel_weights[NM_CHANNELS], pooled[BINS], ordered[BINS];
    int count = 0, changed = 0;
    seen->count = sum_power(bins, allowed, seen->variance);
    NM_UNROLL NM_EACH(c, NM_CHANNELS)
        channel_weights[c] = usable[c] / (seen->variance[c] + NM_TINY);
    NM_EACH(k, BINS) {
        float sum = -0.0f;
        NM_UNROLL NM_EACH(c, NM_CHANNELS) sum += power(bins[k], c) * channel_weights[c];
        pooled[k] = sum;
        if (allowed[k]) ordered[count++] = sum;
    }
    float loud = NM_SPECTRUM_OTHER_TONE * nm_median(ordered, count);
    nm_copy(seen->quiet, allowed, BINS);
    NM_EACH(k, BINS) {
        if (!(pooled[k] > loud)) continue;
        /* A taper spreads another tone, whose skirts are no noise either. */
        for (int near = k - (taper && k > 0); near <= k + (taper > 0) && near < BINS; near++) {
            changed |= seen->quiet[near];
            seen->quiet[near] = 0;
        }
    }
    if (changed) seen->count = sum_power(bins, seen->quiet, seen->variance);
    NM_EACH(c, NM_CHANNELS) {
        seen->variance[c] /= (float)(2 * seen->count);
        seen->nearest[0][c] = power(bins[SIDE - nm_first_noise_bin[taper]], c);
        seen->nearest[1][c] = power(bins[SIDE + nm_first_noise_bin[taper]], c);
    }
}

static int quietest_taper(const view *views, const float *usable) {
    float channel_weights[NM_CHANNELS], least = NM_INFINITY;
    int best = 0;
    NM_EACH(c, NM_CHANNELS) {
        float sum = NM_TINY;
        NM_UNROLL NM_EACH(taper, NM_TAPERS) sum += views[taper].variance[c];
        channel_weights[c] = usable[c] / sum;
    }
    NM_EACH(taper, NM_TAPERS) {
        const view *seen = &views[taper];
        float score = nm_dot(seen->variance, channel_weights, NM_CHANNELS);
        float leak = nm_sqrt(nm_dot(seen->nearest[0], channel_weights, NM_CHANNELS) *
                             nm_dot(seen->nearest[1], channel_weights, NM_CHANNELS)) / 2;
        if (taper < NM_TAPERS - 1) score = nm_max(score, NM_SPECTRUM_LEAK_WEIGHT * leak);
        if (score < least) {
            least = score;
            best = taper;
        }
    }
    return best;
}

void nm_transform(nm_window *window) {
    transform(window->knots);
    remove_drift(window->knots, (const float *)window->moments);
}

/* The amplitude's change within the window, from the bins beside the tone. */
static void measure_modulation(nm_bin *bins, int taper, int degree, nm_bin change) {
    enum { NEAR = NM_SPECTRUM_MODULATION_REACH };
    nm_fill(change, 0, sizeof(nm_bin));
    NM_EACH(k, 2 * NEAR + 1) {
        const float *weight = nm_modulation_filters[taper][degree][k];
        if (weight[0] == 0.0f && weight[1] == 0.0f) continue;
        NM_EACH(c, NM_CHANNELS) {
            float real = bins[SIDE - NEAR + k][0][c], imaginary = bins[SIDE - NEAR + k][1][c];
            change[0][c] += (weight[0] * real - weight[1] * imaginary) * nm_inverse_gains[c];
            change[1][c] += (weight[0] * imaginary + weight[1] * real) * nm_inverse_gains[c];
        }
    }
}

void nm_measure_tone(nm_bin *raw, const nm_fix *fix, nm_tone_work *work) {
    nm_tone *tone = &work->tone;
    nm_bin *bins = tone->noise_bins;
    view *views = work->views;
    float usable[NM_CHANNELS];
    NM_EACH(c, NM_CHANNELS) usable[c] = (float)nm_usable(fix, c);
    /* The usual winner goes last, so that its bins are still there. */
    for (int taper = NM_TAPERS - 1; taper >= 0; taper--) {
        apply_taper((float *)raw, taper, bins, views[taper].amplitude);
        measure_noise(bins, taper, usable, &views[taper]);
    }
    const int taper = tone->taper = quietest_taper(views, usable);
    view *seen = &views[taper];
    if (taper) apply_taper((float *)raw, taper, bins, seen->amplitude);

    NM_EACH(degree, 2) measure_modulation(bins, taper, degree, tone->modulation[degree]);
    NM_EACH(c, NM_CHANNELS) {
        tone->variance[c] = seen->variance[c] * nm_inverse_gains[c] * nm_inverse_gains[c];
        NM_EACH(part, 2) tone->amplitude[part][c] = seen->amplitude[part][c] * nm_inverse_gains[c];
    }
    tone->noise_bin_count = 0;
    NM_EACH(k, BINS) {
        if (!seen->quiet[k]) continue;
        NM_UNROLL NM_EACH(part, 2) {
            NM_UNROLL NM_EACH(c, NM_CHANNELS)
                bins[tone->noise_bin_count][part][c] = bins[k][part][c] * nm_inverse_gains[c];
        }
        tone->noise_bin_count++;
    }
}
