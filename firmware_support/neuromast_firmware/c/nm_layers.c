/* One step of a network, with int8 weights and int16 inputs.
 *
 * Each layer's inputs are scaled to fill the integers, so nothing saturates. The sums are exact.
 */
#include "nm_internal.h"

/* A scalar core wants its loop unrolled, and a vectoriser wants it plain. */
#define CHUNK (NM_LANES == 1 ? 4 : 1)

/* Lambert's continued fraction, within 1e-4. */
NM_INLINE float squash(float x) {
    x = nm_clip(x, -4.97f, 4.97f);
    float q = x * x;
    return x * (135135.0f + q * (17325.0f + q * (378.0f + q))) /
           (135135.0f + q * (62370.0f + q * (3150.0f + q * 28.0f)));
}

NM_INLINE float gate(float x) { return 0.5f + 0.5f * squash(0.5f * x); }

/* Returns the value of one count. */
static float quantise(const nm_layer *layer, float *restrict values, int16_t *restrict counts) {
    int32_t largest = 0;
    for (int i = layer->inputs; i < layer->padded_inputs; i++) values[i] = 0.0f;
    /* Magnitudes order as their bits do, and NaN's come last. */
    NM_EACH(i, layer->padded_inputs) {
        int32_t bits = (int32_t)(nm_bits(values[i]) & 0x7fffffffu);
        largest = bits > largest ? bits : largest;
    }
    float step = nm_max(nm_from_bits((uint32_t)largest), 1e-30f) / layer->most_count;
    if (!(step < NM_INFINITY)) {
        nm_fill(counts, 0, sizeof *counts * (size_t)layer->padded_inputs);
        return NM_NAN;
    }
    float inverse = 1.0f / step;
    NM_EACH(i, layer->padded_inputs)
        counts[i] = (int16_t)((int32_t)(values[i] * inverse + 32768.5f) - 32768);
    return step;
}

static void multiply(const nm_layer *layer, float *values) {
    int16_t counts[NM_MOST_WIDTH];
    const float step = quantise(layer, values, counts);
    /* This tells the compiler that the rows are whole vectors long. */
    const int width = layer->padded_inputs / NM_LAYER_STRIDE * NM_LAYER_STRIDE;
    for (int first = 0; first < layer->padded_outputs; first += NM_LAYER_ROWS) {
        const int8_t *weights = layer->weights + first * width;
        int32_t sums[NM_LAYER_ROWS] = {0};
        for (int at = 0; at < width; at += CHUNK) {
            NM_UNROLL NM_EACH(row, NM_LAYER_ROWS) {
                const int8_t *chunk = weights + row * width + at;
                NM_UNROLL NM_EACH(i, CHUNK) sums[row] += chunk[i] * counts[at + i];
            }
        }
        NM_UNROLL NM_EACH(row, NM_LAYER_ROWS) values[first + row] = (float)sums[row];
    }
    NM_EACH(o, layer->padded_outputs) values[o] = values[o] * step * layer->scales[o] + layer->biases[o];
}

/* The gates come in Keras's order: input, forget, candidate, output. */
static void update_cells(const float *restrict gates, int units, float *restrict hidden,
                         float *restrict cell) {
    NM_EACH(u, units) {
        cell[u] = gate(gates[units + u]) * cell[u] + gate(gates[u]) * squash(gates[2 * units + u]);
        hidden[u] = gate(gates[3 * units + u]) * squash(cell[u]);
    }
}

void nm_network_step(const nm_network *network, nm_memory *memory, float *values) {
    NM_EACH(number, network->layer_count) {
        const nm_layer *layer = &network->layers[number];
        const int outputs = layer->outputs, units = outputs / 4;
        const size_t state_bytes = sizeof(float) * (size_t)units;
        if (layer->kind == NM_GATED) nm_copy(values + layer->inputs - units, memory->hidden, state_bytes);
        multiply(layer, values);
        if (layer->kind == NM_RELU) {
            NM_EACH(o, outputs) values[o] = nm_max(values[o], 0.0f);
        } else if (layer->kind == NM_TANH) {
            NM_EACH(o, outputs) values[o] = squash(values[o]);
        } else if (layer->kind == NM_GATED) {
            update_cells(values, units, memory->hidden, memory->cell);
            nm_copy(values, memory->hidden, state_bytes);
        }
    }
}
