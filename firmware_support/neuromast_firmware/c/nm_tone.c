/* Demodulate a window as its samples come, and judge its channels: frontend/vibrating.py.
 *
 * The samples are not kept. Each block is demodulated exactly, and shared between the two nearest
 * of NM_KNOTS knots along the window. Their sum is the tone's bin, and their transform is close to
 * the bins beside it.
 */
#include "nm_internal.h"

#define PAIRS ((NM_BLOCK + 1) / 2)
#define BLOCKS ((NM_WINDOW_SAMPLES + NM_BLOCK - 1) / NM_BLOCK)

void nm_open_window(nm_window *window) {
    nm_fill(window->knots, 0, sizeof window->knots);
    nm_fill(window->moments, 0, sizeof window->moments);
    nm_fill(window->out_of_range, 0, sizeof window->out_of_range);
    NM_EACH(c, NM_CHANNELS) NM_EACH(side, 2) {
        nm_rail *rail = &window->rails[c][side];
        rail->extreme = rail->next = side ? -NM_INFINITY : NM_INFINITY;
        rail->repeats = 0;
    }
}

/* For a value beyond the rail's `next`. `outward` is -1 at the low rail, and 1 at the high one. */
NM_RARE void touch_rail(nm_rail *rail, float value, float outward) {
    if (value == rail->extreme) {
        rail->repeats++;
    } else if (outward * value > outward * rail->extreme) {
        rail->next = rail->extreme;
        rail->extreme = value;
        rail->repeats = 1;
    } else {
        rail->next = value;
    }
}

/* A stated range is tested on every sample. An unstated one is sought in one sample of each
 * block, picked by the golden ratio so that no tone keeps step with it. */
static void watch_levels(nm_window *window, uint32_t number, uint32_t rows) {
    const float *picked = window->block[(number * 40503u & 0xffffu) * rows >> 16];
    NM_UNROLL NM_EACH(c, NM_CHANNELS) {
        nm_rail *rails = window->rails[c];
        float value = picked[c];
        if (value < rails[0].next) touch_rail(rails, value, -1.0f);
        if (value > rails[1].next) touch_rail(rails + 1, value, 1.0f);
    }
#if NM_HAS_RANGES
    NM_EACH(c, NM_CHANNELS) {
        float low = nm_ranges[0][c], high = nm_ranges[1][c];
        for (uint32_t row = 0; row < rows; row++) {
            float value = window->block[row][c];
            if (value <= low || value >= high) window->out_of_range[c] = 1;
        }
    }
#endif
}

/* `turn` takes the block to the window's phase, `shares` onto its two knots, and `powers` onto the
 * drift's moments. */
NM_RARE void demodulate(const float *restrict block, const float *restrict first_twice,
                        float *restrict before, float *restrict after, float *restrict moments,
                        const float *restrict turn, const float *restrict shares,
                        const float *restrict powers) {
    NM_EACH(c, NM_CHANNELS) {
        float twice = first_twice[c], real = -0.0f, imaginary = -0.0f, sum = -0.0f;
        NM_UNROLL NM_EACH(pair, PAIRS) {
            float a = block[pair * NM_CHANNELS + c];
            float b = block[(NM_BLOCK - 1 - pair) * NM_CHANNELS + c];
            float even = (a - twice) + b; /* in this order, a large offset rounds nothing */
            sum += even;
            real += even * nm_demodulation[pair][0];
            imaginary += (a - b) * nm_demodulation[pair][1];
        }
        float x = real * turn[0] + imaginary * turn[1], y = imaginary * turn[0] - real * turn[1];
        before[c] += shares[0] * x;
        before[NM_CHANNELS + c] += shares[0] * y;
        after[c] += shares[1] * x;
        after[NM_CHANNELS + c] += shares[1] * y;
        NM_UNROLL NM_EACH(term, NM_DRIFT_TERMS)
            moments[term * NM_CHANNELS + c] += term ? sum * powers[term] : sum;
    }
}

void nm_add_block(nm_window *window, uint32_t filled) {
    uint32_t number = (filled - 1) / NM_BLOCK, first = number * NM_BLOCK, rows = filled - first;
    /* Taking off the first sample keeps a large offset from costing precision. */
    if (!number) NM_EACH(c, NM_CHANNELS) window->first_twice[c] = 2.0f * window->block[0][c];
    for (uint32_t row = rows; row < NM_BLOCK; row++)
        NM_EACH(c, NM_CHANNELS) window->block[row][c] = 0.5f * window->first_twice[c];
    watch_levels(window, number, rows);

    float along = ((float)first + 0.5f * (float)rows) / NM_WINDOW_SAMPLES;
    int knot = (int)(along * NM_KNOTS);
    /* Alternate signs put the tone's bin in the middle of the transform. */
    float scale = (knot & 1 ? -2.0f : 2.0f) / NM_WINDOW_SAMPLES;
    float late = ((float)knot - along * NM_KNOTS) * scale, shares[2] = {scale + late, late};
    float turn[2], powers[NM_DRIFT_TERMS];
    nm_turn((uint32_t)((first * NM_PHASE_STEP + NM_FIRST_BLOCK_PHASE) >> 32), turn, turn + 1);
    NM_UNROLL NM_EACH(term, NM_DRIFT_TERMS)
        powers[term] = term ? powers[term - 1] * (along - 0.5f) : 1.0f;
    float *before = (float *)window->knots[nm_knot_slots[knot]];
    float *after = (float *)window->knots[nm_knot_slots[knot + 1]];
    demodulate((float *)window->block, window->first_twice, before, after, (float *)window->moments,
               turn, shares, powers);
}

/* A coarsely quantised sine also repeats its peak: frontend/health.py. */
static int sits_on_rail(const nm_rail *rail, float span) {
    float natural = nm_sqrt(nm_abs(rail->extreme - rail->next) / span) + NM_HEALTH_CLIP_SHARE;
    return span > 0.0f && (float)rail->repeats > NM_HEALTH_CLIP_COUNT + natural * (int)BLOCKS;
}

static uint8_t fault_of(const nm_window *window, int c) {
    const nm_rail *rails = window->rails[c];
    /* A missing sample shows in every sum, and a flat channel leaves each one zero. */
    float size = nm_abs(window->knots[0][0][c]) + nm_abs(window->knots[0][1][c]);
    NM_EACH(term, NM_DRIFT_TERMS) size += nm_abs(window->moments[term][c]);
    if (!(size + nm_abs(0.5f * window->first_twice[c]) < NM_HEALTH_LARGEST_SAMPLE))
        return NM_FAULT_MISSING;
    if (window->out_of_range[c]) return NM_FAULT_CLIPPED;
    float span = rails[1].extreme - rails[0].extreme;
    if (size == 0.0f && span == 0.0f) return NM_FAULT_FLAT;
    int clipped = sits_on_rail(rails, span) || sits_on_rail(rails + 1, span);
    return clipped ? NM_FAULT_CLIPPED : NM_FAULT_NONE;
}

/* The step between a coarse converter's codes, or 0 where the values seem continuous. A channel
 * whose rails show too little takes the largest step of the others, if they fit that. */
static void converter_steps(const nm_window *window, float *steps) {
    float gaps[NM_CHANNELS], largest = 0.0f;
    NM_EACH(c, NM_CHANNELS) {
        const nm_rail *low = window->rails[c], *high = low + 1;
        gaps[c] = nm_min(low->next - low->extreme, high->extreme - high->next);
        int coarse = low->repeats > 2 || high->repeats > 2 || high->next <= low->next;
        steps[c] = coarse && gaps[c] < NM_INFINITY ? gaps[c] : 0.0f;
        largest = nm_max(largest, steps[c]);
    }
    NM_EACH(c, NM_CHANNELS) {
        if (steps[c] == 0.0f && gaps[c] > 0.99f * largest) steps[c] = largest;
    }
}

/* A phase is stated for one frequency, so only a rig without one can follow a tone. */
static void refuse_if_too_far(nm_evidence *evidence, nm_fix *fix) {
    float margin = NM_THRESHOLD_FREQUENCY_TOLERANCE +
                   NM_THRESHOLD_CONTRADICTION_SIGMAS / nm_sqrt(evidence->snr);
    float reach = NM_HAS_PHASE ? 0.0f : NM_THRESHOLD_FREQUENCY_REACH;
    if (nm_abs(fix->frequency - NM_FREQUENCY) > (reach + margin) * NM_BIN_HERTZ) {
        fix->reason = NM_REASON_FREQUENCY;
        evidence->phase_margin = NM_NAN;
    }
}

void nm_close_window(nm_window *window, nm_evidence *evidence, nm_fix *fix) {
    NM_EACH(c, NM_CHANNELS) {
        if (nm_enabled[c]) fix->faults[c] = fault_of(window, c);
        if (nm_usable(fix, c)) continue;
        NM_EACH(knot, NM_KNOTS) window->knots[knot][0][c] = window->knots[knot][1][c] = 0.0f;
        NM_EACH(term, NM_DRIFT_TERMS) window->moments[term][c] = 0.0f;
    }
    nm_tone tone;
    nm_fix first = *fix;
    float steps[NM_CHANNELS];
    converter_steps(window, steps);
    nm_transform(window);
    nm_measure_tone(window->knots, fix, &tone);
    nm_tone_evidence(&tone, window->phase, 0.0f, steps, evidence, fix);
    int on_tone = !nm_is_nan(evidence->phase_margin);
    float offset = on_tone ? NM_NAN : nm_peak_offset(window->knots, evidence, fix);
    if (!nm_is_nan(offset)) {
        *fix = first;
        nm_shift_bins(window->knots, offset);
        nm_measure_tone(window->knots, fix, &tone);
        nm_tone_evidence(&tone, window->phase, offset, steps, evidence, fix);
        refuse_if_too_far(evidence, fix);
    }
    /* The knots are spent, so the noise samples take their place. */
    nm_copy(window->knots, tone.noise_bins, sizeof tone.noise_bins);
    evidence->noise_samples = (const float *)window->knots;
}
