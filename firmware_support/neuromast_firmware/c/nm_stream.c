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
    state->until_start = (uint32_t)divide(behind ? hop - behind : 0, NM_HOP_PARTS, &remainder);
    state->remainder = (uint32_t)remainder;
    return NM_OK;
}

static void open_window(nm_state *state) {
    nm_open_window(&state->windows[(state->oldest + state->open++) % NM_WINDOWS], state->index);
    state->remainder += NM_HOP_REST;
    state->until_start = NM_HOP_WHOLE + state->remainder / NM_HOP_PARTS;
    state->remainder %= NM_HOP_PARTS;
}

static void start_fix(nm_evidence *evidence, nm_fix *fix, uint32_t index) {
    evidence->has_noise = evidence->probe_count = 0;
    evidence->is_signed = !NM_VIBRATING || NM_HAS_PHASE;
    fix->index = index;
    fix->reason = NM_REASON_OK;
    NM_EACH(i, 3) fix->position[i] = NM_NAN;
    NM_EACH(i, 6) fix->covariance[i] = NM_NAN;
    fix->azimuth = fix->strength = fix->snr_db = NM_NAN;
    fix->frequency = NM_FREQUENCY;
    nm_fill(fix->faults, 0, sizeof fix->faults);
}

static nm_status finish_window(nm_state *state, nm_fix *fix) {
    nm_evidence evidence;
    start_fix(&evidence, fix, (uint32_t)state->index - 1);
    nm_close_window(&state->windows[state->oldest], &evidence, fix);
    state->oldest = (state->oldest + 1) % NM_WINDOWS;
    state->open--;
    nm_estimate(state, &evidence, fix);
    return NM_READY;
}

nm_status nm_push(nm_state *state, const float sample[NM_CHANNELS], nm_fix *fix) {
    if (!state || !sample || !fix) return NM_BAD_ARGUMENT;
    if (!state->until_start) open_window(state);
    state->until_start--;
    state->index++;
#if NM_VIBRATING
    int full = 0;
    for (uint32_t k = 0; k < NM_WINDOWS && k < state->open; k++) {
        nm_window *window = &state->windows[(state->oldest + k) % NM_WINDOWS];
        nm_copy(window->block[window->filled++ % NM_BLOCK], sample, sizeof window->block[0]);
        full |= window->filled == NM_WINDOW_SAMPLES;
        if (window->filled % NM_BLOCK == 0) nm_add_block(window);
    }
#else
    if (state->open) nm_add_sample(state->windows, sample);
    int full = state->open && !state->until_start;
#endif
    return full ? finish_window(state, fix) : NM_OK;
}

nm_status nm_skip(nm_state *state, uint32_t *count, nm_fix *fix) {
    if (!state || !count || !fix) return NM_BAD_ARGUMENT;
    float missing[NM_CHANNELS];
    NM_EACH(c, NM_CHANNELS) missing[c] = NM_NAN;
    while (*count) {
        --*count;
        if (nm_push(state, missing, fix) == NM_READY) return NM_READY;
    }
    return NM_OK;
}

nm_status nm_solve(nm_state *state, const float amplitudes[NM_CHANNELS], nm_fix *fix) {
    if (!state || !amplitudes || !fix) return NM_BAD_ARGUMENT;
    nm_evidence evidence;
    start_fix(&evidence, fix, 0);
    NM_EACH(c, NM_CHANNELS) {
        float value = amplitudes[c];
        if (nm_enabled[c] && value == 0.0f) fix->faults[c] = NM_FAULT_FLAT;
        if (nm_enabled[c] && !(nm_abs(value) < NM_HEALTH_LARGEST_SAMPLE))
            fix->faults[c] = NM_FAULT_MISSING;
        if (!NM_VIBRATING) value -= nm_offsets[c];
        evidence.values[c] = nm_usable(fix, c) ? value * nm_inverse_gains[c] : NM_NAN;
    }
    fix->reason = nm_channel_objection(fix->faults);
    nm_estimate(state, &evidence, fix);
    return NM_READY;
}

uint8_t nm_channel_objection(const uint8_t *faults) {
    int usable = 0, present = 0;
    NM_EACH(c, NM_CHANNELS) {
        usable += nm_enabled[c] && !faults[c];
        present += nm_enabled[c] && faults[c] != NM_FAULT_MISSING;
    }
    if (!present) return NM_REASON_GAP;
    return usable < NM_FEWEST_CHANNELS ? NM_REASON_TOO_FEW_CHANNELS : NM_REASON_OK;
}

void nm_set_estimate(nm_fix *fix, const float *position, float covariance[][NM_DIMENSIONS]) {
    float *entry = fix->covariance;
    NM_UNROLL NM_EACH(i, 3) {
        fix->position[i] = i < NM_DIMENSIONS ? position[i] : 0.0f;
        NM_UNROLL for (int j = i; j < 3; j++)
            *entry++ = j < NM_DIMENSIONS ? 0.5f * (covariance[i][j] + covariance[j][i]) : 0.0f;
    }
}

void nm_estimate(nm_state *state, const nm_evidence *evidence, nm_fix *fix) {
#if NM_HAS_NETWORK
    const nm_network *network = nm_networks[state->method];
    if (network) {
        nm_infer(network, &state->memory, evidence, fix);
        return;
    }
#endif
    if (fix->reason == NM_REASON_GAP || fix->reason == NM_REASON_TOO_FEW_CHANNELS) return;
#if NM_HAS_MLE
    if (state->method == NM_MLE) nm_mle(evidence, fix);
#endif
#if NM_HAS_QM
    if (state->method == NM_QM) nm_qm(evidence, fix);
#endif
}
