/* Demodulate a window as its samples come, and judge its channels: frontend/vibrating.py.
 *
 * The samples are not kept. Each block is demodulated exactly, and shared between the two nearest
 * of NM_KNOTS knots along the window. Their sum is the tone's bin, and their transform is close to
 * the bins beside it.
 */
#include "nm_internal.h"

#define PAIRS ((NM_BLOCK + 1) / 2)
#define BLOCKS ((NM_WINDOW_SAMPLES + NM_BLOCK - 1) / NM_BLOCK)

void nm_open_window(nm_window *window, uint64_t start) {
    window->start = start;
    window->filled = 0;
    nm_fill(window->knots, 0, sizeof window->knots);
    nm_fill(window->moments, 0, sizeof window->moments);
    nm_fill(window->out_of_range, 0, sizeof window->out_of_range);
    NM_EACH(c, NM_CHANNELS) NM_EACH(side, 2) {
        nm_rail empty = {-NM_INFINITY, -NM_INFINITY, 0};
        window->rails[c][side] = empty;
    }
}

NM_INLINE void watch_rail(nm_rail *rail, float value) {
    if (!(value > rail->next)) return;
    if (value > rail->extreme) {
        rail->next = rail->extreme;
        rail->extreme = value;
        rail->repeats = 1;
    } else if (value == rail->extreme) {
        rail->repeats++;
    } else {
        rail->next = value;
    }
}

/* A stated range is tested on every sample. An unstated one is sought in one sample of each
 * block, picked by the golden ratio so that no tone keeps step with it. */
static void watch_levels(nm_window *window, uint32_t number, uint32_t rows) {
    const float *picked = window->block[(number * 40503u & 0xffffu) * rows >> 16];
    NM_EACH(c, NM_CHANNELS) {
        watch_rail(&window->rails[c][0], -picked[c]);
        watch_rail(&window->rails[c][1], picked[c]);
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

void nm_add_block(nm_window *window) {
    uint32_t number = (window->filled - 1) / NM_BLOCK, first = number * NM_BLOCK;
    uint32_t rows = window->filled - first;
    /* Taking off the first sample keeps a large offset from costing precision. */
    if (!number) nm_copy(window->reference, window->block[0], sizeof window->reference);
    for (uint32_t row = rows; row < NM_BLOCK; row++)
        nm_copy(window->block[row], window->reference, sizeof window->reference);
    watch_levels(window, number, rows);

    float cosine, sine, along = ((float)first + 0.5f * (float)rows) / NM_WINDOW_SAMPLES;
    nm_turn((uint32_t)((first * NM_PHASE_STEP + NM_FIRST_BLOCK_PHASE) >> 32), &cosine, &sine);
    int knot = (int)(along * NM_KNOTS);
    /* Alternate signs put the tone's bin in the middle of the transform. */
    float scale = (knot & 1 ? -2.0f : 2.0f) / NM_WINDOW_SAMPLES, time = along - 0.5f;
    float late = ((float)knot - along * NM_KNOTS) * scale, early = scale + late;
    float *restrict before = window->knots[nm_knot_slots[knot]][0];
    float *restrict after = window->knots[nm_knot_slots[knot + 1]][0];
    NM_EACH(c, NM_CHANNELS) {
        float twice = 2.0f * window->reference[c], real = -0.0f, imaginary = -0.0f, sum = -0.0f;
        NM_UNROLL NM_EACH(pair, PAIRS) {
            float a = window->block[pair][c], b = window->block[NM_BLOCK - 1 - pair][c];
            float even = a + b - twice;
            sum += even;
            real += even * nm_demodulation[pair][0];
            imaginary += (a - b) * nm_demodulation[pair][1];
        }
        float x = real * cosine + imaginary * sine, y = imaginary * cosine - real * sine;
        before[c] += early * x;
        before[NM_CHANNELS + c] += early * y;
        after[c] += late * x;
        after[NM_CHANNELS + c] += late * y;
        NM_UNROLL NM_EACH(term, NM_DRIFT_TERMS) {
            window->moments[term][c] += sum;
            sum *= time;
        }
    }
}

/* A coarsely quantised sine also repeats its peak: frontend/health.py. */
static int sits_on_rail(const nm_rail *rail, float span) {
    float natural = nm_sqrt((rail->extreme - rail->next) / span) + NM_HEALTH_CLIP_SHARE;
    return span > 0.0f && (float)rail->repeats > NM_HEALTH_CLIP_COUNT + natural * (int)BLOCKS;
}

static uint8_t fault_of(const nm_window *window, int c) {
    const nm_rail *rails = window->rails[c];
    float size = nm_abs(window->moments[0][c]);
    NM_UNROLL NM_EACH(knot, NM_KNOTS)
        size += nm_abs(window->knots[knot][0][c]) + nm_abs(window->knots[knot][1][c]);
    if (!(size + nm_abs(window->reference[c]) < NM_HEALTH_LARGEST_SAMPLE)) return NM_FAULT_MISSING;
    if (window->out_of_range[c]) return NM_FAULT_CLIPPED;
    if (size == 0.0f) return NM_FAULT_FLAT;
    float span = rails[0].extreme + rails[1].extreme;
    int clipped = sits_on_rail(rails, span) || sits_on_rail(rails + 1, span);
    return clipped ? NM_FAULT_CLIPPED : NM_FAULT_NONE;
}

void nm_close_window(nm_window *window, nm_evidence *evidence, nm_fix *fix) {
    if (window->filled % NM_BLOCK) nm_add_block(window);
    NM_EACH(c, NM_CHANNELS) {
        if (nm_enabled[c]) fix->faults[c] = fault_of(window, c);
        if (nm_usable(fix, c)) continue;
        NM_EACH(knot, NM_KNOTS) window->knots[knot][0][c] = window->knots[knot][1][c] = 0.0f;
        NM_EACH(term, NM_DRIFT_TERMS) window->moments[term][c] = 0.0f;
    }
    nm_tone tone;
    nm_measure_tone(window, fix, &tone, evidence);
    nm_weigh(&tone, window->start, evidence, fix);
}
