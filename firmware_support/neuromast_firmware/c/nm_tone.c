/* Gather a window block by block, and judge its channels: frontend/vibrating.py. */
#include "nm_internal.h"

#define PICKS (NM_BLOCK > 1 ? 2u : 1u)
#define BLOCKS ((NM_WINDOW_SAMPLES + NM_BLOCK - 1) / NM_BLOCK)

void nm_open_window(nm_window *window) {
    nm_fill(window->knots, 0, sizeof window->knots);
    nm_fill(window->moments, 0, sizeof window->moments);
    nm_fill(window->out_of_range, 0, sizeof window->out_of_range);
    nm_fill(window->missing, 0, sizeof window->missing);
    nm_fill(window->roughness, 0, sizeof window->roughness);
    window->hole_count = 0;
    NM_EACH(c, NM_CHANNELS) NM_EACH(side, 2) {
        nm_rail *rail = &window->rails[c][side];
        rail->extreme = rail->next = side ? -NM_INFINITY : NM_INFINITY;
        rail->repeats = 0;
    }
}

/* For a value beyond the rail's `next`. `outward` is -1 at the low rail, and 1 at the high one. */
NM_RARE void touch_rail(nm_rail *rail, float value, float outward) {
    if (!(nm_abs(value) < NM_HEALTH_LARGEST_SAMPLE)) return;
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

/* A stated range is tested on every sample. An unstated one is sought in a few samples of each
 * block, picked by the golden ratio so that no tone keeps step with them. */
static void watch_levels(nm_window *window, uint32_t number, uint32_t rows) {
    for (uint32_t pick = 0; pick < PICKS && pick < rows; pick++) {
        const uint32_t first = pick * rows / PICKS, count = (pick + 1) * rows / PICKS - first;
        const uint32_t golden = (number * PICKS + pick) * 40503u & 0xffffu;
        const float *picked = window->block[first + (golden * count >> 16)];
        NM_UNROLL NM_EACH(c, NM_CHANNELS) {
            nm_rail *rails = window->rails[c];
            float value = picked[c];
            if (value < rails[0].next) touch_rail(rails, value, -1.0f);
            if (value > rails[1].next) touch_rail(rails + 1, value, 1.0f);
        }
        if (pick) continue;
        NM_UNROLL NM_EACH(c, NM_CHANNELS) {
            const float jump = picked[c] - window->last_pick[c];
            window->last_pick[c] = picked[c];
            window->roughness[c] += jump * jump;
        }
    }
#if NM_HAS_RANGES
    NM_EACH(c, NM_CHANNELS) {
        float low = nm_ranges[0][c], high = nm_ranges[1][c];
        for (uint32_t row = 0; row < rows; row++) {
            float value = window->block[row][c];
            if (value <= low || value >= high)
                window->out_of_range[c] |= nm_abs(value) < NM_HEALTH_LARGEST_SAMPLE;
        }
    }
#endif
}

/* Goes on from the channel at which the demodulation met a missing sample. */
NM_RARE void demodulate_with_holes(nm_window *window, uint32_t number, uint32_t rows, int c) {
    float twice[NM_CHANNELS];
    nm_copy(twice, window->first_twice, sizeof twice);
    while (c < NM_CHANNELS) {
        for (int k = c; k < c + NM_DEMODULATED_TOGETHER; k++) {
            nm_blank_holes(window, number, rows, k);
            twice[k] = 2.0f * nm_reference(window, k);
        }
        c = nm_demodulate(window, number, twice, c, 1);
    }
}

void nm_add_block(nm_window *window, uint32_t filled) {
    const uint32_t number = (filled - 1) / NM_BLOCK, rows = filled - number * NM_BLOCK;
    /* Taking off the first sample keeps a large offset from costing precision. */
    if (!number) NM_EACH(c, NM_CHANNELS) window->first_twice[c] = 2.0f * window->block[0][c];
    if (!number) nm_copy(window->last_pick, window->block[0], sizeof window->last_pick);
    for (uint32_t row = rows; row < NM_BLOCK; row++)
        NM_EACH(c, NM_CHANNELS) window->block[row][c] = 0.5f * window->first_twice[c];
    watch_levels(window, number, rows);
    const int done = nm_demodulate(window, number, window->first_twice, 0, 0);
    if (done < NM_CHANNELS) demodulate_with_holes(window, number, rows, done);
}

/* The lesser gap beside a channel's two extremes. */
static float least_gap(const nm_rail *rails) {
    return nm_min(rails[0].next - rails[0].extreme, rails[1].extreme - rails[1].next);
}

/* A coarsely quantised sine also repeats its peak: frontend/health.py. */
static int sits_on_a_rail(const nm_rail *rails, float span) {
    const float repeats = nm_max((float)rails[0].repeats, (float)rails[1].repeats);
    const float natural = nm_sqrt(least_gap(rails) / span) + NM_HEALTH_CLIP_SHARE;
    return span > 0.0f && repeats > NM_HEALTH_CLIP_COUNT + natural * (int)(PICKS * BLOCKS);
}

static uint8_t fault_of(const nm_window *window, int c) {
    const nm_rail *rails = window->rails[c];
    if (window->missing[c] > NM_MOST_BRIDGED) return NM_FAULT_MISSING;
    /* A flat channel leaves every sum zero. */
    float size = nm_abs(window->knots[0][0][c]) + nm_abs(window->knots[0][1][c]);
    NM_EACH(term, NM_DRIFT_TERMS) size += nm_abs(window->moments[term][c]);
    if (!(size + nm_abs(0.5f * window->first_twice[c]) < NM_HEALTH_LARGEST_SAMPLE))
        return NM_FAULT_MISSING;
    if (window->out_of_range[c]) return NM_FAULT_CLIPPED;
    float span = rails[1].extreme - rails[0].extreme;
    if (size == 0.0f && span == 0.0f) return NM_FAULT_FLAT;
    return sits_on_a_rail(rails, span) ? NM_FAULT_CLIPPED : NM_FAULT_NONE;
}

/* The step between a coarse converter's codes, or 0 where the values seem continuous. A channel
 * whose rails show too little takes the largest step of the others, if they fit that. */
static void converter_steps(const nm_window *window, float *steps) {
    float gaps[NM_CHANNELS], largest = 0.0f;
    NM_EACH(c, NM_CHANNELS) {
        const nm_rail *low = window->rails[c], *high = low + 1;
        gaps[c] = least_gap(low);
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

/* Whether the jumps between picks hold far more power than the noise beside the tone. The samples
 * are gone, so hum cannot be told from a source. A lost pick leaves NaN, which shows nothing. */
static int has_other_tone(const nm_window *window, const nm_evidence *evidence, const nm_fix *fix) {
    int loud = 0;
    NM_EACH(c, NM_CHANNELS) {
        const float noise = evidence->noise[c] / (NM_NOISE_FACTOR * nm_inverse_gains[c]);
        const float expected = 2.0f * noise * noise * (float)BLOCKS;
        const float drift = window->last_pick[c] - nm_reference(window, c);
        const float power = window->roughness[c] - drift * drift / (float)BLOCKS;
        loud += nm_usable(fix, c) && power > NM_MOVING_VIBRATION_ROUGHNESS * expected;
    }
    return loud > NM_MOVING_VIBRATION_CHANNELS && !NM_BACKGROUNDS;
}

void nm_close_window(nm_state *state, nm_window *window, nm_fix *fix) {
    nm_evidence *evidence = &state->evidence;
    nm_tone_work *work = &state->work.tone;
    nm_tone *tone = &work->tone;
    if (window->hole_count) nm_bridge_holes(window, work);
    NM_EACH(c, NM_CHANNELS) {
        if (nm_enabled[c]) fix->faults[c] = fault_of(window, c);
        if (nm_usable(fix, c)) continue;
        NM_EACH(knot, NM_KNOTS) window->knots[knot][0][c] = window->knots[knot][1][c] = 0.0f;
        NM_EACH(term, NM_DRIFT_TERMS) window->moments[term][c] = 0.0f;
    }
    float *steps = work->steps;
    work->first = *fix;
    converter_steps(window, steps);
    nm_transform(window);
    nm_measure_tone(window->knots, fix, work);
    nm_tone_evidence(tone, window->phase, 0.0f, steps, evidence, fix);
    int on_tone = !nm_is_nan(evidence->phase_margin);
    float offset = on_tone ? NM_NAN : nm_peak_offset(window->knots, evidence, fix, (nm_bin *)work->views);
    if (!nm_is_nan(offset)) {
        *fix = work->first;
        nm_shift_bins(window->knots, offset, work->shifting);
        nm_measure_tone(window->knots, fix, work);
        nm_tone_evidence(tone, window->phase, offset, steps, evidence, fix);
        refuse_if_too_far(evidence, fix);
    }
    evidence->other_tone = has_other_tone(window, evidence, fix);
    /* The knots are spent, so the noise samples take their place. */
    nm_copy(window->knots, tone->noise_bins, sizeof tone->noise_bins);
    evidence->noise_samples = (const float *)window->knots;
}
