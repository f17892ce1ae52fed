/* Answer on the wire as `neuromast run --reply` does: link/binary.py and runtime/reply.py. */
#include "nm_internal.h"

#define NAME_BYTES (NM_HELLO_BYTES - 4)

nm_status nm_link_init(nm_link *link, nm_send *send, void *context) {
    if (!link || !send) return NM_BAD_ARGUMENT;
    nm_fill(link, 0, sizeof *link);
    link->send = send;
    link->context = context;
    return nm_init(&link->state, NM_DEFAULT_METHOD, 0);
}

NM_RARE void send_status(nm_link *link) {
    const uint32_t counts[4] = {link->taken, link->lost, link->decoder.bad_frames, link->refused};
    uint8_t payload[NM_STATUS_BYTES], out[NM_FRAME_BYTES(NM_STATUS_BYTES)];
    NM_EACH(i, 4) nm_put(payload + 4 * i, counts[i], 4);
    size_t length = nm_encode(out, sizeof out, NM_KIND_STATUS, link->state.index,
                              link->session, payload, sizeof payload);
    link->send(link->context, out, length);
}

NM_RARE void send_fix(nm_link *link, const nm_fix *fix) {
    uint8_t out[NM_FRAME_BYTES(NM_FIX_BYTES)];
    const size_t length = nm_encode_own_velocity(out, sizeof out, fix, link->session);
    if (length) link->send(link->context, out, length);
    link->send(link->context, out, nm_encode_fix(out, sizeof out, fix, link->session));
}

NM_RARE void greet(nm_link *link, const nm_frame *frame) {
    uint8_t payload[NM_HELLO_BYTES] = {0}, out[NM_FRAME_BYTES(NM_HELLO_BYTES)];
    int method = NM_DEFAULT_METHOD;
    NM_EACH(candidate, frame->version == NM_WIRE_VERSION ? NM_METHOD_COUNT : 0) {
        int same = 1;
        NM_EACH(i, NAME_BYTES) same &= frame->payload[4 + i] == nm_method_names[candidate][i];
        if (same) method = candidate;
    }
    nm_init(&link->state, method, 0);
    link->taken = link->lost = link->refused = link->decoder.bad_frames = 0;
    link->streaming = 0;
    link->session = frame->session;
    nm_copy(payload + 4, nm_method_names[method], NAME_BYTES);
    size_t length =
        nm_encode(out, sizeof out, NM_KIND_HELLO, 0, link->session, payload, sizeof payload);
    link->send(link->context, out, length);
}

/* Follow the sample index through losses and resets. */
static void catch_up(nm_link *link, const nm_frame *frame, nm_fix *fix) {
    uint32_t gap = frame->index - link->state.index;
    int unbroken = link->streaming && frame->session == link->session && gap < 0x80000000u;
    link->streaming = 1;
    link->session = frame->session;
    if (unbroken) link->lost += gap;
    if (!unbroken || gap > NM_LONGEST_GAP)
        nm_init(&link->state, link->state.method, frame->index);
    else
        while (nm_skip(&link->state, &gap, fix) == NM_READY) send_fix(link, fix);
}

static float value_at(const uint8_t *at, uint8_t kind) {
    if (kind == NM_KIND_SAMPLES_F32) return nm_from_bits(nm_get32(at));
    int32_t count = nm_get16(at);
    return (float)(kind == NM_KIND_SAMPLES_I16 && count >= 0x8000 ? count - 0x10000 : count);
}

static void take_samples(nm_link *link, const nm_frame *frame) {
    const unsigned width = nm_sample_bytes(frame->kind);
    float *sample = link->state.sample;
    nm_fix *fix = &link->state.fix;
    catch_up(link, frame, fix);
    for (const uint8_t *at = frame->payload; at < frame->payload + frame->length; link->taken++) {
        for (int c = 0; c < NM_CHANNELS; c++, at += width) sample[c] = value_at(at, frame->kind);
        if (nm_push(&link->state, sample, fix) == NM_READY) send_fix(link, fix);
    }
}

static void take_frame(nm_link *link, const nm_frame *frame) {
    int spoken = frame->version == NM_WIRE_VERSION;
    if (frame->kind == NM_KIND_HELLO && (!spoken || frame->payload[0] & 1)) {
        greet(link, frame);
        return;
    }
    if (!spoken || frame->fingerprint != NM_FINGERPRINT || frame->channels != NM_CHANNELS)
        link->refused++;
    else if (nm_sample_bytes(frame->kind))
        take_samples(link, frame);
    else if (frame->kind != NM_KIND_STATUS || frame->length)
        return;
    send_status(link);
}

nm_status nm_link_feed(nm_link *link, const uint8_t *bytes, size_t count) {
    if (!link || !link->send) return NM_BAD_ARGUMENT;
    nm_frame frame;
    nm_status status;
    while ((status = nm_decode(&link->decoder, &bytes, &count, &frame)) == NM_READY)
        take_frame(link, &frame);
    return status;
}
