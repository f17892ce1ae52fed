/* One step of a network, with int8 weights and int16 inputs.
 *
 * Each layer's inputs are scaled to fill the integers, so nothing saturates. The sums are exact.
 * Two outputs share a row of weights: each int16 in it is 256 * second + first.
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
    NM_UNROLL_4 NM_EACH(i, width) {
        int32_t bits = (int32_t)(nm_bits(values[i]) & 0x7fffffffu);
        largest = bits > largest ? bits : largest;
    }
    float step = nm_max(nm_from_bits((uint32_t)largest), 1e-30f) / layer->most_count;
    if (!(step < NM_INFINITY)) {
        nm_fill(counts, 0, sizeof *counts * (size_t)width);
        return NM_NAN;
    }
    float inverse = 1.0f / step;
    NM_UNROLL_4 NM_EACH(i, width)
        counts[i] = (int16_t)((int32_t)(values[i] * inverse + 32768.5f) - 32768);
    return step;
}

#if defined(__GNUC__) && defined(__ARM_FEATURE_DSP) && defined(__thumb2__) && !defined(__ARMEB__)
/* Four weights take three instructions. SMLALD sums whole pairs, SXTB16 and SMLAD sum the first
 * weights, and the difference is 256 times the sum of the second ones. */
#define TWO_INPUTS(pairs, counts)                      \
    "smlald %[low], %[high], " pairs ", " counts "\n" \
    "sxtb16 " pairs ", " pairs "\n"                   \
    "smlad %[sum], " pairs ", " counts ", %[sum]\n"
#define FOUR_INPUTS                                                    \
    "ldrd %[w0], %[w1], [%[row]], #8\nldrd %[x0], %[x1], [%[x]], #8\n" \
    TWO_INPUTS("%[w0]", "%[x0]") TWO_INPUTS("%[w1]", "%[x1]")

NM_INLINE void sum_pair(const int16_t *row, const int16_t *counts, int width, int32_t *sums) {
    const int16_t *end = counts + width;
    uint32_t low = 0, high = 0, first = 0, w0, w1, x0, x1;
    do {
        __asm__(FOUR_INPUTS FOUR_INPUTS FOUR_INPUTS FOUR_INPUTS
                : [low] "+r"(low), [high] "+r"(high), [sum] "+r"(first), [row] "+r"(row),
                  [x] "+r"(counts), [w0] "=&r"(w0), [w1] "=&r"(w1), [x0] "=&r"(x0), [x1] "=&r"(x1)
                :
                : "memory");
    } while (counts != end);
    sums[0] = (int32_t)first;
    sums[1] = (int32_t)((((uint64_t)high << 32 | low) - (uint64_t)(int64_t)sums[0]) >> 8);
}
#elif defined(__AVX2__)
#include <immintrin.h>

/* For a host. Compilers do not find the paired multiplication, and take twice as long. */
NM_INLINE void sum_pair(const int16_t *row, const int16_t *counts, int width, int32_t *sums) {
    __m256i first = _mm256_setzero_si256(), second = first;
    for (int at = 0; at < width; at += 16) {
        const __m256i pairs = _mm256_loadu_si256((const void *)(row + at));
        const __m256i inputs = _mm256_loadu_si256((const void *)(counts + at));
        const __m256i low = _mm256_srai_epi16(_mm256_slli_epi16(pairs, 8), 8);
        const __m256i high = _mm256_mulhrs_epi16(pairs, _mm256_set1_epi16(128));
        first = _mm256_add_epi32(first, _mm256_madd_epi16(low, inputs));
        second = _mm256_add_epi32(second, _mm256_madd_epi16(high, inputs));
    }
    const __m256i both =
        _mm256_add_epi32(_mm256_unpacklo_epi32(first, second), _mm256_unpackhi_epi32(first, second));
    __m128i half = _mm_add_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
    _mm_storel_epi64((void *)sums, _mm_add_epi32(half, _mm_unpackhi_epi64(half, half)));
}
#else
NM_INLINE void sum_pair(const int16_t *row, const int16_t *counts, int width, int32_t *sums) {
    int32_t first = 0, second = 0;
    NM_UNROLL_4 NM_EACH(i, width) {
        first += (int16_t)((int16_t)((uint16_t)row[i] << 8) >> 8) * counts[i];
        second += (int16_t)((int16_t)(row[i] + 128) >> 8) * counts[i];
    }
    sums[0] = first, sums[1] = second;
}
#endif

NM_RARE void multiply(const nm_layer *layer, float *restrict values, int16_t *restrict counts) {
    const float step = quantise(layer, values, counts);
    const int width = whole_vectors(layer);
    const int16_t *row = layer->weights;
    const float *factors = layer->factors, *end = values + layer->padded_outputs;
    for (; values != end; values += 2, factors += 4, row += width) {
        int32_t sums[2];
        sum_pair(row, counts, width, sums);
        values[0] = (float)sums[0] * step * factors[0] + factors[1];
        values[1] = (float)sums[1] * step * factors[2] + factors[3];
    }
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
        multiply(layer, values, memory->counts);
        if (layer->kind == NM_RELU) {
            NM_UNROLL_4 NM_EACH(o, outputs) values[o] = nm_max(values[o], 0.0f);
        } else if (layer->kind == NM_TANH) {
            NM_EACH(o, outputs) values[o] = squash(values[o]);
        } else if (layer->kind == NM_GATED) {
            update_cells(values, units, memory->hidden, memory->cell);
            nm_copy(values, memory->hidden, state_bytes);
        }
    }
}
