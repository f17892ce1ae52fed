/* One step of a network, with int8 weights and int16 inputs.
 *
 * Each layer's inputs are scaled to fill the integers, so nothing saturates. The sums are exact.
 */
#include "nm_internal.h"

/* Lambert's continued fraction, within 1e-4. */
NM_INLINE float squash(float x) {
    x = nm_clip(x, -4.97f, 4.97f);
    float q = x * x;
    return x * (135135.0f + q * (17325.0f + q * (378.0f + q))) /
           (135135.0f + q * (62370.0f + q * (3150.0f + q * 28.0f)));
}

NM_INLINE float gate(float x) { return 0.5f + 0.5f * squash(0.5f * x); }

/* The padded inputs, in a form that tells the compiler that no loop needs a tail. */
NM_INLINE int whole_vectors(const nm_layer *layer) {
    return layer->padded_inputs & -NM_LAYER_STRIDE;
}

/* Returns the value of one count. */
static float quantise(const nm_layer *layer, float *restrict values, int16_t *restrict counts) {
    const int width = whole_vectors(layer);
    int32_t largest = 0;
    for (int i = layer->inputs; i < width; i++) values[i] = 0.0f;
    /* Magnitudes order as their bits do, and NaN's come last. */
    NM_EACH(i, width) {
        int32_t bits = (int32_t)(nm_bits(values[i]) & 0x7fffffffu);
        largest = bits > largest ? bits : largest;
    }
    float step = nm_max(nm_from_bits((uint32_t)largest), 1e-30f) / layer->most_count;
    if (!(step < NM_INFINITY)) {
        nm_fill(counts, 0, sizeof *counts * (size_t)width);
        return NM_NAN;
    }
    float inverse = 1.0f / step;
    NM_EACH(i, width) counts[i] = (int16_t)((int32_t)(values[i] * inverse + 32768.5f) - 32768);
    return step;
}

/* The sums of NM_LAYER_ROWS rows. */
#if defined(__AVX2__) && NM_LAYER_ROWS == 4 && NM_LAYER_STRIDE == 16
#include <immintrin.h>

/* Compilers do not find the paired multiplication by themselves, and take twice as long. */
NM_INLINE void sum_rows(const int8_t *weights, const int16_t *counts, int width, float *out) {
    __m256i sums[4];
    NM_UNROLL NM_EACH(row, 4) sums[row] = _mm256_setzero_si256();
    for (int at = 0; at < width; at += 16) {
        __m256i inputs = _mm256_loadu_si256((const void *)(counts + at));
        NM_UNROLL NM_EACH(row, 4) {
            __m128i bytes = _mm_loadu_si128((const void *)(weights + row * width + at));
            __m256i products = _mm256_madd_epi16(_mm256_cvtepi8_epi16(bytes), inputs);
            sums[row] = _mm256_add_epi32(sums[row], products);
        }
    }
    __m256i halves = _mm256_hadd_epi32(_mm256_hadd_epi32(sums[0], sums[1]),
                                       _mm256_hadd_epi32(sums[2], sums[3]));
    __m128i whole =
        _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    _mm_storeu_ps(out, _mm_cvtepi32_ps(whole));
}
#else
NM_RARE void sum_rows(const int8_t *weights, const int16_t *counts, int width, float *out) {
    /* A scalar core wants its loop unrolled, and a vectoriser wants it plain. */
    enum { CHUNK = NM_LANES == 1 ? 4 : 1 };
    int32_t sums[NM_LAYER_ROWS] = {0};
    for (int at = 0; at < (width & -NM_LAYER_STRIDE); at += CHUNK) {
        NM_UNROLL NM_EACH(row, NM_LAYER_ROWS) {
            const int8_t *chunk = weights + row * width + at;
            NM_UNROLL NM_EACH(i, CHUNK) sums[row] += chunk[i] * counts[at + i];
        }
    }
    NM_UNROLL NM_EACH(row, NM_LAYER_ROWS) out[row] = (float)sums[row];
}
#endif

static void multiply(const nm_layer *layer, float *restrict values) {
    int16_t counts[NM_MOST_WIDTH];
    const float step = quantise(layer, values, counts);
    const int width = whole_vectors(layer);
    for (int first = 0; first < layer->padded_outputs; first += NM_LAYER_ROWS)
        sum_rows(layer->weights + first * width, counts, width, values + first);
    NM_EACH(o, layer->padded_outputs)
        values[o] = values[o] * step * layer->scales[o] + layer->biases[o];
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
        if (layer->kind == NM_GATED)
            nm_copy(values + layer->inputs - units, memory->hidden, state_bytes);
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
