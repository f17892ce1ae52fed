/* What every channel reads for a source: physics/dipole.py, response.py and multipoles.py. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS

void nm_tap_basis(const nm_taps *restrict taps, const float *restrict source,
                  const float *restrict weights, nm_geometry *restrict geometry,
                  nm_row *restrict basis) {
    int32_t nearest = 0; /* positive floats order as their bits do */
    NM_EACH(c, NM_PADDED) {
        float offset[3], square = -0.0f, axial_term = -0.0f;
        NM_UNROLL NM_EACH(i, NM_SENSOR_DIMENSIONS) {
            offset[i] = i < SIZE ? taps->position[i][c] - source[i] : taps->position[i][c];
            square += offset[i] * offset[i];
            axial_term += offset[i] * taps->axis[i][c];
        }
        float inverse_square = 1.0f / square;
        float inverse_cube = nm_sqrt(inverse_square) * inverse_square * weights[c];
        axial_term *= 3.0f * inverse_square;
        if (NM_HAS_PRESSURE) axial_term -= taps->potential[c];
        nearest =
            (int32_t)nm_bits(inverse_square) > nearest ? (int32_t)nm_bits(inverse_square) : nearest;
        geometry->inverse_square[c] = inverse_square;
        geometry->inverse_cube[c] = inverse_cube;
        geometry->axial_term[c] = axial_term;
        NM_UNROLL NM_EACH(i, SIZE) {
            geometry->offset[i][c] = offset[i];
            basis[i][c] = (offset[i] * axial_term - taps->axis[i][c]) * inverse_cube;
        }
    }
    geometry->inverse_range_squared = nm_from_bits((uint32_t)nearest);
}

void nm_tap_gradient(const nm_taps *restrict taps, const nm_geometry *restrict geometry,
                     const float *restrict moment, nm_row *restrict gradient) {
    NM_UNROLL_4 NM_EACH(c, NM_PADDED) {
        float projection = -0.0f, along = -0.0f, axial_term = geometry->axial_term[c];
        NM_UNROLL NM_EACH(i, SIZE) {
            projection += geometry->offset[i][c] * moment[i];
            along += taps->axis[i][c] * moment[i];
        }
        float radial = 5.0f * axial_term;
        if (NM_HAS_PRESSURE) radial += 2.0f * taps->potential[c];
        radial = radial * projection - 3.0f * along;
        NM_UNROLL NM_EACH(i, SIZE) {
            float turn = geometry->offset[i][c] * radial - 3.0f * projection * taps->axis[i][c];
            gradient[i][c] = (turn * geometry->inverse_square[c] - moment[i] * axial_term) *
                             geometry->inverse_cube[c];
        }
    }
}

static void tap_monopole(const nm_taps *taps, const nm_geometry *geometry, nm_row *out) {
    nm_fill(out, 0, SIZE * sizeof *out);
    NM_EACH(c, NM_PADDED) {
        out[0][c] = (geometry->axial_term[c] - 2.0f * taps->potential[c]) *
                    geometry->inverse_cube[c] / (3.0f * geometry->inverse_square[c]);
    }
}

static void tap_quadrupole_gradient(const nm_taps *taps, const nm_geometry *geometry,
                                    const float *tensor, nm_row *out) {
    NM_EACH(c, NM_PADDED) {
        const float inverse_square = geometry->inverse_square[c], potential = taps->potential[c];
        const float common = 5.0f * geometry->axial_term[c] + 2.0f * potential;
        float turned[SIZE] = {0.0f}, turned_axis[SIZE] = {0.0f};
        float square = 0.0f, along = 0.0f, trace = 0.0f;
        NM_EACH(i, SIZE) {
            NM_EACH(j, SIZE) {
                turned[i] += tensor[i * SIZE + j] * geometry->offset[j][c];
                turned_axis[i] += tensor[i * SIZE + j] * taps->axis[j][c];
            }
            square += geometry->offset[i][c] * turned[i] * inverse_square;
            along += taps->axis[i][c] * turned[i] * inverse_square;
            trace += tensor[i * (SIZE + 1)];
        }
        const float radial = (7 * common + 6 * potential) * square - common * trace - 30 * along;
        NM_EACH(i, SIZE) {
            const float sum = 6 * turned_axis[i] - 2 * common * turned[i] +
                              radial * geometry->offset[i][c] +
                              3 * taps->axis[i][c] * (trace - 5 * square);
            out[i][c] = sum * inverse_square * geometry->inverse_cube[c];
        }
    }
}

static void tap_field(int kind, const nm_taps *taps, const nm_geometry *geometry,
                      const float *terms, nm_row *out) {
    if (kind == NM_GRADIENT) nm_tap_gradient(taps, geometry, terms, out);
    if (NM_VIBRATING && kind == NM_MONOPOLE) tap_monopole(taps, geometry, out);
    if (NM_VIBRATING && kind == NM_QUADRUPOLE_GRADIENT)
        tap_quadrupole_gradient(taps, geometry, terms, out);
}

#if NM_HAS_MIX
#define RUN 4 /* channels in one run of the mix */

/* Taps pass in blocks, so that memory does not grow with their number. */
void nm_field(int kind, nm_geometry *geometry, const float *terms, nm_row *out) {
    nm_row *values = geometry->values;
    const float (*mix)[RUN] = nm_mix_weights;
    float nearest = 0.0f;
    NM_EACH(c, NM_PADDED) geometry->ones[c] = 1.0f;
    nm_fill(out, 0, sizeof geometry->values);
    NM_EACH(block, NM_TAP_BLOCKS) {
        nm_tap_basis(&nm_tap_blocks[block], geometry->source, geometry->ones, geometry, values);
        tap_field(kind, &nm_tap_blocks[block], geometry, terms, values);
        for (int tap = 0; tap < NM_PADDED && block * NM_PADDED + tap < NM_OWN_TAPS; tap++)
            nearest = nm_max(nearest, geometry->inverse_square[tap]);
        for (uint32_t k = nm_mix_firsts[block]; k < nm_mix_firsts[block + 1]; k++) {
            const int channel = nm_mix_runs[k][0], end = nm_mix_runs[k][2];
            float sums[SIZE][RUN];
            NM_UNROLL NM_EACH(i, SIZE) NM_UNROLL NM_EACH(c, RUN) sums[i][c] = out[i][channel + c];
            for (int tap = nm_mix_runs[k][1]; tap < end; tap++, mix++) {
                NM_UNROLL NM_EACH(i, SIZE) {
                    NM_UNROLL NM_EACH(c, RUN) sums[i][c] += (*mix)[c] * values[i][tap];
                }
            }
            NM_UNROLL NM_EACH(i, SIZE) NM_UNROLL NM_EACH(c, RUN) out[i][channel + c] = sums[i][c];
        }
    }
    NM_EACH(i, SIZE) NM_EACH(c, NM_PADDED) out[i][c] *= geometry->weights[c];
    geometry->inverse_range_squared = nearest;
}

void nm_basis(const float *source, const float *weights, nm_geometry *geometry, nm_row *basis) {
    geometry->source = source;
    geometry->weights = weights;
    nm_field(NM_BASIS, geometry, NULL, basis);
}
#else
void nm_basis(const float *source, const float *weights, nm_geometry *geometry, nm_row *basis) {
    nm_tap_basis(nm_tap_blocks, source, weights, geometry, basis);
}

void nm_field(int kind, nm_geometry *geometry, const float *terms, nm_row *out) {
    tap_field(kind, nm_tap_blocks, geometry, terms, out);
}
#endif
