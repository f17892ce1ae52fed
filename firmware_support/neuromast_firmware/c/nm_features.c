/* What a network reads: networks/features.py and zero.py. Rows follow the network's channels. */
#include "nm_internal.h"

void nm_remove_own_flow(const nm_network *network, nm_memory *memory, float *row) {
    NM_EACH(p, memory->under_way ? network->pattern_count : 0) {
        const float kept = network->background_kept ? network->background_kept[p] : 0.0f;
        const float weight = (1.0f - kept) * nm_dot(memory->patterns[p], row, NM_PADDED);
        NM_EACH(k, NM_PADDED) row[k] -= weight * memory->patterns[p][k];
    }
}

#if NM_VIBRATING
int nm_vibrating_features(const nm_network *network, nm_memory *memory, float *sign) {
    const int count = network->channel_count;
    float largest = 0.0f, power = 0.0f, *features = memory->values;
    NM_EACH(k, count) {
        features[k] = nm_is_nan(memory->flow[k]) ? 0.0f : memory->flow[k];
        if (nm_abs(features[k]) > nm_abs(largest)) largest = features[k];
        power += features[k] * features[k];
    }
    const float least = 1.0f / NM_FEATURES_LARGEST_FLOW;
    const float rms = nm_sqrt(power / (float)count + least * least);
    *sign = largest < 0.0f ? -1.0f : 1.0f;
    NM_EACH(k, count) features[k] *= *sign / rms;
    features[count] = nm_sqrt(nm_sqrt(nm_sqrt(rms)));
    return count + 1;
}
#else
/* Take the vehicle's own flow off if it is under way, over the channels that are present. */
static void relative_flow(const nm_network *network, nm_memory *memory) {
    const int count = network->channel_count;
    float *flow = memory->flow, *row = memory->rows[0], power = 0.0f;
    nm_fill(row, 0, sizeof(nm_row));
    NM_EACH(k, count) row[k] = nm_is_nan(flow[k]) ? 0.0f : flow[k] / network->noise[k];
    NM_EACH(p, network->pattern_count) {
        float *pattern = memory->patterns[p];
        NM_EACH(k, NM_PADDED) {
            pattern[k] = k < count && !nm_is_nan(flow[k]) ? network->background[p * count + k] : 0;
        }
        nm_orthonormalise(memory->patterns, p, pattern);
        const float weight = nm_dot(pattern, row, NM_PADDED);
        power += weight * weight;
    }
    memory->under_way = power >= network->background_onset;
    if (!memory->under_way) return;
    nm_remove_own_flow(network, memory, row);
    NM_EACH(k, count) if (!nm_is_nan(flow[k])) flow[k] = row[k] * network->noise[k];
}

/* Whether a source explains this drift, which is in noise units, beside a steady current. */
static int is_source(const nm_network *network, float *drift) {
    const int count = network->channel_count;
    const int8_t *basis = network->source_bases;
    float best = 0.0f, power = 0.0f;
    NM_EACH(p, network->current_count) {
        const float *current = network->currents + p * count;
        float weight = 0.0f;
        NM_EACH(k, count) weight += current[k] * drift[k];
        NM_EACH(k, count) drift[k] -= weight * current[k];
    }
    NM_EACH(k, count) power += drift[k] * drift[k];
    NM_EACH(place, network->basis_count) {
        float explained = 0.0f;
        NM_EACH(i, NM_DIMENSIONS) {
            float weight = 0.0f;
            NM_EACH(k, count) weight += (float)*basis++ * drift[k];
            explained += weight * weight;
        }
        best = nm_max(best, explained / (NM_ZERO_BASIS_UNIT * NM_ZERO_BASIS_UNIT));
    }
    return network->basis_count && power > (float)count &&
           power - best < 0.5f * (float)count + NM_ZERO_UNEXPLAINED * best;
}

/* A level that stays still for long is the new zero, unless a source explains it. */
static void subtract_zero(const nm_network *network, nm_memory *memory) {
    const int count = network->channel_count;
    const float rate = memory->running ? 1.0f / (NM_ZERO_LEVEL_TIME * network->pace) : 1.0f;
    float *flow = memory->flow, *drift = memory->rows[0], motion = 0.0f, power = 0.0f;
    NM_EACH(k, count) {
        const float change = nm_is_nan(flow[k]) ? 0.0f : flow[k] - memory->level[k];
        memory->level[k] += change * rate;
        motion += change * change / (network->noise[k] * network->noise[k]);
        drift[k] = (memory->level[k] - memory->zero[k]) / network->noise[k];
        power += drift[k] * drift[k];
    }
    const int calm = memory->running && motion < NM_ZERO_STILL_POWER * (float)count;
    memory->still = calm ? memory->still + (memory->still < network->still_fixes) : 0;
    if (memory->still >= network->still_fixes &&
        !(power > (float)count && is_source(network, drift))) {
        const int jump = power > NM_ZERO_JUMP_POWER * (float)count;
        const float share = jump ? 1.0f : 1.0f / (NM_ZERO_CREEP_TIME * network->pace);
        NM_EACH(k, count) memory->zero[k] += share * (memory->level[k] - memory->zero[k]);
        if (jump) memory->still = 0;
    }
    NM_EACH(k, count) flow[k] -= memory->zero[k];
}

/* Each channel's change since its last reading, or 0 where there is none. Behind the high-pass
 * filter a reading comes in two parts, so that a static pressure costs no precision. */
static void find_changes(const nm_network *network, nm_memory *memory, const nm_evidence *evidence,
                         float *changes) {
    const int filtered = network->high_pass_rate > 0.0f;
    NM_EACH(k, network->channel_count) {
        const int c = network->channels[k];
        changes[k] = 0.0f;
        if (!memory->running) memory->previous[k] = NM_NAN;
        if (nm_is_nan(memory->flow[k])) continue;
        const float origin = filtered ? evidence->origin[c] : 0.0f;
        const float now = filtered ? evidence->excess[c] / network->scale[k] : memory->flow[k];
        const float change = (origin - memory->origin[k]) * nm_inverse_gains[c] / network->scale[k] +
                             (now - memory->previous[k]);
        memory->origin[k] = origin;
        memory->previous[k] = now;
        if (!nm_is_nan(change))
            changes[k] = nm_clip(change, -NM_FEATURES_LARGEST_FLOW, NM_FEATURES_LARGEST_FLOW);
    }
}

static void high_pass(const nm_network *network, nm_memory *memory, const float *changes) {
    memory->age = memory->running ? memory->age + 1.0f : 1.0f;
    const float kept = 1.0f - nm_max(1.0f / memory->age, network->high_pass_rate);
    NM_EACH(k, network->channel_count) {
        memory->passed[k] = kept * (memory->passed[k] + changes[k]);
        if (!nm_is_nan(memory->flow[k])) memory->flow[k] = memory->passed[k];
    }
}

/* Pass one signal down its chain of leaky memories. */
static void recall(const nm_network *network, nm_memory *memory, int signal, float source) {
    NM_EACH(depth, network->depth) {
        float *held = &memory->recalled[depth][signal];
        *held = source =
            memory->running ? *held + network->rates[depth] * (source - *held) : source;
    }
}

/* One memory's features. Returns where the next one's begin. */
static float *compress(const nm_network *network, const float *held, float *features) {
    const int count = network->channel_count;
    nm_copy(features, held, sizeof(float) * (size_t)network->signal_count);
    if (!network->normalised) {
        NM_EACH(k, count) features[k] *= 0.5f / nm_sqrt(nm_sqrt(1.0f + held[k] * held[k]));
        return features + network->signal_count;
    }
    float noise = 0.0f, flow = 0.0f;
    NM_EACH(k, count) {
        noise += network->noise[k] * network->noise[k];
        flow += held[k] * held[k];
    }
    const float inverse_rms = nm_sqrt((float)count / (noise + flow));
    NM_EACH(k, count) features[k] *= inverse_rms;
    features[network->signal_count] = 2.0f * NM_FEATURES_LEVEL_GAIN * nm_log(1.0f + flow / noise);
    return features + network->signal_count + 1;
}

int nm_moving_features(const nm_network *network, nm_memory *memory, const nm_evidence *evidence) {
    const int count = network->channel_count, filtered = network->high_pass_rate > 0.0f;
    float *changes = memory->rows[1], *features = memory->values;
    if (filtered) {
        find_changes(network, memory, evidence, changes);
        high_pass(network, memory, changes);
    }
    if (network->pattern_count) relative_flow(network, memory);
    if (!filtered) {
        subtract_zero(network, memory);
        if (network->fluctuation_noise) find_changes(network, memory, evidence, changes);
    }
    NM_EACH(k, count) {
        const int missing = nm_is_nan(memory->flow[k]);
        recall(network, memory, k, missing ? 0.0f : memory->flow[k]);
        if (!network->fluctuation_noise) continue;
        float within = evidence->fluctuation[network->channels[k]] / network->scale[k];
        within = nm_min(within, NM_FEATURES_LARGEST_FLOW);
        const float power = within * within + 0.25f * changes[k] * changes[k];
        const float ratio = power / (network->fluctuation_noise[k] * network->fluctuation_noise[k]);
        recall(network, memory, count + k,
               missing ? 0.0f : NM_FEATURES_LEVEL_GAIN * nm_log(1.0f + ratio));
    }
    NM_EACH(depth, network->depth) features = compress(network, memory->recalled[depth], features);
    return (int)(features - memory->values);
}
#endif
