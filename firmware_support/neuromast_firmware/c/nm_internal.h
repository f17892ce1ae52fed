/* What the kernels share. Each mirrors the Python module that its file names. */
#ifndef NM_INTERNAL_H
#define NM_INTERNAL_H

#include "neuromast.h"

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "Neuromast needs NaN: compile it without -ffast-math and -ffinite-math-only"
#endif

/* The built-ins need no C library headers, which bare metal may lack. */
#ifdef __GNUC__
#define nm_copy __builtin_memcpy
#define nm_fill __builtin_memset
#define nm_sqrt __builtin_sqrtf
#define nm_abs __builtin_fabsf
#define NM_NAN __builtin_nanf("")
#define NM_INFINITY __builtin_inff()
#define NM_INLINE static inline __attribute__((always_inline, unused))
#define NM_RARE static __attribute__((noinline))
#define NM_UNROLL _Pragma("GCC unroll 32")
#else
#include <math.h>
#include <string.h>
#define nm_copy memcpy
#define nm_fill memset
#define nm_sqrt sqrtf
#define nm_abs fabsf
#define NM_NAN NAN
#define NM_INFINITY INFINITY
#define NM_INLINE static inline
#define NM_RARE static
#define NM_UNROLL
#endif

#define NM_PI 3.14159265f
#define NM_TINY 1e-37f
#define NM_EACH(i, count) for (int i = 0; i < (count); i++)

/* Channels are padded to whole vectors, which lets a compiler use them with no licence to reorder
 * sums. The padding feels nothing. */
#if defined(__SSE2__) || defined(__ARM_NEON)
#define NM_LANES 4
#else
#define NM_LANES 1
#endif
/* Partial unrolling helps a scalar core, and would stand in a vectoriser's way. */
#if defined(__GNUC__) && NM_LANES == 1
#define NM_UNROLL_4 _Pragma("GCC unroll 4")
#else
#define NM_UNROLL_4
#endif
#define NM_MOST_ROWS 7 /* a Jacobian in 3D, and the residual */

/* Points in free water. Each reads the velocity along its axis, plus some of the potential. */
typedef struct {
    nm_row position[3], axis[3], potential;
} nm_taps;

enum { NM_LINEAR, NM_RELU, NM_TANH, NM_GATED };

/* The Cortex-M4 loads weights two words at a time. */
#ifdef __GNUC__
#define NM_WORD_ALIGNED __attribute__((aligned(4)))
#else
#define NM_WORD_ALIGNED
#endif

/* Weights come in a row per pair of outputs: nm_layers.c. Zeros pad both sizes. Inputs within
 * `most_count` cannot overflow a 32-bit sum. */
typedef struct {
    int kind, inputs, outputs, padded_inputs, padded_outputs;
    float most_count;
    const int16_t *weights;
    const float *factors; /* each output's scale and bias */
} nm_layer;

/* A network and the constants around it: networks/config.py. */
typedef struct {
    int channel_count, signal_count, most_missing, depth, layer_count, pattern_count, basis_count;
    int current_count, normalised, bumps[3];
    uint32_t still_fixes, debounce_fixes;
    const uint16_t *channels;
    const float *baseline, *scale, *noise, *rates, *fluctuation_noise, *background, *background_kept;
    const float *centre, *lowest, *highest, *model_weights, *currents;
    const int8_t *source_bases;
    const nm_layer *layers;
    float pace, high_pass_rate, background_onset, half_length, sigma;
    float least_score, least_score_under_way, quiet_limit, most_variance;
    float model_error, trail, residual_rate, most_residual;
} nm_network;

/* What one kind of sensor reads of the vehicle's motion: own_velocity/models.py. */
typedef struct {
    int is_quadratic;
    const float *table;
    float weights[NM_CHANNELS], priors[6];
} nm_own_model;

/* A scene, the host's last fix for it, and how far ours may differ: golden.py in export. */
typedef struct {
    int method;
    uint32_t samples, hold; /* `samples` is 0 for one row of amplitudes */
    const float *rows, *noise;
    uint32_t noise_stride; /* 0 where all rows share one row of noise */
    uint32_t detuning, shift, hum_step, first_lost, lost;
    float hum;
    int clipped;
    uint8_t reason, is_signed;
    const uint8_t *faults; /* null where they are not compared */
    float position[3], variance, azimuth, strength, frequency;
    float tolerance, log_variance_tolerance, estimate_tolerance;
} nm_golden;

#include "nm_tables.h"

/* Like NumPy's, these pass on a NaN in `a`. */
NM_INLINE float nm_max(float a, float b) { return a < b ? b : a; }
NM_INLINE float nm_min(float a, float b) { return a > b ? b : a; }
NM_INLINE float nm_clip(float a, float low, float high) { return nm_min(nm_max(a, low), high); }
NM_INLINE int nm_is_nan(float a) { return a != a; }

NM_INLINE float nm_dot(const float *a, const float *b, int count) {
    float sum = a[0] * b[0];
    NM_UNROLL for (int i = 1; i < count; i++) sum += a[i] * b[i];
    return sum;
}

/* The products of every pair of `count` rows, in one pass over the channels. */
NM_INLINE void nm_gram(nm_row *rows, int count, float *products, int stride) {
    float sums[NM_MOST_ROWS][NM_MOST_ROWS][NM_LANES];
    NM_UNROLL NM_EACH(i, count) {
        NM_UNROLL NM_EACH(j, count) {
            NM_UNROLL NM_EACH(lane, NM_LANES) sums[i][j][lane] = 0.0f;
        }
    }
    NM_UNROLL_4 for (int c = 0; c < NM_PADDED; c += NM_LANES) {
        NM_UNROLL NM_EACH(i, count) {
            NM_UNROLL NM_EACH(j, count) {
                if (j > i) continue;
                NM_UNROLL NM_EACH(lane, NM_LANES)
                    sums[i][j][lane] += rows[i][c + lane] * rows[j][c + lane];
            }
        }
    }
    NM_UNROLL NM_EACH(i, count) {
        NM_UNROLL NM_EACH(j, count) {
            const float *lanes = j > i ? sums[j][i] : sums[i][j];
            float sum = lanes[0];
            NM_UNROLL for (int lane = 1; lane < NM_LANES; lane++) sum += lanes[lane];
            products[i * stride + j] = sum;
        }
    }
}

/* Solves a positive definite [A | B] in place, leaving the answer where B was. */
NM_INLINE void nm_eliminate(float *system, int size, int columns, int stride) {
    NM_UNROLL NM_EACH(pivot, size) {
        float *row = system + pivot * stride, inverse = 1.0f / row[pivot];
        NM_UNROLL for (int j = pivot + 1; j < columns; j++) row[j] *= inverse;
        NM_UNROLL NM_EACH(i, size) {
            float *other = system + i * stride;
            if (i == pivot) continue;
            NM_UNROLL for (int j = pivot + 1; j < columns; j++) other[j] -= other[pivot] * row[j];
        }
    }
}

/* A sum of this many squared unit normals stays under this: thresholds.py. */
NM_INLINE float nm_noise_bound(int count) {
    return (float)count + 4.0f * nm_sqrt(2.0f * (float)count) + 4.0f;
}

/* nm_math.c */
uint32_t nm_as_phase(float turns);
float nm_log(float x);
float nm_exp(float x);
float nm_atan2(float y, float x);
void nm_turn(uint32_t phase, float *cosine, float *sine); /* a whole turn is 2^32 */
void nm_sort(float *values, int count);
float nm_median(float *values, int count); /* sorts them */
float nm_azimuth(float y, float x, int is_signed);
float nm_decibels(float ratio);

#if NM_METHOD_COUNT

/* The squared bias that a converter with this step can leave: frontend/noise.py. */
NM_INLINE float nm_quantisation_variance(float step, float sample_variance) {
    float dither = nm_max(sample_variance / (step * step) - 1.0f / 12, 0.0f);
    float bias = NM_NOISE_STEP_BIAS * step * nm_exp(-2 * NM_PI * NM_PI * dither);
    return bias * bias;
}

/* The front end: nm_tone.c and the files that it calls, or nm_interval.c. */
void nm_open_window(nm_window *window);
void nm_close_window(nm_state *state, nm_window *window, nm_fix *fix); /* writes the evidence */
uint8_t nm_gap_code(const uint8_t *faults);
NM_INLINE int nm_usable(const nm_fix *fix, int c) { return nm_enabled[c] && !fix->faults[c]; }

#if NM_VIBRATING
/* As a share of the window, whose last block may be short. */
NM_INLINE float nm_block_middle(uint32_t number) {
    const uint32_t start = number * NM_BLOCK, left = NM_WINDOW_SAMPLES - start;
    return ((float)start + 0.5f * (float)(left < NM_BLOCK ? left : NM_BLOCK)) / NM_WINDOW_SAMPLES;
}

/* The sample that counts as zero: the channel's first, once it has had one. */
NM_INLINE float nm_reference(const nm_window *window, int c) {
    const float first = 0.5f * window->first_twice[c];
    return nm_abs(first) < NM_HEALTH_LARGEST_SAMPLE ? first : 0.0f;
}

/* Adds the window's block, less half of `twice`, from channel `first` on. It stops before a group of
 * channels that lacks a sample, unless that is the first and `trusted`, and returns where. */
int nm_demodulate(nm_window *window, uint32_t number, const float *twice, int first, int trusted);
void nm_blank_holes(nm_window *window, uint32_t number, uint32_t rows, int c);
void nm_bridge_holes(nm_window *window, nm_tone_work *work);
void nm_add_block(nm_window *window, uint32_t filled);
void nm_transform(nm_window *window); /* turns the knots into raw bins */
void nm_measure_tone(nm_bin *raw, const nm_fix *fix, nm_tone_work *work);
/* How many bins from the stated frequency a peak lies, or NaN if there is none. */
float nm_peak_offset(nm_bin *raw, const nm_evidence *evidence, const nm_fix *fix, nm_bin *spare);
void nm_shift_bins(nm_bin *raw, float offset, float *spare);
/* `stated` is the phase that the rig gives the source at the window's centre. The tone was measured
 * `offset` bins from the stated frequency, through converters with these `steps`. */
void nm_tone_evidence(nm_tone *tone, uint32_t stated, float offset, const float *steps,
                      nm_evidence *evidence, nm_fix *fix);
void nm_start_phase(nm_phase_monitor *monitor, uint32_t first_start);
void nm_monitor_phase(nm_phase_monitor *monitor, nm_evidence *evidence, nm_fix *fix);
#else
void nm_add_sample(nm_window *window, const float *sample);
#endif

/* nm_background.c. `weights` are the channels' inverse deviations, and 0 for those left out. */
int nm_background_basis(const float *weights, nm_row *basis); /* returns its rank */
void nm_remove_background(nm_row *basis, int count, float *row);
/* Makes `pattern` a further member of a basis, or zero if it adds nothing. Returns which. */
int nm_orthonormalise(nm_row *basis, int earlier, float *pattern);
/* Subtracts the best fit of the background from `count` rows of NM_CHANNELS calibrated values. */
void nm_subtract_background(const float *weights, float *values, int count);

#if NM_HAS_OWN_VELOCITY
/* nm_own_velocity.c. `window` has just been closed, or is null for the caller's own amplitudes. */
void nm_own_velocity(nm_own_work *work, const nm_window *window, const nm_evidence *evidence,
                     nm_fix *fix);
int nm_replay_own_velocity(nm_state *scratch); /* whether its golden vectors pass */
#else
#define nm_own_velocity(work, window, evidence, fix)
#define nm_replay_own_velocity(scratch) 1
#endif

void nm_estimate(nm_state *state, const nm_evidence *evidence, nm_fix *fix);

/* nm_response.c. A gradient takes the geometry that the basis left, while the source stays put. */
void nm_tap_basis(const nm_taps *taps, const float *source, const float *weights,
                  nm_geometry *geometry, nm_row *basis);
void nm_tap_gradient(const nm_taps *taps, const nm_geometry *geometry, const float *moment,
                     nm_row *gradient);
void nm_basis(const float *source, const float *weights, nm_geometry *geometry, nm_row *basis);
/* NM_DIMENSIONS rows, of which a monopole fills the first. `terms` are a moment or a tensor. */
enum { NM_BASIS, NM_GRADIENT, NM_MONOPOLE, NM_QUADRUPOLE_GRADIENT };
void nm_field(int kind, nm_geometry *geometry, const float *terms, nm_row *out);
#define nm_gradient(geometry, moment, out) nm_field(NM_GRADIENT, geometry, moment, out)

void nm_set_estimate(nm_fix *fix, const float *position, float covariance[][NM_DIMENSIONS]);

#if NM_HAS_MLE || NM_HAS_QM
enum { NM_BOUND, NM_PLAUSIBLE, NM_UNMEASURED, NM_STUDENT }; /* the columns of nm_limits */

NM_INLINE int nm_spare(const nm_problem *problem) {
    return problem->degrees_of_freedom > 0 ? problem->degrees_of_freedom : 0;
}

NM_INLINE float nm_trace(const float *matrix) {
    float sum = 0.0f;
    NM_EACH(i, NM_DIMENSIONS) sum += matrix[i * (NM_DIMENSIONS + 1)];
    return sum;
}

/* nm_fit.c */
void nm_project(const nm_problem *problem, nm_row *rows, int count); /* takes the background out */
void nm_best_moment(nm_row *rows, float *moment); /* from the basis, and the data after it */
void nm_whiten(const nm_evidence *evidence, const nm_fix *fix, nm_problem *problem);
void nm_confine(float *position);
void nm_advance(float *position, const float *step, float inverse_range_squared);
void nm_descend(nm_solver_work *work, const float *start, int steps, nm_fit *fit);
void nm_restore(nm_solver_work *work, const nm_fit *fit); /* the rows of its last step */
float nm_noise_variance(const nm_problem *problem, float misfit, int extra_unknowns);

/* nm_integrity.c and nm_errors.c. They take the fit's rows, free residual and gain from `work`. */
float nm_sensor_alone(nm_solver_work *work);
int nm_is_suspect(nm_solver_work *work, const nm_evidence *evidence, const nm_fit *fit);
/* Adds what covers each rival that wins, and returns how many did. */
int nm_separation(nm_solver_work *work, const nm_fit *fit, float noise,
                  float covered[][NM_DIMENSIONS]);
void nm_add_known_errors(nm_solver_work *work, const nm_fit *fit, const nm_fix *fix,
                         float covariance[][NM_DIMENSIONS]);

/* `work` holds the rows of the fit's last step. `position`, unless null, is another method's
 * estimate, from which the fit started. Returns whether the residual is more than noise. */
int nm_assess(nm_solver_work *work, const nm_evidence *evidence, const nm_fit *fit,
              const float *position, nm_fix *fix);

/* The best fit to the channels that `fix` does not leave out. */
const nm_fit *nm_search(nm_solver_work *work, const nm_evidence *evidence, const nm_fix *fix);
void nm_mle(nm_solver_work *work, const nm_evidence *evidence, nm_fix *fix);
void nm_qm(nm_solver_work *work, const nm_evidence *evidence, nm_fix *fix);
#endif

/* nm_self_test.c: whether one golden vector passes. */
int nm_replay(nm_state *scratch, int number);

#if NM_HAS_NETWORK
void nm_infer(const nm_network *network, nm_memory *memory, const nm_evidence *evidence,
              nm_fix *fix);
/* Each writes the features to memory->values and returns their count: nm_features.c. They take the
 * scaled flow in memory->flow, and leave there what a source must explain. */
int nm_moving_features(const nm_network *network, nm_memory *memory, const nm_evidence *evidence);
int nm_vibrating_features(const nm_network *network, nm_memory *memory, float *sign);
/* Takes the vehicle's own flow out of a row in noise units, if this fix is under way. */
void nm_remove_own_flow(const nm_network *network, nm_memory *memory, float *row);
/* `values`, of NM_MOST_WIDTH, brings the features and takes away the outputs. */
void nm_network_step(const nm_network *network, nm_memory *memory, float *values);
#endif

#endif

/* The wire is little-endian whatever the processor is. */
NM_INLINE uint16_t nm_get16(const uint8_t *at) { return (uint16_t)(at[0] | at[1] << 8); }
NM_INLINE uint32_t nm_get32(const uint8_t *at) {
    return nm_get16(at) | (uint32_t)nm_get16(at + 2) << 16;
}
NM_INLINE void nm_put(uint8_t *at, uint32_t value, int bytes) {
    NM_EACH(i, bytes) at[i] = (uint8_t)(value >> 8 * i);
}
NM_INLINE uint32_t nm_bits(float value) {
    uint32_t bits;
    nm_copy(&bits, &value, sizeof bits);
    return bits;
}
NM_INLINE float nm_from_bits(uint32_t bits) {
    float value;
    nm_copy(&value, &bits, sizeof value);
    return value;
}

/* Bytes per value in a frame of this kind, or 0 if it holds no samples. */
NM_INLINE unsigned nm_sample_bytes(uint8_t kind) {
    if (kind == NM_KIND_SAMPLES_F32) return 4;
    return kind == NM_KIND_SAMPLES_I16 || kind == NM_KIND_SAMPLES_U16 ? 2 : 0;
}

#endif
