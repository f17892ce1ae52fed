/* Evidence of a moving source, from one fix interval: frontend/moving.py.
 *
 * Sums are taken about each channel's first sample, so a static pressure costs no precision.
 */
#include "nm_internal.h"

void nm_open_window(nm_window *window) {
    nm_fill(window, 0, sizeof *window);
    NM_EACH(c, NM_CHANNELS) {
        window->last[c] = NM_NAN;
        window->lowest[c] = window->least_jump[c] = NM_INFINITY;
        window->highest[c] = -NM_INFINITY;
    }
}

void nm_add_sample(nm_window *window, const float *sample) {
    const float tick = (float)window->filled++;
    NM_EACH(c, NM_CHANNELS) {
        float value = sample[c], jump = value - window->last[c];
        window->last[c] = NM_NAN;
        if (!(nm_abs(value) < NM_INFINITY)) continue;
        window->last[c] = value;
        if (!window->counts[c]++) window->first[c] = value;
        float excess = value - window->first[c];
        window->sums[c] += excess;
        window->squares[c] += excess * excess;
        if (NM_HAS_DELAYS) window->moments[c] += excess * tick;
        window->lowest[c] = nm_min(window->lowest[c], value);
        window->highest[c] = nm_max(window->highest[c], value);
        if (!(nm_abs(jump) > 0.0f)) continue;
        window->roughness[c] += jump * jump;
        window->least_jump[c] = nm_min(window->least_jump[c], nm_abs(jump));
    }
}

static uint8_t level_fault(const nm_window *window, int c) {
    float lowest = window->lowest[c], highest = window->highest[c];
    if (2 * window->counts[c] < window->filled) return NM_FAULT_MISSING;
    if (!(nm_max(highest, -lowest) < NM_HEALTH_LARGEST_SAMPLE)) return NM_FAULT_MISSING;
    if (lowest <= nm_ranges[0][c] || highest >= nm_ranges[1][c]) return NM_FAULT_CLIPPED;
    return lowest == 0.0f && highest == 0.0f ? NM_FAULT_FLAT : NM_FAULT_NONE;
}

static int is_peer(const nm_fix *fix, int c, int kind) {
    return nm_kind[c] == kind && nm_usable(fix, c);
}

static float median_of_kind(const float *values, const nm_fix *fix, int kind) {
    float kept[NM_CHANNELS];
    int count = 0;
    NM_EACH(c, NM_CHANNELS) {
        if (is_peer(fix, c, kind)) kept[count++] = values[c];
    }
    return nm_median(kept, count);
}

/* Flag the flat and noisy channels of one kind, and measure their noise. */
static void judge_kind(const nm_window *window, int kind, nm_evidence *evidence, nm_fix *fix) {
    const float length = (float)window->filled;
    float roughness[NM_CHANNELS], level = 0.0f, signal = 0.0f, step = NM_INFINITY;
    int is_pressure = 0, rough = 0;
    NM_EACH(c, NM_CHANNELS) {
        roughness[c] = window->roughness[c] * nm_inverse_gains[c] * nm_inverse_gains[c];
        if (nm_kind[c] == kind) step = nm_min(step, window->least_jump[c]);
        is_pressure |= nm_kind[c] == kind && nm_is_pressure[c];
    }
    const float typical = median_of_kind(roughness, fix, kind);
    const float in_samples = median_of_kind(window->roughness, fix, kind);
    /* The static part of a pressure is no signal. */
    if (is_pressure) level = median_of_kind(evidence->values, fix, kind);
    NM_EACH(c, NM_CHANNELS) {
        float value = evidence->values[c] - level;
        if (is_peer(fix, c, kind)) signal = nm_max(signal, value * value);
    }
    const float most =
        nm_max(NM_MOVING_NOISY_ROUGHNESS * typical, NM_MOVING_NOISY_SHARE * signal * length);
    NM_EACH(c, NM_CHANNELS) {
        if (nm_kind[c] != kind) continue;
        float expected = in_samples * nm_inverse_gains[c] * nm_inverse_gains[c];
        int alike = roughness[c] < NM_MOVING_AMPLIFIED * expected &&
                    expected < NM_MOVING_AMPLIFIED * roughness[c];
        float variance = (alike ? expected : typical) / (2 * length * (length - 1));
        variance = NM_HAS_NOISE ? nm_expected_variance[c] : variance + NM_HEALTH_ROUNDING * signal;
        if (step < NM_INFINITY) {
            float own_step = step * nm_abs(nm_inverse_gains[c]);
            variance += nm_quantisation_variance(own_step, roughness[c] / (2 * length));
        }
        evidence->noise[c] = nm_sqrt(variance);
        if (!nm_usable(fix, c) || !(typical > 0.0f)) continue;
        if (roughness[c] == 0.0f) fix->faults[c] = NM_FAULT_FLAT;
        if (roughness[c] > most) fix->faults[c] = NM_FAULT_NOISY;
        rough += roughness[c] > NM_MOVING_VIBRATION_ROUGHNESS * typical;
    }
    evidence->excess_noise |= rough > NM_MOVING_VIBRATION_CHANNELS && !NM_LEARNT_PATTERNS;
}

/* By how much a channel's delay has raised its mean, in the samples' unit. */
static float delay_error(const nm_window *window, int c) {
    const float length = (float)window->filled;
    if (!NM_HAS_DELAYS || window->counts[c] < window->filled || window->filled < 2) return 0.0f;
    float moment = window->moments[c] - 0.5f * (length - 1) * window->sums[c];
    return 12 * moment / (length * (length * length - 1)) * nm_delay_samples[c];
}

void nm_close_window(nm_state *state, nm_window *window, nm_fix *fix) {
    nm_evidence *evidence = &state->evidence;
    NM_EACH(c, NM_CHANNELS) {
        float count = (float)window->counts[c], mean = window->sums[c] / count;
        float variance = nm_max(window->squares[c] / count - mean * mean, 0.0f);
        evidence->fluctuation[c] = nm_sqrt(variance) * nm_abs(nm_inverse_gains[c]);
        evidence->origin[c] = window->first[c];
        evidence->excess[c] = (mean - delay_error(window, c)) * nm_inverse_gains[c];
        evidence->values[c] =
            (window->first[c] - nm_offsets[c]) * nm_inverse_gains[c] + evidence->excess[c];
        if (nm_enabled[c]) fix->faults[c] = level_fault(window, c);
    }
    if (NM_WINDOW_SAMPLES >= NM_MOVING_JUDGED_SAMPLES) {
        evidence->has_noise = 1;
        NM_EACH(kind, NM_KINDS) judge_kind(window, kind, evidence, fix);
    }
    NM_EACH(c, NM_CHANNELS) {
        if (!nm_usable(fix, c)) evidence->values[c] = NM_NAN;
    }
    fix->reason = nm_gap_code(fix->faults);
}
