/* Cut a stream into the spans behind each fix, and hand each to the method: frontend/stream.py. */
#include "nm_internal.h"

/* Long division, which spares a 32-bit processor the compiler's support library. */
static uint64_t divide(uint64_t value, uint64_t divisor, uint64_t *remainder) {
    uint64_t rest = 0;
    NM_EACH(bit, 64) {
        rest = rest << 1 | value >> 63;
        value <<= 1;
        if (rest >= divisor) {
            rest -= divisor;
            value |= 1;
        }
    }
    *remainder = rest;
    return value;
}

static void open_window(nm_state *state) {
    nm_window *window = &state->windows[(state->oldest + state->open++) % NM_WINDOWS];
    uint32_t hop = NM_HOP_WHOLE + (state->remainder + NM_HOP_REST) / NM_HOP_PARTS;
    nm_open_window(window);
#if NM_VIBRATING
    window->start = state->index;
    window->phase = (uint32_t)(state->next_phase >> 32);
    state->next_phase += hop * NM_PHASE_STEP;
#endif
    state->remainder = (state->remainder + NM_HOP_REST) % NM_HOP_PARTS;
    state->next_start += hop;
}

/* Open a window if one is due, and find the next sample at which a block or a window ends. */
static void look_ahead(nm_state *state) {
    if (state->index == state->next_start) open_window(state);
    uint32_t wait = state->next_start - state->index;
#if NM_VIBRATING
    for (uint32_t k = 0; k < NM_WINDOWS && k < state->open; k++) {
        uint32_t filled = state->index - state->windows[(state->oldest + k) % NM_WINDOWS].start;
        if (wait > NM_BLOCK - filled % NM_BLOCK) wait = NM_BLOCK - filled % NM_BLOCK;
        if (wait > NM_WINDOW_SAMPLES - filled) wait = NM_WINDOW_SAMPLES - filled;
    }
#endif
    state->next_event = state->index + wait;
}

nm_status nm_init(nm_state *state, int method, uint32_t first_index) {
    if (!state) return NM_BAD_ARGUMENT;
    if (method < 0 || method >= NM_METHOD_COUNT) return NM_NO_SUCH_METHOD;
    nm_fill(state, 0, sizeof *state);
    state->method = method;
    state->index = first_index;
    /* Window k starts at sample floor(k * hop + 1/2), with hop counted in NM_HOP_PARTS. */
    const uint64_t hop = (uint64_t)NM_HOP_WHOLE * NM_HOP_PARTS + NM_HOP_REST;
    uint64_t behind, remainder;
    divide((uint64_t)first_index * NM_HOP_PARTS + hop - NM_HOP_PARTS / 2, hop, &behind);
    uint64_t start = first_index + divide(behind ? hop - behind : 0, NM_HOP_PARTS, &remainder);
    state->next_start = (uint32_t)start;
    state->remainder = (uint32_t)remainder;
#if NM_VIBRATING
    state->next_phase = start * NM_PHASE_STEP + NM_CENTRE_PHASE;
    nm_start_phase(&state->phase_monitor, (uint32_t)start);
#endif
    look_ahead(state);
    return NM_OK;
}

static void start_fix(nm_evidence *evidence, nm_fix *fix, uint32_t index) {
    evidence->has_noise = evidence->noise_sample_count = evidence->excess_noise = 0;
    evidence->is_signed = !NM_VIBRATING || NM_HAS_PHASE;
    fix->index = index;
    fix->reason = NM_REASON_OK;
    NM_EACH(i, 3) fix->position[i] = fix->own_velocity[i] = NM_NAN;
    NM_EACH(i, 6) fix->covariance[i] = fix->own_covariance[i] = NM_NAN;
    fix->azimuth = fix->strength = fix->snr_db = NM_NAN;
    fix->frequency = NM_FREQUENCY;
    nm_fill(fix->faults, 0, sizeof fix->faults);
}

NM_RARE void finish_window(nm_state *state, nm_fix *fix) {
    nm_evidence *evidence = &state->evidence;
    start_fix(evidence, fix, state->index - 1);
    nm_close_window(state, &state->windows[state->oldest], fix);
    nm_own_velocity(&state->work.own, &state->windows[state->oldest], evidence, fix);
#if NM_VIBRATING
    if (NM_HAS_PHASE) nm_monitor_phase(&state->phase_monitor, evidence, fix);
#endif
    state->oldest = (state->oldest + 1) % NM_WINDOWS;
    state->open--;
    nm_estimate(state, evidence, fix);
}

NM_RARE nm_status on_event(nm_state *state, nm_fix *fix) {
    int full = !NM_VIBRATING && state->open;
#if NM_VIBRATING
    for (uint32_t k = 0; k < NM_WINDOWS && k < state->open; k++) {
        nm_window *window = &state->windows[(state->oldest + k) % NM_WINDOWS];
        uint32_t filled = state->index - window->start;
        if (filled % NM_BLOCK == 0 || filled == NM_WINDOW_SAMPLES) nm_add_block(window, filled);
        full |= filled == NM_WINDOW_SAMPLES;
    }
#endif
    if (full) finish_window(state, fix);
    look_ahead(state);
    return full ? NM_READY : NM_OK;
}

nm_status nm_push(nm_state *state, const float sample[NM_CHANNELS], nm_fix *fix) {
    if (!state || !sample || !fix) return NM_BAD_ARGUMENT;
    const uint32_t index = state->index++;
    /* A window that is not open takes the sample too, which does no harm and needs no test. */
    NM_EACH(k, NM_WINDOWS) {
        nm_window *window = &state->windows[k];
#if NM_VIBRATING
        /* As a struct it is known to be aligned, and is copied several words at a time. */
        typedef struct { float values[NM_CHANNELS]; } whole;
        *(whole *)window->block[(index - window->start) % NM_BLOCK] = *(const whole *)sample;
#else
        nm_add_sample(window, sample);
#endif
    }
    return index + 1 == state->next_event ? on_event(state, fix) : NM_OK;
}

nm_status nm_skip(nm_state *state, uint32_t *count, nm_fix *fix) {
    if (!state || !count || !fix) return NM_BAD_ARGUMENT;
    float *missing = state->sample;
    NM_EACH(c, NM_CHANNELS) missing[c] = NM_NAN;
    while (*count) {
        --*count;
        if (nm_push(state, missing, fix) == NM_READY) return NM_READY;
    }
    return NM_OK;
}

nm_status nm_solve(nm_state *state, const float amplitudes[NM_CHANNELS], nm_fix *fix) {
    if (!state || !amplitudes || !fix) return NM_BAD_ARGUMENT;
#if NM_HAS_NETWORK
    const nm_network *network = nm_networks[state->method];
    if (network && network->fluctuation_noise) return NM_BAD_ARGUMENT;
#endif
    nm_evidence *evidence = &state->evidence;
    start_fix(evidence, fix, 0);
    NM_EACH(c, NM_CHANNELS) {
        float value = amplitudes[c];
        if (nm_enabled[c] && value == 0.0f) fix->faults[c] = NM_FAULT_FLAT;
        if (nm_enabled[c] && !(nm_abs(value) < NM_HEALTH_LARGEST_SAMPLE))
            fix->faults[c] = NM_FAULT_MISSING;
#if !NM_VIBRATING
        evidence->origin[c] = value;
        evidence->excess[c] = 0.0f;
        value -= nm_offsets[c];
#endif
        evidence->values[c] = nm_usable(fix, c) ? value * nm_inverse_gains[c] : NM_NAN;
    }
    if (NM_VIBRATING && NM_BACKGROUNDS > 0) {
        float weights[NM_CHANNELS];
        NM_EACH(c, NM_CHANNELS) weights[c] = nm_usable(fix, c) ? nm_weights[c] : 0.0f;
        nm_subtract_background(weights, evidence->values, 1);
    }
    fix->reason = nm_gap_code(fix->faults);
    nm_own_velocity(&state->work.own, NULL, evidence, fix);
    nm_estimate(state, evidence, fix);
    return NM_READY;
}

void nm_estimate(nm_state *state, const nm_evidence *evidence, nm_fix *fix) {
    fix->is_signed = (uint8_t)evidence->is_signed;
#if NM_HAS_NETWORK
    const nm_network *network = nm_networks[state->method];
    if (network) {
        nm_infer(network, &state->memory, evidence, fix);
        return;
    }
#endif
    int usable = 0;
    if (fix->reason == NM_REASON_GAP) return;
    if (NM_HAS_NONE && state->method == 0) {
        fix->reason = NM_REASON_NO_METHOD;
        return;
    }
    NM_EACH(c, NM_CHANNELS) usable += nm_usable(fix, c);
    if (usable < NM_FEWEST_CHANNELS) {
        fix->reason = NM_REASON_TOO_FEW_CHANNELS;
        return;
    }
#if NM_HAS_MLE
    if (state->method == NM_MLE) nm_mle(&state->work.solver, evidence, fix);
#endif
#if NM_HAS_QM
    if (state->method == NM_QM) nm_qm(&state->work.solver, evidence, fix);
#endif
}
