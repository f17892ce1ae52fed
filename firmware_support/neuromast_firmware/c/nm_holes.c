/* Bridge missing samples with the drift and tone that fit the rest: frontend/windows.py.
 *
 * A hole first counts as zero, and its place is noted. When the window closes, the knots and moments
 * give the fit. The front end is linear, so the fitted values can then be added for the holes alone.
 */
#include "nm_internal.h"

#define TERMS (NM_DRIFT_TERMS + 2)

static int has_channel(const nm_hole *hole, int c) { return hole->channels[c / 8] >> c % 8 & 1; }

/* A lost frame takes the same rows from every channel, and so needs only one note a block. */
static void note_hole(nm_window *window, uint32_t number, uint32_t rows, int c) {
    uint32_t k = window->hole_count;
    while (k && window->holes[k - 1].block == number && window->holes[k - 1].rows != rows) k--;
    if (!k || window->holes[k - 1].block != number) {
        if (window->hole_count == NM_MOST_HOLES) {
            window->missing[c] = NM_MOST_BRIDGED + 1;
            return;
        }
        k = ++window->hole_count;
        window->holes[k - 1] = (nm_hole){rows, (uint16_t)number, {0}};
    }
    window->holes[k - 1].channels[c / 8] |= (uint8_t)(1 << c % 8);
}

void nm_blank_holes(nm_window *window, uint32_t number, uint32_t rows, int c) {
    uint32_t absent = 0, count = 0;
    for (uint32_t row = 0; row < rows; row++) {
        const float value = window->block[row][c];
        if (!(nm_abs(value) < NM_HEALTH_LARGEST_SAMPLE)) {
            absent |= 1u << row;
            count++;
        } else if (!(nm_abs(0.5f * window->first_twice[c]) < NM_HEALTH_LARGEST_SAMPLE)) {
            window->first_twice[c] = 2.0f * value;
        }
    }
    if (count && window->missing[c] <= NM_MOST_BRIDGED) {
        window->missing[c] = (uint16_t)(window->missing[c] + count);
        if (nm_enabled[c] && window->missing[c] <= NM_MOST_BRIDGED)
            note_hole(window, number, absent, c);
    }
    const float zero = nm_reference(window, c);
    for (uint32_t row = 0; row < NM_BLOCK; row++) {
        if (row >= rows || absent >> row & 1) window->block[row][c] = zero;
    }
}

/* The model's terms at one sample: powers of the time, then tones of amplitude 1 and i. */
static void model_at(uint32_t sample, float *terms) {
    const float time = ((float)sample + 0.5f) / NM_WINDOW_SAMPLES - 0.5f;
    NM_EACH(term, NM_DRIFT_TERMS) terms[term] = term ? terms[term - 1] * time : 1.0f;
    nm_turn((uint32_t)((sample * NM_PHASE_STEP + NM_FIRST_SAMPLE_PHASE) >> 32), terms + TERMS - 2,
            terms + TERMS - 1);
    terms[TERMS - 1] *= -1.0f;
}

/* How the sums that the window keeps depend on the model, without one channel's holes. */
static void normal_matrix(const nm_window *window, int c, float normal[][TERMS]) {
    nm_copy(normal, nm_bridging, sizeof nm_bridging);
    for (const nm_hole *hole = window->holes; hole < window->holes + window->hole_count; hole++) {
        for (uint32_t row = 0; row < NM_BLOCK && has_channel(hole, c); row++) {
            float terms[TERMS], power = 1.0f;
            if (!(hole->rows >> row & 1)) continue;
            model_at(hole->block * (uint32_t)NM_BLOCK + row, terms);
            NM_EACH(i, TERMS) {
                /* The moments take a whole block at its middle. */
                const float weight = i < NM_DRIFT_TERMS ? power : terms[i];
                NM_EACH(j, TERMS) normal[i][j] -= weight * terms[j];
                power *= nm_block_middle(hole->block) - 0.5f;
            }
        }
    }
}

static int have_same_holes(const nm_window *window, int c, int other) {
    for (const nm_hole *hole = window->holes; hole < window->holes + window->hole_count; hole++) {
        if (has_channel(hole, c) != has_channel(hole, other)) return 0;
    }
    return 1;
}

NM_RARE void fit_model(const nm_window *window, int c, float normal[][TERMS], float *fitted) {
    float system[TERMS][TERMS + 1];
    NM_EACH(i, TERMS) nm_copy(system[i], normal[i], sizeof normal[i]);
    /* A block of one sample is paired with itself, and so counts twice. */
    NM_EACH(term, NM_DRIFT_TERMS)
        system[term][TERMS] = window->moments[term][c] / (NM_BLOCK == 1 ? 2 : 1);
    NM_EACH(part, 2) {
        float sum = 0.0f;
        NM_EACH(k, NM_KNOTS) sum += window->knots[nm_knot_slots[k]][part][c] * (k & 1 ? -1 : 1);
        system[NM_DRIFT_TERMS + part][TERMS] = sum * (0.5f * NM_WINDOW_SAMPLES);
    }
    nm_eliminate((float *)system, TERMS, TERMS + 1, TERMS + 1);
    NM_EACH(i, TERMS) fitted[i] = system[i][TERMS];
}

void nm_bridge_holes(nm_window *window, nm_tone_work *work) {
    static const float no_offsets[NM_CHANNELS] = {0.0f};
    float normal[TERMS][TERMS], (*fitted)[TERMS] = work->bridges;
    int last = -1;
    nm_fill(work->bridges, 0, sizeof work->bridges);
    NM_EACH(c, NM_CHANNELS) {
        if (!window->missing[c] || window->missing[c] > NM_MOST_BRIDGED) continue;
        if (last < 0 || !have_same_holes(window, c, last)) normal_matrix(window, last = c, normal);
        fit_model(window, c, normal, fitted[c]);
    }
    for (const nm_hole *hole = window->holes; hole < window->holes + window->hole_count; hole++) {
        nm_fill(window->block, 0, sizeof window->block);
        for (uint32_t row = 0; row < NM_BLOCK; row++) {
            float terms[TERMS];
            if (!(hole->rows >> row & 1)) continue;
            model_at(hole->block * (uint32_t)NM_BLOCK + row, terms);
            NM_EACH(c, NM_CHANNELS) {
                if (has_channel(hole, c)) window->block[row][c] = nm_dot(fitted[c], terms, TERMS);
            }
        }
        nm_demodulate(window, hole->block, no_offsets, 0, 1);
    }
}
