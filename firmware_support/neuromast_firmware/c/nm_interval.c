/* Evidence of a moving source, from one fix interval: frontend/moving.py.
 *
 * Sums are taken about each channel's first sample, so a static pressure costs no precision.
 */
#include "nm_internal.h"

/* Unrolled further, a block's values would spill from the registers. */
#ifdef __GNUC__
#define NM_UNROLL_8 _Pragma("GCC unroll 8")
#else
#define NM_UNROLL_8
#endif

void nm_open_window(nm_window *window) {
    window->filled = 0;
    NM_UNROLL_4 NM_EACH(c, NM_CHANNELS) {
        nm_sums *sums = &window->sums[c];
        sums->count = sums->clipped = 0;
        sums->least_jump = UINT32_MAX;
        sums->first = sums->roughness = sums->excess = sums->squares = sums->moment = 0.0f;
        sums->last = NM_NAN;
    }
}

/* Unless `careful`, the value must be there, and follow one that was. */
NM_INLINE void add_value(nm_sums *sums, int c, float value, uint32_t tick, int careful) {
    if (careful && !(nm_abs(value) < NM_INFINITY)) {
        sums->last = NM_NAN;
        return;
    }
    if (careful && !sums->count) sums->first = value;
    if (careful && nm_is_nan(sums->last)) sums->last = value;
    const float excess = value - sums->first, jump = value - sums->last;
    sums->count++;
    sums->last = value;
    sums->excess += excess;
    sums->squares += excess * excess;
    sums->roughness += jump * jump;
    if (NM_HAS_DELAYS) sums->moment += excess * (float)tick;
    if (NM_HAS_RANGES) sums->clipped |= value <= nm_ranges[0][c] || value >= nm_ranges[1][c];
    /* Magnitudes order as their bits do. Taking one off sends a jump of zero to the far end. */
    const uint32_t size = 2 * nm_bits(jump) - 1;
    sums->least_jump = size < sums->least_jump ? size : sums->least_jump;
}

NM_RARE void add_with_care(nm_window *window, int c, uint32_t rows) {
    for (uint32_t row = 0; row < rows; row++)
        add_value(&window->sums[c], c, window->block[row][c], window->filled - rows + row, 1);
}

/* Channel by channel, the sums stay in registers. A missing value shows in them afterwards. */
NM_RARE void add_block(nm_window *window) {
    NM_EACH(c, NM_CHANNELS) {
        nm_sums sums = window->sums[c];
        if (!sums.count) sums.first = sums.last = window->block[0][c];
        NM_UNROLL_8 for (uint32_t row = 0; row < NM_BLOCK; row++)
            add_value(&sums, c, window->block[row][c], window->filled - NM_BLOCK + row, 0);
        if (sums.squares + sums.roughness < NM_INFINITY)
            window->sums[c] = sums;
        else
            add_with_care(window, c, NM_BLOCK);
    }
}

void nm_add_sample(nm_window *window, const float *sample) {
    /* As a struct it is known to be aligned, and is copied several words at a time. */
    typedef struct { float values[NM_CHANNELS]; } whole;
    *(whole *)window->block[window->filled++ % NM_BLOCK] = *(const whole *)sample;
    if (window->filled % NM_BLOCK == 0) add_block(window);
}

static uint8_t level_fault(const nm_sums *sums, uint32_t filled) {
    const float size = nm_abs(sums->first) + nm_sqrt(sums->squares);
    if (2 * sums->count < filled || !(size < NM_HEALTH_LARGEST_SAMPLE)) return NM_FAULT_MISSING;
    if (sums->clipped) return NM_FAULT_CLIPPED;
    return size == 0.0f ? NM_FAULT_FLAT : NM_FAULT_NONE;
}

/* Flag the flat and noisy channels of one kind, and measure their noise. */
static void judge_kind(nm_window *window, int kind, nm_evidence *evidence, nm_fix *fix) {
    /* The block is spent, so it holds what is sorted. Export gives it at least three rows. */
    float *in_units = window->block[0], *in_samples = window->block[1], *values = window->block[2];
    const float length = (float)window->filled;
    uint32_t least_jump = UINT32_MAX;
    int peers = 0, is_pressure = 0, rough = 0;
    NM_UNROLL_4 NM_EACH(c, NM_CHANNELS) {
        const nm_sums *sums = &window->sums[c];
        if (NM_KINDS > 1 && nm_kind[c] != kind) continue;
        least_jump = sums->least_jump < least_jump ? sums->least_jump : least_jump;
        is_pressure = NM_HAS_PRESSURE && nm_is_pressure[c];
        if (!nm_usable(fix, c)) continue;
        if (!NM_EVEN_GAINS) in_samples[peers] = sums->roughness;
        in_units[peers] = sums->roughness * nm_inverse_gains[c] * nm_inverse_gains[c];
        values[peers++] = evidence->values[c];
    }
    const float step = nm_from_bits((least_jump + 1) / 2), typical = nm_median(in_units, peers);
    /* With even gains, one noise in the samples' unit is one in m/s or Pa too. */
    const float shared = NM_HAS_NOISE || NM_EVEN_GAINS ? 0.0f : nm_median(in_samples, peers);
    /* The static part of a pressure is no signal. */
    const float level = is_pressure ? nm_median(values, peers) : 0.0f;
    float signal = 0.0f;
    NM_UNROLL_4 NM_EACH(k, peers) signal = nm_max(signal, (values[k] - level) * (values[k] - level));
    const float most =
        nm_max(NM_MOVING_NOISY_ROUGHNESS * typical, NM_MOVING_NOISY_SHARE * signal * length);
    NM_UNROLL_4 NM_EACH(c, NM_CHANNELS) {
        if (NM_KINDS > 1 && nm_kind[c] != kind) continue;
        const float own = window->sums[c].roughness;
        const float power = nm_inverse_gains[c] * nm_inverse_gains[c];
        const int alike = !NM_EVEN_GAINS && own < NM_MOVING_AMPLIFIED * shared &&
                          shared < NM_MOVING_AMPLIFIED * own;
        float variance = (alike ? shared * power : typical) / (2 * length * (length - 1));
        variance = NM_HAS_NOISE ? nm_expected_variance[c] : variance + NM_HEALTH_ROUNDING * signal;
        /* Noise of two steps dithers the converter's bias away to less than float32 holds. */
        if (own < 8 * length * step * step)
            variance += power * nm_quantisation_variance(step, own / (2 * length));
        evidence->noise[c] = nm_sqrt(variance);
        const int is_rough = own * power > NM_MOVING_VIBRATION_ROUGHNESS * typical;
        if (!(is_rough || own == 0.0f) || !nm_usable(fix, c) || !(typical > 0.0f)) continue;
        if (own == 0.0f) fix->faults[c] = NM_FAULT_FLAT;
        if (own * power > most) fix->faults[c] = NM_FAULT_NOISY;
        rough += is_rough;
    }
    evidence->excess_noise |= rough > NM_MOVING_VIBRATION_CHANNELS && !NM_LEARNT_PATTERNS;
}

/* By how much a channel's delay has raised its mean, in the samples' unit. */
static float delay_error(const nm_window *window, int c) {
    const nm_sums *sums = &window->sums[c];
    const float length = (float)window->filled;
    if (!NM_HAS_DELAYS || sums->count < window->filled || window->filled < 2) return 0.0f;
    float moment = sums->moment - 0.5f * (length - 1) * sums->excess;
    return 12 * moment / (length * (length * length - 1)) * nm_delay_samples[c];
}

void nm_close_window(nm_state *state, nm_window *window, nm_fix *fix) {
    nm_evidence *evidence = &state->evidence;
    const uint32_t rest = window->filled % NM_BLOCK;
    NM_EACH(c, rest ? NM_CHANNELS : 0) add_with_care(window, c, rest);
    NM_UNROLL_4 NM_EACH(c, NM_CHANNELS) {
        const nm_sums *sums = &window->sums[c];
        float count = (float)sums->count, mean = sums->excess / count;
        float variance = nm_max(sums->squares / count - mean * mean, 0.0f);
        evidence->fluctuation[c] = nm_sqrt(variance) * nm_abs(nm_inverse_gains[c]);
        evidence->origin[c] = sums->first;
        evidence->excess[c] = (mean - delay_error(window, c)) * nm_inverse_gains[c];
        evidence->values[c] =
            (sums->first - nm_offsets[c]) * nm_inverse_gains[c] + evidence->excess[c];
        if (nm_enabled[c]) fix->faults[c] = level_fault(sums, window->filled);
    }
    if (NM_WINDOW_SAMPLES >= NM_MOVING_JUDGED_SAMPLES) {
        evidence->has_noise = 1;
        NM_EACH(kind, NM_KINDS) judge_kind(window, kind, evidence, fix);
    }
    NM_UNROLL_4 NM_EACH(c, NM_CHANNELS) {
        if (!nm_usable(fix, c)) evidence->values[c] = NM_NAN;
    }
    fix->reason = nm_gap_code(fix->faults);
}
