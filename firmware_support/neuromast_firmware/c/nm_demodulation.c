/* Demodulate a block of samples onto the knots of its window.
 *
 * The samples are not kept. A quadratic B-spline shares each among the three nearest of NM_KNOTS
 * knots along the window. The knots' sum is the tone's bin, and their transform is close to the bins
 * beside it. Within a block the spline is taken as straight, so the block's sum and first moment are
 * all that it needs. Anything coarser lets hum fold onto the tone.
 */
#include "nm_internal.h"

#define PAIRS ((NM_BLOCK + 1) / 2)
#define WIDTH NM_DEMODULATED_TOGETHER

/* A block's place in its window. `turn` takes it to the window's phase, the spline's `shares` and
 * `slopes` onto its knots, and `powers` onto the drift's moments. */
typedef struct {
    float turn[2], shares[3], slopes[3], powers[NM_DRIFT_TERMS];
} placement;

NM_INLINE void turn_back(float *real, float *imaginary, const float *turn) {
    const float x = *real, y = *imaginary;
    *real = x * turn[0] + y * turn[1];
    *imaginary = y * turn[0] - x * turn[1];
}

/* Several channels go together, so that they share each load of a weight. */
NM_RARE int demodulate(const float *restrict block, const float *restrict twice, int first,
                       int trusted, float *restrict before, float *restrict nearest,
                       float *restrict after, float *restrict moments,
                       const placement *restrict place) {
    for (; first < NM_CHANNELS; first += WIDTH, trusted = 0) {
        float sum[WIDTH], whole[2][WIDTH], moment[2][WIDTH], all = -0.0f;
        const float *early = block + first, *late = early + (NM_BLOCK - 1) * NM_CHANNELS;
        NM_UNROLL NM_EACH(k, WIDTH)
            sum[k] = whole[0][k] = whole[1][k] = moment[0][k] = moment[1][k] = 0.0f;
        for (int pair = 0; pair < PAIRS; pair++, early += NM_CHANNELS, late -= NM_CHANNELS) {
            const float *weights = nm_demodulation[pair];
            NM_UNROLL NM_EACH(k, WIDTH) {
                const float a = early[k], b = late[k];
                /* In this order, a large offset rounds nothing. */
                const float even = (a - twice[first + k]) + b, odd = a - b;
                sum[k] += even;
                whole[0][k] += even * weights[0];
                whole[1][k] += odd * weights[1];
                moment[0][k] += odd * weights[2];
                moment[1][k] += even * weights[3];
            }
        }
        NM_UNROLL NM_EACH(k, WIDTH) all += sum[k];
        if (!(nm_abs(all) < NM_HEALTH_LARGEST_SAMPLE) && !trusted) break;
        NM_UNROLL NM_EACH(k, WIDTH) {
            float *const knots[3] = {before, nearest, after};
            turn_back(&whole[0][k], &whole[1][k], place->turn);
            turn_back(&moment[0][k], &moment[1][k], place->turn);
            NM_UNROLL NM_EACH(j, 3) {
                NM_UNROLL NM_EACH(part, 2) {
                    float *at = knots[j] + part * NM_CHANNELS + first + k;
                    *at += place->shares[j] * whole[part][k];
                    *at += place->slopes[j] * moment[part][k];
                }
            }
            NM_UNROLL NM_EACH(term, NM_DRIFT_TERMS) {
                float *at = moments + term * NM_CHANNELS + first + k;
                *at += term ? sum[k] * place->powers[term] : sum[k];
            }
        }
    }
    return first;
}

int nm_demodulate(nm_window *window, uint32_t number, const float *twice, int first, int trusted) {
    const uint32_t start = number * NM_BLOCK;
    const float along = nm_block_middle(number);
    const int knot = (int)(along * NM_KNOTS + 0.5f);
    const float u = ((float)start + 0.5f * NM_BLOCK) * NM_KNOTS / NM_WINDOW_SAMPLES - (float)knot;
    /* Alternate signs put the tone's bin in the middle of the transform. */
    placement place = {
        {0.0f, 0.0f},
        {-0.5f * (0.5f - u) * (0.5f - u), 0.75f - u * u, -0.5f * (0.5f + u) * (0.5f + u)},
        {0.5f - u, -2.0f * u, -0.5f - u},
        {1.0f},
    };
    nm_turn((uint32_t)((start * NM_PHASE_STEP + NM_FIRST_BLOCK_PHASE) >> 32), place.turn,
            place.turn + 1);
    NM_UNROLL NM_EACH(part, 2) place.turn[part] *= (knot & 1 ? -2.0f : 2.0f) / NM_WINDOW_SAMPLES;
    NM_UNROLL for (int term = 1; term < NM_DRIFT_TERMS; term++)
        place.powers[term] = place.powers[term - 1] * (along - 0.5f);
    float *knots[3];
    NM_UNROLL NM_EACH(j, 3)
        knots[j] = (float *)window->knots[nm_knot_slots[(knot + j + NM_KNOTS - 1) % NM_KNOTS]];
    return demodulate((float *)window->block, twice, first, trusted, knots[0], knots[1], knots[2],
                      (float *)window->moments, &place);
}
