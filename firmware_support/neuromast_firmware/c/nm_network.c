/* Everything before and after a network: networks/processing.py and method.py. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS

NM_INLINE float variance_of(const nm_fix *fix) {
    return fix->covariance[0] + fix->covariance[3] + fix->covariance[5];
}

#if NM_MOST_PATTERNS
static void remove_pattern(const float *pattern, float *row) {
    float weight = 0.0f;
    NM_EACH(c, NM_CHANNELS) weight += pattern[c] * row[c];
    NM_EACH(c, NM_CHANNELS) row[c] -= weight * pattern[c];
}

/* Project the vehicle's own flow out of rows in floors, over the channels that `flow` has. */
static void remove_background(const nm_network *network, const float *flow, nm_row *rows,
                              int row_count) {
    nm_row basis[NM_MOST_PATTERNS] = {{0.0f}};
    NM_EACH(p, network->pattern_count) {
        float before = 0.0f, after = 0.0f;
        NM_EACH(k, network->channel_count) {
            float value = network->background[p * network->channel_count + k];
            if (nm_is_nan(flow[k])) continue;
            basis[p][network->channels[k]] = value;
            before += value * value;
        }
        NM_EACH(earlier, p) remove_pattern(basis[earlier], basis[p]);
        NM_EACH(c, NM_CHANNELS) after += basis[p][c] * basis[p][c];
        float factor = after > NM_BACKGROUND_DEPENDENT * before ? 1.0f / nm_sqrt(after) : 0.0f;
        NM_EACH(c, NM_CHANNELS) basis[p][c] *= factor;
        NM_EACH(i, row_count) remove_pattern(basis[p], rows[i]);
    }
}

/* Take the vehicle's own flow off, and return 1, if it is under way. */
static int relative_flow(const nm_network *network, float *flow) {
    nm_row row = {0.0f};
    float power = 0.0f;
    NM_EACH(k, network->channel_count) {
        if (!nm_is_nan(flow[k])) row[network->channels[k]] = flow[k] / network->floor[k];
    }
    remove_background(network, flow, &row, 1);
    NM_EACH(k, network->channel_count) {
        float own = flow[k] / network->floor[k] - row[network->channels[k]];
        if (!nm_is_nan(own)) power += own * own;
    }
    if (!network->pattern_count || power < network->background_onset) return 0;
    NM_EACH(k, network->channel_count) {
        if (!nm_is_nan(flow[k])) flow[k] = row[network->channels[k]] * network->floor[k];
    }
    return 1;
}
#endif

#if !NM_VIBRATING
/* Follow the sensors' offsets: a level that stays still for long is the new zero. */
static void rezero(const nm_network *network, nm_memory *memory, float *flow) {
    const int count = network->channel_count;
    float motion = 0.0f, drift = 0.0f;
    NM_EACH(c, count) {
        float change = nm_is_nan(flow[c]) ? 0.0f : flow[c] - memory->level[c];
        float weight = 1.0f / (network->floor[c] * network->floor[c] * (float)count);
        memory->level[c] += change * (memory->running ? network->level_rate : 1.0f);
        motion += change * change * weight;
        float offset = memory->level[c] - memory->zero[c];
        drift += offset * offset * weight;
    }
    memory->still = memory->running && motion < network->still_limit ? memory->still + 1 : 0;
    if (memory->still >= network->still_fixes) {
        int jump = drift > network->drift_limit;
        float rate = jump ? 1.0f : network->creep_rate;
        NM_EACH(c, count) memory->zero[c] += rate * (memory->level[c] - memory->zero[c]);
        if (jump) memory->still = 0;
    }
    NM_EACH(c, count) flow[c] -= memory->zero[c];
}

/* A channel's change since its last reading, in units of its scale, or 0 where there is none. */
static float change_of(const nm_network *network, nm_memory *memory, const nm_evidence *evidence,
                       int k, float flow) {
    const int c = network->channels[k], filtered = network->high_pass_rate > 0.0f;
    if (!memory->running) memory->previous[k] = NM_NAN;
    if (nm_is_nan(flow)) return 0.0f;
    float origin = filtered ? evidence->origin[c] : 0.0f;
    float now = filtered ? evidence->excess[c] / network->scale[k] : flow;
    float change = (origin - memory->origin[k]) * nm_inverse_gains[c] / network->scale[k] +
                   (now - memory->previous[k]);
    memory->origin[k] = origin;
    memory->previous[k] = now;
    if (nm_is_nan(change)) return 0.0f;
    return nm_clip(change, -NM_PROCESSING_LARGEST_FLOW, NM_PROCESSING_LARGEST_FLOW);
}

/* Pass one signal down its chain of leaky memories, and write each as a feature. */
static void recall(const nm_network *network, nm_memory *memory, int signal, float source,
                   float *features) {
    NM_EACH(depth, network->depth) {
        float *held = &memory->recalled[depth][signal];
        *held = source =
            memory->running ? *held + network->rates[depth] * (source - *held) : source;
        features[depth * network->signal_count + signal] =
            signal < network->channel_count
                ? 0.5f * source / nm_sqrt(nm_sqrt(1.0f + source * source))
                : source;
    }
}

/* This and vibrating_features return how many features they wrote. */
static int moving_features(const nm_network *network, nm_memory *memory,
                           const nm_evidence *evidence, float *flow, float *features) {
    const int count = network->channel_count, filtered = network->high_pass_rate > 0.0f;
    if (!filtered) rezero(network, memory, flow);
    memory->age = memory->running ? memory->age + 1.0f : 1.0f;
    const float kept = 1.0f - nm_max(1.0f / memory->age, network->high_pass_rate);
    NM_EACH(k, count) {
        const int missing = nm_is_nan(flow[k]);
        const float change = change_of(network, memory, evidence, k, flow[k]);
        memory->passed[k] = kept * (memory->passed[k] + change);
        recall(network, memory, k, missing ? 0.0f : filtered ? memory->passed[k] : flow[k],
               features);
        if (!network->fluctuation_floor) continue;
        float within = evidence->fluctuation[network->channels[k]] / network->scale[k];
        within = nm_min(within, NM_PROCESSING_LARGEST_FLOW);
        float power = within * within + 0.25f * change * change;
        float ratio = power / (network->fluctuation_floor[k] * network->fluctuation_floor[k]);
        float level = missing ? 0.0f : NM_PROCESSING_LEVEL_GAIN * nm_log(1.0f + ratio);
        recall(network, memory, count + k, level, features);
    }
    return network->depth * network->signal_count;
}
#else
static int vibrating_features(const nm_network *network, const float *flow, float *features,
                              float *sign) {
    const int count = network->channel_count;
    float largest = 0.0f, power = 0.0f;
    NM_EACH(c, count) {
        features[c] = nm_is_nan(flow[c]) ? 0.0f : flow[c];
        if (nm_abs(features[c]) > nm_abs(largest)) largest = features[c];
        power += features[c] * features[c];
    }
    float least = 1.0f / NM_PROCESSING_LARGEST_FLOW;
    float rms = nm_sqrt(power / (float)count + least * least);
    *sign = largest < 0.0f ? -1.0f : 1.0f;
    NM_EACH(c, count) features[c] *= *sign / rms;
    features[count] = nm_sqrt(nm_sqrt(nm_sqrt(rms)));
    return count + 1;
}
#endif

/* How far the newest features are from those that training saw at the estimated state. */
static float misfit(const nm_network *network, const float *outputs, const float *newest,
                    const float *flow) {
    float from[NM_MOST_OBSERVATION_WIDTH], to[NM_MOST_OBSERVATION_WIDTH], sum = 0.0f;
    nm_copy(from, outputs, sizeof(float) * (SIZE + 2));
    NM_EACH(number, network->observation_count) {
        const nm_float_layer *layer = &network->observation[number];
        NM_EACH(o, layer->outputs) to[o] = layer->biases[o];
        NM_EACH(i, layer->inputs) {
            float input = number ? nm_max(from[i], 0.0f) : from[i];
            NM_UNROLL_4 NM_EACH(o, layer->outputs)
                to[o] += input * layer->kernel[i * layer->outputs + o];
        }
        nm_copy(from, to, sizeof(float) * (size_t)layer->outputs);
    }
    NM_EACH(i, network->signal_count) {
        float miss = (newest[i] - from[i]) * nm_exp(nm_min(from[network->signal_count + i], 10.0f));
        if (!nm_is_nan(flow[i % network->channel_count])) sum += miss * miss;
    }
    return sum / (float)network->signal_count;
}

#if NM_HAS_MODEL_CHECK
/* What a dipole at the fix leaves unexplained, over what it may leave: networks/residual.py. */
static float residual(const nm_network *network, const float *flow, const nm_fix *fix,
                      int under_way) {
    nm_row weights = {0.0f}, rows[SIZE + 1] = {{0.0f}};
    nm_geometry geometry;
    float system[SIZE + 1][SIZE + 1], trace = 1e-37f, explained = 0.0f, left = 0.0f;
    NM_EACH(k, network->channel_count) {
        if (nm_is_nan(flow[k])) continue;
        weights[network->channels[k]] = network->model_weights[k];
        rows[SIZE][network->channels[k]] = flow[k] / network->floor[k];
    }
    nm_basis(fix->position, weights, &geometry, rows);
#if NM_MOST_PATTERNS
    if (under_way) remove_background(network, flow, rows, SIZE);
#else
    (void)under_way;
#endif
    nm_gram(rows, SIZE + 1, system[0], SIZE + 1);
    NM_EACH(i, SIZE) trace += system[i][i];
    NM_EACH(i, SIZE) system[i][i] += NM_RESIDUAL_RIDGE * trace;
    nm_eliminate(system[0], SIZE, SIZE + 1, SIZE + 1);
    NM_EACH(c, NM_CHANNELS) {
        float fitted = 0.0f;
        NM_EACH(i, SIZE) fitted += rows[i][c] * system[i][SIZE];
        explained += fitted * fitted;
        left += (rows[SIZE][c] - fitted) * (rows[SIZE][c] - fitted);
    }
    float share = network->model_error + NM_RESIDUAL_POSITION_SENSITIVITY * variance_of(fix) *
                                             geometry.inverse_range_squared;
    return left / ((float)network->channel_count + share * explained);
}

/* The power that the best plane wave explains, over that which it leaves. */
static float waviness(const nm_network *network, const float *flow) {
    const int count = network->channel_count;
    const float *pattern = network->wave_bases;
    float data[NM_CHANNELS], total = 0.0f, best = 0.0f;
    NM_EACH(k, count) {
        data[k] = nm_is_nan(flow[k]) ? 0.0f : flow[k] / network->floor[k];
        total += data[k] * data[k];
    }
    NM_EACH(wavelength, network->wavelengths) {
        float power = 0.0f;
        NM_EACH(number, network->wave_patterns) {
            float weight = 0.0f;
            NM_EACH(k, count) weight += *pattern++ * data[k];
            power += weight * weight;
        }
        best = nm_max(best, power);
    }
    return best / (nm_max(total - best, 0.0f) + NM_RESIDUAL_WAVE_NOISE * (float)count);
}

/* Whether the running mean of a ratio is above its limit. */
static int exceeds(float *mean, float ratio, float rate, float limit) {
    if (!(ratio < NM_RESIDUAL_LARGEST_RATIO)) ratio = NM_RESIDUAL_LARGEST_RATIO;
    *mean += rate * (ratio - *mean);
    return *mean > limit;
}
#endif

/* A measure of the flow's strength, from the newest features. */
static float loudness(const nm_network *network, const float *features) {
    if (NM_VIBRATING) return features[network->channel_count];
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

/* Outputs are the position, a direction, a presence, a log deviation per axis, and the off-diagonal
 * terms of the covariance's Cholesky factor. */
static void decode(const nm_network *network, const float *outputs, nm_fix *fix) {
    float position[SIZE], root[SIZE][SIZE] = {{0.0f}}, covariance[SIZE][SIZE];
    const float *off_diagonal = outputs + 2 * SIZE + 3;
    NM_EACH(i, SIZE) {
        position[i] = network->centre[i] + network->half_length * outputs[i];
        root[i][i] = network->sigma * nm_exp(network->sigma_gain * outputs[SIZE + 3 + i]);
        NM_EACH(j, i) root[i][j] = *off_diagonal++ * root[i][i];
    }
    NM_EACH(i, SIZE) NM_EACH(j, SIZE) covariance[i][j] = nm_dot(root[i], root[j], SIZE);
    nm_set_estimate(fix, position, covariance);
}

static uint8_t objection(const nm_network *network, const nm_fix *fix, float power, int absent,
                         int quiet, float unlikeness) {
    if (power < network->least_power || (absent && quiet)) return NM_REASON_NO_SOURCE;
    if (absent || !(unlikeness <= network->most_misfit)) return NM_REASON_UNFAMILIAR;
    NM_EACH(i, SIZE) {
        if (fix->position[i] < network->lowest[i] || fix->position[i] > network->highest[i])
            return NM_REASON_OUTSIDE_REGION;
    }
    return variance_of(fix) <= network->most_variance ? NM_REASON_OK : NM_REASON_IMPRECISE;
}

void nm_infer(const nm_network *network, nm_memory *memory, const nm_evidence *evidence,
              nm_fix *fix) {
    const int count = network->channel_count;
    float flow[NM_CHANNELS] = {0.0f}, newest[NM_MOST_SIGNALS], values[NM_MOST_WIDTH], sign = 1.0f;
    int missing = 0;
    NM_EACH(c, count) {
        float value =
            (evidence->values[network->channels[c]] - network->baseline[c]) / network->scale[c];
        flow[c] = nm_clip(value, -NM_PROCESSING_LARGEST_FLOW, NM_PROCESSING_LARGEST_FLOW);
        missing += nm_is_nan(value);
    }
    if (!fix->reason && missing > network->most_missing) fix->reason = NM_REASON_TOO_FEW_CHANNELS;
    if (fix->reason) {
        memory->running = memory->streak = 0;
        nm_fill(memory->hidden, 0, sizeof memory->hidden);
        nm_fill(memory->cell, 0, sizeof memory->cell);
        return;
    }
#if NM_MOST_PATTERNS
    const int under_way = relative_flow(network, flow);
#else
    const int under_way = 0;
#endif
#if NM_VIBRATING
    const int features = vibrating_features(network, flow, values, &sign);
#else
    const int features = moving_features(network, memory, evidence, flow, values);
#endif
    NM_EACH(i, features)
        values[i] = nm_clip(values[i], -network->feature_limit, network->feature_limit);
    const int flags = network->most_missing ? count : 0;
    NM_EACH(c, flags) values[features + c] = (float)nm_is_nan(flow[c]);
    if (network->pattern_count) values[features + flags] = (float)under_way;
    nm_copy(newest, values, sizeof(float) * (size_t)network->signal_count);
    const int quiet = loudness(network, values) <= network->quiet_limit;

    nm_network_step(network, memory, values);
    decode(network, values, fix);
    float power = signal_power(network, evidence);
    if (power < NM_INFINITY) fix->snr_db = nm_decibels(nm_max(power - 1.0f, 1e-3f));
    fix->azimuth = nm_azimuth(values[SIZE + 1] * sign, values[SIZE] * sign, evidence->is_signed);
    const float bar = under_way ? network->least_presence_under_way : network->least_presence;
    fix->reason = objection(network, fix, power, values[SIZE + 2] < bar, quiet,
                            misfit(network, values, newest, flow));
#if NM_HAS_MODEL_CHECK
    if (network->model_weights) {
        const float rate = memory->running ? network->residual_rate : 1.0f;
        int fails = exceeds(&memory->residual, residual(network, flow, fix, under_way), rate,
                            network->most_residual);
        fails |= exceeds(&memory->waviness, waviness(network, flow), rate, network->most_waviness);
        if (fails && !fix->reason) fix->reason = NM_REASON_MISFIT;
    }
#endif
    memory->running = 1;
    if (fix->reason)
        memory->streak = 0;
    else if (memory->streak < network->settle_fixes)
        memory->streak++;
    if (!fix->reason && memory->streak < network->settle_fixes) fix->reason = NM_REASON_WARMING_UP;
}
