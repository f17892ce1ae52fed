/* Neuromast: position fixes from an artificial lateral line.
 *
 * C99 and float32, with no heap and no global state. The caller owns every struct; the fields of
 * nm_state, nm_decoder and nm_link are private. Do not compile with -ffast-math, because NaN marks
 * what is missing. Units are SI and radians.
 */
#ifndef NEUROMAST_H
#define NEUROMAST_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* @RIG@ */

typedef enum {
    NM_OK = 0,
    NM_READY = 1, /* a fix or a frame has been written */
    NM_BAD_ARGUMENT = -1,
    NM_NO_SUCH_METHOD = -2,
    NM_SELF_TEST_FAILED = -3
} nm_status;

/* Trust the estimate only where `reason` is NM_REASON_OK. What is unknown is NaN. */
typedef struct {
    uint32_t index; /* of the last sample behind the fix */
    uint8_t reason;
    uint8_t is_signed; /* whether `azimuth` is a direction, and not only an axis */
    float position[3];
    float azimuth;
    float covariance[6]; /* xx, xy, xz, yy, yz, zz */
    float strength, frequency, snr_db;
    uint8_t faults[NM_CHANNELS]; /* why a channel was left out, or NM_FAULT_NONE */
    /* Of the sensors' mean position through the water. They do not depend on `reason`. */
    float own_velocity[3], own_covariance[6];
} nm_fix;

extern const char *const nm_channel_names[NM_CHANNELS];

#define NM_PADDED ((NM_CHANNELS + 3) / 4 * 4)
typedef float nm_row[NM_PADDED];

/* ---- The wire protocol ---- */

#define NM_FRAME_BYTES(payload) ((payload) + NM_HEADER_BYTES + 4)

typedef struct {
    uint8_t version, kind;
    uint16_t length, channels, session;
    uint32_t fingerprint, index;
    const uint8_t *payload; /* good until the decoder's next call */
} nm_frame;

/* Zero it to start. */
typedef struct {
    uint32_t bad_frames;
    uint16_t held, spent;
    uint8_t bytes[NM_FRAME_BYTES(NM_MAX_PAYLOAD)];
} nm_decoder;

/* Takes bytes, advancing `*bytes` and lowering `*count`, until it has a sound frame (NM_READY) or
 * needs more (NM_OK). Call it again after NM_READY, even if `*count` is zero. */
nm_status nm_decode(nm_decoder *decoder, const uint8_t **bytes, size_t *count, nm_frame *frame);

/* Each returns the length of the frame written to `out`, or 0 if it does not fit. */
size_t nm_encode(uint8_t *out, size_t room, uint8_t kind, uint32_t index, uint16_t session,
                 const void *payload, size_t length);
size_t nm_encode_fix(uint8_t *out, size_t room, const nm_fix *fix, uint16_t session);
/* The frame that goes just before the fix's own. There is none if the own velocity is unknown. */
size_t nm_encode_own_velocity(uint8_t *out, size_t room, const nm_fix *fix, uint16_t session);

#if NM_METHOD_COUNT

/* ---- From samples to fixes ---- */

/* All up to nm_state is private. Large arrays live there, which keeps the stack small. */

/* Calibrated readings, NaN where unusable. The front end's faults and reason go to the fix. */
typedef struct {
    float values[NM_CHANNELS], noise[NM_CHANNELS];
    int has_noise, is_signed, excess_noise;
#if NM_VIBRATING
    float quadrature[NM_CHANNELS], modulation[2][NM_CHANNELS], modulation_noise[2];
    float phase, phase_margin, snr;
    int other_tone;
#endif
    const float *noise_samples; /* noise_sample_count rows of NM_CHANNELS */
    int noise_sample_count;
    float noise_degrees_of_freedom;
#if !NM_VIBRATING
    /* A mean is also kept as a raw sample plus a calibrated excess over it. One float32 could not
     * hold both a static pressure and the signal. */
    float origin[NM_CHANNELS], excess[NM_CHANNELS], fluctuation[NM_CHANNELS];
#endif
} nm_evidence;

#if NM_VIBRATING
typedef struct {
    float extreme, next; /* the lowest or highest value, and the nearest other one */
    uint32_t repeats;
} nm_rail;

typedef struct {
    uint32_t rows; /* this and `channels` have a bit for each that is missing */
    uint16_t block;
    uint8_t channels[(NM_CHANNELS + 7) / 8];
} nm_hole;

typedef struct {
    uint32_t start, phase, hole_count;
    nm_rail rails[NM_CHANNELS][2];
    float moments[NM_DRIFT_TERMS][NM_CHANNELS];
    float first_twice[NM_CHANNELS];
    float block[NM_BLOCK][NM_CHANNELS];
    float knots[NM_KNOTS][2][NM_CHANNELS];
    float last_pick[NM_CHANNELS], roughness[NM_CHANNELS];
    uint16_t missing[NM_CHANNELS];
    nm_hole holes[NM_MOST_HOLES];
    uint8_t out_of_range[NM_CHANNELS];
} nm_window;

typedef struct {
    uint32_t fixes, last_fix, anchor_fix;
    float first_time, drift, anchor_phase, anchor_margin;
    uint8_t confirmed, strayed;
} nm_phase_monitor;

typedef float nm_bin[2][NM_CHANNELS]; /* real parts, then imaginary ones */

/* Calibrated by the gains alone. `noise_bins` holds the evidence's noise samples. */
typedef struct {
    nm_bin amplitude, modulation[2], noise_bins[NM_TONE_BINS];
    float variance[NM_CHANNELS];
    int taper, noise_bin_count;
} nm_tone;

/* What one taper makes of the window. */
typedef struct {
    float amplitude[2][NM_CHANNELS], variance[NM_CHANNELS], nearest[2][NM_CHANNELS];
    uint8_t quiet[NM_TONE_BINS];
    int count;
} nm_taper_view;

typedef struct {
    nm_tone tone;
    nm_taper_view views[NM_TAPERS];
    nm_fix first;
    float steps[NM_CHANNELS], shifting[3 * NM_KNOTS];
    float bridges[NM_CHANNELS][NM_DRIFT_TERMS + 2];
} nm_tone_work;
#else
typedef struct {
    uint32_t count, least_jump, clipped;
    float first, last, roughness;
    float excess, squares, moment; /* about `first` */
} nm_sums;

typedef struct {
    uint32_t filled;
    nm_sums sums[NM_CHANNELS];
    float block[NM_BLOCK][NM_CHANNELS];
} nm_window;
#endif

#if NM_HAS_NETWORK
typedef struct {
    uint32_t running, streak, still;
    int under_way;
    float residual, age, origin[NM_CHANNELS], previous[NM_CHANNELS], passed[NM_CHANNELS];
    float zero[NM_CHANNELS], level[NM_CHANNELS];
    float recalled[NM_MOST_MEMORIES][NM_MOST_SIGNALS];
    float hidden[NM_MOST_UNITS], cell[NM_MOST_UNITS];
    /* Room for one fix's work, which a small stack would not have. */
    float flow[NM_CHANNELS], values[NM_MOST_WIDTH];
    int16_t counts[NM_MOST_WIDTH];
    float patterns[NM_MOST_PATTERNS][(NM_CHANNELS + 3) / 4 * 4];
    float rows[2 * NM_DIMENSIONS + 1][(NM_CHANNELS + 3) / 4 * 4];
} nm_memory;
#endif

/* The rows describe one block of taps. With a mix, each block passes through them and `values`. */
typedef struct {
    nm_row offset[NM_DIMENSIONS], inverse_square, inverse_cube, axial_term;
    nm_row values[NM_DIMENSIONS], ones;
    float inverse_range_squared;
    const float *source, *weights;
} nm_geometry;

#if NM_HAS_MLE || NM_HAS_QM
#define NM_UNKNOWNS (2 * NM_DIMENSIONS)
#define NM_MOST_UNKNOWNS (NM_UNKNOWNS + 4) /* with a uniform flow and pressure */

typedef struct {
    nm_row data, weights, background[NM_BACKGROUND_ROWS];
    float scale, variance, strength;
    int has_variance, uneven, degrees_of_freedom;
} nm_problem;

typedef struct {
    float position[NM_DIMENSIONS], step[NM_DIMENSIONS], constraint_step[NM_DIMENSIONS];
    float origin[NM_DIMENSIONS], free_change[NM_UNKNOWNS]; /* of the last step */
    float moment[NM_DIMENSIONS], inverse[NM_UNKNOWNS][NM_DIMENSIONS];
    float residual, misfit, elsewhere, strength_error, strength_cost, inverse_range_squared;
} nm_fit;

typedef struct {
    nm_problem problem;
    nm_geometry geometry;
    nm_row rows[NM_MOST_UNKNOWNS + 1]; /* a Jacobian, and then the residual */
    nm_row residual, gain[NM_DIMENSIONS], spare[NM_UNKNOWNS];
    float system[NM_MOST_UNKNOWNS][NM_MOST_UNKNOWNS + 1 + NM_DIMENSIONS];
#if NM_HAS_MLE
    nm_fit fits[NM_MOST_STARTS];
    nm_fix unsolved, trial;
    float scores[NM_SEARCH_SCORES], suspicion[NM_CHANNELS];
#endif
} nm_solver_work;
#endif

#if NM_HAS_OWN_VELOCITY
typedef struct {
    float basis[NM_OWN_COLUMNS][NM_CHANNELS + NM_OWN_COLUMNS], row[NM_CHANNELS + NM_OWN_COLUMNS];
    float means[NM_CHANNELS], weights[NM_CHANNELS], data[NM_CHANNELS], spare[NM_CHANNELS];
} nm_own_work;
#endif

typedef struct {
    uint32_t index, next_event;
    uint32_t next_start, remainder; /* where the next window begins, and the fraction of a sample */
    uint64_t next_phase;
    uint32_t oldest, open;
    int method;
    nm_window windows[NM_WINDOWS];
#if NM_VIBRATING
    nm_phase_monitor phase_monitor;
#endif
#if NM_HAS_NETWORK
    nm_memory memory;
#endif
    nm_evidence evidence;
    float sample[NM_CHANNELS]; /* these two serve the callers of nm_push within the library */
    nm_fix fix;
    union { /* each stage of a fix is done before the next begins */
        char unused;
#if NM_VIBRATING
        nm_tone_work tone;
#endif
#if NM_HAS_OWN_VELOCITY
        nm_own_work own;
#endif
#if NM_HAS_MLE || NM_HAS_QM
        nm_solver_work solver;
#endif
    } work;
} nm_state;

/* Starts a stream with a method such as NM_DEFAULT_METHOD. Time is index / NM_SAMPLE_RATE. */
nm_status nm_init(nm_state *state, int method, uint32_t first_index);

/* Takes one raw sample of every channel; NaN is a missing value. NM_READY if it completes a fix. */
nm_status nm_push(nm_state *state, const float sample[NM_CHANNELS], nm_fix *fix);

/* Passes over lost samples, keeping the phase. It lowers `*count`, and stops early with NM_READY
 * at each fix that falls due. */
nm_status nm_skip(nm_state *state, uint32_t *count, nm_fix *fix);

/* A fix from signed amplitudes that you took yourself, or from one interval's means, in the
 * samples' unit. Returns NM_READY. A network carries its memory on from the last call; one that
 * reads the samples' fluctuation needs nm_push, and gives NM_BAD_ARGUMENT. */
nm_status nm_solve(nm_state *state, const float amplitudes[NM_CHANNELS], nm_fix *fix);

/* Checks every method against fixes that the host made. Call nm_init on `scratch` afterwards. */
nm_status nm_self_test(nm_state *scratch);

/* ---- A target for `neuromast hil`: frames of samples in, frames of fixes out ---- */

typedef void nm_send(void *context, const uint8_t *bytes, size_t count);

typedef struct {
    nm_state state;
    nm_decoder decoder;
    nm_send *send;
    void *context;
    uint32_t taken, lost, refused;
    uint16_t session;
    uint8_t streaming;
} nm_link;

nm_status nm_link_init(nm_link *link, nm_send *send, void *context);
nm_status nm_link_feed(nm_link *link, const uint8_t *bytes, size_t count);

#endif

#if NM_HAS_QM
/* Bot 2021's even, odd and navelet wavelets, at even steps of rho from -NM_WAVELET_REACH to
 * NM_WAVELET_REACH. They are for your own use: the solver has them in closed form. */
extern const float nm_qm_wavelets[3][NM_WAVELET_POINTS];
#endif

#ifdef __cplusplus
}
#endif
#endif
