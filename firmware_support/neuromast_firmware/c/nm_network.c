/* From a network's outputs to a fix: networks/method.py, outputs.py and residual.py. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS
#define SCORE (SIZE + 2)

NM_INLINE float variance_of(const nm_fix *fix) {
    return fix->covariance[0] + fix->covariance[3] + fix->covariance[5];
}

#if NM_HAS_MODEL_CHECK
/* A dipole's readings per unit moment, in noise units and the network's order. Returns 1/range². */
static float basis_at(const nm_network *network, nm_memory *memory, const float *place,
                      nm_row *rows) {
    const int count = network->channel_count;
    nm_geometry geometry;
    nm_basis(place, network->model_weights, &geometry, rows);
    NM_EACH(i, SIZE) {
        /* The channels' indices rise, so no entry is overwritten before it is read. */
        NM_EACH(k, NM_PADDED) {
            const int present = k < count && !nm_is_nan(memory->flow[k]);
            rows[i][k] = present ? rows[i][network->channels[k]] : 0.0f;
        }
        nm_remove_own_flow(network, memory, rows[i]);
    }
    return geometry.inverse_range_squared;
}

/* What a dipole at the fix, and one behind it, leave unexplained, over what they may leave. */
static float residual(const nm_network *network, nm_memory *memory, const nm_fix *fix) {
    const int count = network->channel_count, unknowns = network->trail > 0.0f ? 2 * SIZE : SIZE;
    const float *direction = memory->values + SIZE;
    float *left = memory->rows[2 * SIZE];
    const float inverse_range_squared = basis_at(network, memory, fix->position, memory->rows);
    if (unknowns > SIZE) {
        const float step = network->trail / (nm_sqrt(nm_dot(direction, direction, 2)) + 1e-30f);
        const float behind[3] = {fix->position[0] - step * direction[0],
                                 fix->position[1] - step * direction[1], fix->position[2]};
        basis_at(network, memory, behind, memory->rows + SIZE);
    }
    NM_EACH(k, NM_PADDED) {
        left[k] = k < count && !nm_is_nan(memory->flow[k]) ? memory->flow[k] / network->noise[k] : 0;
    }
    const float power = nm_dot(left, left, NM_PADDED);
    NM_EACH(i, unknowns) nm_orthonormalise(memory->rows, i, memory->rows[i]);
    nm_remove_background(memory->rows, unknowns, left);
    const float unexplained = nm_dot(left, left, NM_PADDED);
    const float share = network->model_error +
                        NM_RESIDUAL_POSITION_SENSITIVITY * variance_of(fix) * inverse_range_squared;
    return unexplained / ((float)count + share * nm_max(power - unexplained, 0.0f));
}
#endif

/* A measure of the flow's strength, from the newest features. */
static float loudness(const nm_network *network, const float *features) {
    if (NM_VIBRATING || network->normalised) return features[network->signal_count];
    float sum = 0.0f;
    NM_EACH(i, network->signal_count) sum += features[i] * features[i];
    return sum / (float)network->signal_count;
}

/* The mean of (amplitude / its noise) squared, or infinity where the noise is unknown. */
static float signal_power(const nm_network *network, const nm_evidence *evidence) {
    if (!NM_VIBRATING || !(evidence->has_noise || NM_HAS_NOISE)) return NM_INFINITY;
    float sum = 0.0f;
    NM_EACH(k, network->channel_count) {
        int c = network->channels[k];
        float noise = evidence->has_noise ? evidence->noise[c] : nm_sqrt(nm_expected_variance[c]);
        float ratio = evidence->values[c] / noise;
        if (!nm_is_nan(ratio)) sum += ratio * ratio;
    }
    return sum / (float)network->channel_count;
}

/* The centroid of the fourth powers of a row of bumps, in half lengths of the region. */
static float centroid(const float *bumps, int count) {
    float sum = 0.0f, moment = 0.0f;
    NM_EACH(k, count) {
        const float height = nm_max(bumps[k], 1e-3f), weight = height * height * height * height;
        sum += weight;
        moment += weight * ((float)k - 0.5f * (float)(count - 1));
    }
    return NM_OUTPUTS_BUMP_SPACING * moment / sum;
}

/* Outputs are the position, a direction, a score, a log deviation per axis, the off-diagonal terms
 * of the covariance's Cholesky factor, and the bumps. */
static void decode(const nm_network *network, const float *outputs, nm_fix *fix) {
    float position[SIZE], root[SIZE][SIZE] = {{0.0f}}, covariance[SIZE][SIZE];
    const float *off_diagonal = outputs + 2 * SIZE + 3;
    const float *bumps = off_diagonal + SIZE * (SIZE - 1) / 2;
    NM_EACH(i, SIZE) {
        const float coordinate = network->bumps[i] ? centroid(bumps, network->bumps[i]) : outputs[i];
        bumps += network->bumps[i];
        position[i] = network->centre[i] + network->half_length * coordinate;
        root[i][i] = network->sigma * nm_exp(NM_OUTPUTS_SIGMA_GAIN * outputs[SCORE + 1 + i]);
        NM_EACH(j, i) root[i][j] = *off_diagonal++ * root[i][i];
    }
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) covariance[i][j] = nm_dot(root[i], root[j], SIZE);
    nm_set_estimate(fix, position, covariance);
}

static uint8_t rejection_reason(const nm_network *network, const nm_memory *memory,
                                const nm_fix *fix, float power, int quiet) {
    const float score = memory->values[SCORE];
    const int absent = !(score >= network->least_score) ||
                       (memory->under_way && score < network->least_score_under_way);
    quiet &= absent && score < 0.0f;
    if (power < NM_OUTPUTS_LEAST_POWER || quiet) return NM_REASON_NO_SOURCE;
    if (absent) return NM_REASON_UNFAMILIAR;
    NM_EACH(i, SIZE) {
        if (fix->position[i] < network->lowest[i] || fix->position[i] > network->highest[i])
            return NM_REASON_OUTSIDE_REGION;
    }
    if (variance_of(fix) > network->most_variance) return NM_REASON_IMPRECISE;
    return memory->residual > network->most_residual ? NM_REASON_MISFIT : NM_REASON_OK;
}

void nm_infer(const nm_network *network, nm_memory *memory, const nm_evidence *evidence,
              nm_fix *fix) {
    const int count = network->channel_count;
    float *values = memory->values, sign = 1.0f;
    int missing = 0;
    NM_EACH(k, count) {
        const float value =
            (evidence->values[network->channels[k]] - network->baseline[k]) / network->scale[k];
        memory->flow[k] = nm_clip(value, -NM_FEATURES_LARGEST_FLOW, NM_FEATURES_LARGEST_FLOW);
        missing += nm_is_nan(value);
    }
    if (!fix->reason && missing > network->most_missing) fix->reason = NM_REASON_TOO_FEW_CHANNELS;
    if (fix->reason) {
        memory->running = memory->streak = 0;
        nm_fill(memory->hidden, 0, sizeof memory->hidden);
        nm_fill(memory->cell, 0, sizeof memory->cell);
        return;
    }
#if NM_VIBRATING
    const int features = nm_vibrating_features(network, memory, &sign);
#else
    const int features = nm_moving_features(network, memory, evidence);
#endif
    NM_EACH(i, features) values[i] = nm_clip(values[i], -NM_FEATURES_LIMIT, NM_FEATURES_LIMIT);
    const int flags = network->most_missing ? count : 0;
    NM_EACH(k, flags) values[features + k] = (float)nm_is_nan(memory->flow[k]);
    if (network->pattern_count) values[features + flags] = (float)memory->under_way;
    const int quiet = loudness(network, values) <= network->quiet_limit;

    nm_network_step(network, memory, values);
    decode(network, values, fix);
    const float power = signal_power(network, evidence);
    if (power < NM_INFINITY) fix->snr_db = nm_decibels(nm_max(power - 1.0f, 1e-3f));
    fix->azimuth = nm_azimuth(values[SIZE + 1] * sign, values[SIZE] * sign, evidence->is_signed);
#if NM_HAS_MODEL_CHECK
    if (network->model_weights) {
        float ratio = residual(network, memory, fix);
        if (!(ratio < NM_RESIDUAL_LARGEST_RATIO)) ratio = NM_RESIDUAL_LARGEST_RATIO;
        const float rate = memory->running ? network->residual_rate : 1.0f;
        memory->residual += rate * (ratio - memory->residual);
    }
#endif
    fix->reason = rejection_reason(network, memory, fix, power, quiet);
    memory->running = 1;
    if (fix->reason)
        memory->streak = 0;
    else if (memory->streak < network->debounce_fixes)
        memory->streak++;
    if (!fix->reason && memory->streak < network->debounce_fixes) fix->reason = NM_REASON_WARMING_UP;
}
