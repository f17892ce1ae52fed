/* What Python needs to drive the library on the host. It is no part of a bundle. */
#include "nm_internal.h"

int host_link_bytes(void) { return (int)sizeof(nm_link); }

nm_status host_init(nm_state *state, const char *name) {
    NM_EACH(method, NM_METHOD_COUNT) {
        int i = 0;
        while (name[i] && name[i] == (char)nm_method_names[method][i]) i++;
        if (!name[i] && !nm_method_names[method][i]) return nm_init(state, method, 0);
    }
    return NM_NO_SUCH_METHOD;
}

/* Takes rows of samples, or of amplitudes. Writes the fixes as frames, unless `frames` is
 * null, and returns their length. */
int host_run(nm_state *state, const float *rows, int count, int solving, uint8_t *frames) {
    size_t length = 0;
    nm_fix fix;
    for (; count > 0; count--, rows += NM_CHANNELS) {
        if ((solving ? nm_solve : nm_push)(state, rows, &fix) != NM_READY || !frames) continue;
        length += nm_encode_own_velocity(frames + length, NM_FRAME_BYTES(NM_FIX_BYTES), &fix, 0);
        length += nm_encode_fix(frames + length, NM_FRAME_BYTES(NM_FIX_BYTES), &fix, 0);
    }
    return (int)length;
}

#if NM_HAS_NETWORK
/* The network alone, over rows of features. */
void host_steps(nm_state *state, const float *features, int count, float *outputs) {
    const nm_network *network = nm_networks[state->method];
    int inputs = network->layers[0].inputs;
    int width = network->layers[network->layer_count - 1].outputs;
    float values[NM_MOST_WIDTH];
    NM_EACH(row, count) {
        nm_copy(values, features + row * inputs, sizeof(float) * (size_t)inputs);
        nm_network_step(network, &state->memory, values);
        nm_copy(outputs + row * width, values, sizeof(float) * (size_t)width);
    }
}
#endif
