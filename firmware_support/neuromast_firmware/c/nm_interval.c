/* Evidence of a moving source, each channel's mean over one fix interval: frontend/moving.py. */
#include "nm_internal.h"

void nm_open_window(nm_window *window) {
    nm_fill(window, 0, sizeof *window);
    NM_EACH(c, NM_CHANNELS) {
        window->last[c] = NM_NAN;
        window->lowest[c] = NM_INFINITY;
        window->highest[c] = -NM_INFINITY;
    }
}

void nm_add_sample(nm_window *window, const float *sample) {
    window->filled++;
    NM_EACH(c, NM_CHANNELS) {
        float value = sample[c], jump = value - window->last[c];
        window->last[c] = NM_NAN;
        if (!(nm_abs(value) < NM_INFINITY)) continue;
        window->last[c] = value;
        window->counts[c]++;
        window->sums[c] += value - nm_offsets[c];
        window->lowest[c] = nm_min(window->lowest[c], value);
        window->highest[c] = nm_max(window->highest[c], value);
        if (!nm_is_nan(jump)) window->roughness[c] += jump * jump;
    }
}

static uint8_t level_fault(const nm_window *window, int c) {
    float lowest = window->lowest[c], highest = window->highest[c];
    if (2 * window->counts[c] < window->filled) return NM_FAULT_MISSING;
    if (!(nm_max(highest, -lowest) < NM_HEALTH_LARGEST_SAMPLE)) return NM_FAULT_MISSING;
    if (lowest <= nm_ranges[0][c] || highest >= nm_ranges[1][c]) return NM_FAULT_CLIPPED;
    return lowest == 0.0f && highest == 0.0f ? NM_FAULT_FLAT : NM_FAULT_NONE;
}

static void judge_roughness(const nm_window *window, nm_evidence *evidence, nm_fix *fix) {
    float kept[NM_CHANNELS], signal = 0.0f;
    int count = 0;
    NM_EACH(c, NM_CHANNELS) {
        if (!nm_usable(fix, c)) continue;
        float mean = window->sums[c] / (float)window->counts[c];
        kept[count++] = window->roughness[c];
        signal = nm_max(signal, mean * mean);
    }
    float typical = nm_median(kept, count), length = (float)window->filled;
    float most =
        nm_max(NM_MOVING_NOISY_ROUGHNESS * typical, NM_MOVING_NOISY_SHARE * signal * length);
    float noise = nm_sqrt(typical / (2 * length * (length - 1)) + NM_HEALTH_ROUNDING * signal);
    evidence->has_noise = !NM_HAS_NOISE;
    NM_EACH(c, NM_CHANNELS) {
        evidence->noise[c] = noise * nm_abs(nm_inverse_gains[c]);
        if (!nm_usable(fix, c) || !(typical > 0.0f)) continue;
        if (window->roughness[c] == 0.0f) fix->faults[c] = NM_FAULT_FLAT;
        if (window->roughness[c] > most) fix->faults[c] = NM_FAULT_NOISY;
    }
}

void nm_close_window(nm_window *window, nm_evidence *evidence, nm_fix *fix) {
    NM_EACH(c, NM_CHANNELS) {
        evidence->values[c] = window->sums[c] / (float)window->counts[c] * nm_inverse_gains[c];
        if (nm_enabled[c]) fix->faults[c] = level_fault(window, c);
    }
    if (NM_WINDOW_SAMPLES >= NM_MOVING_JUDGED_SAMPLES) judge_roughness(window, evidence, fix);
    NM_EACH(c, NM_CHANNELS) {
        if (!nm_usable(fix, c)) evidence->values[c] = NM_NAN;
    }
    fix->reason = nm_gap_code(fix->faults);
}
