/* Frames of the binary wire protocol: link/wire.py. */
#include "nm_internal.h"

static uint32_t checksum(const uint8_t *bytes, size_t count) {
    uint32_t crc = 0xffffffffu;
    for (size_t i = 0; i < count; i++) crc = nm_crc_table[(crc ^ bytes[i]) & 0xff] ^ crc >> 8;
    return ~crc;
}

/* Wraps a payload that is already in place. */
static size_t seal(uint8_t *out, uint8_t kind, uint32_t index, uint16_t session, size_t length) {
    nm_put(out, NM_SYNC, 2);
    out[2] = NM_WIRE_VERSION;
    out[3] = kind;
    nm_put(out + 4, (uint32_t)length, 2);
    nm_put(out + 6, ~(uint32_t)length, 2);
    nm_put(out + 8, NM_FINGERPRINT, 4);
    nm_put(out + 12, index, 4);
    nm_put(out + 16, NM_CHANNELS, 2);
    nm_put(out + 18, session, 2);
    nm_put(out + NM_HEADER_BYTES + length, checksum(out, NM_HEADER_BYTES + length), 4);
    return NM_FRAME_BYTES(length);
}

size_t nm_encode(uint8_t *out, size_t room, uint8_t kind, uint32_t index, uint16_t session,
                 const void *payload, size_t length) {
    if (!out || (length && !payload) || length > NM_MAX_PAYLOAD || room < NM_FRAME_BYTES(length))
        return 0;
    if (length) nm_copy(out + NM_HEADER_BYTES, payload, length);
    return seal(out, kind, index, session, length);
}

static uint8_t *put_floats(uint8_t *at, const float *values, int count) {
    NM_EACH(i, count) nm_put(at + 4 * i, nm_bits(values[i]), 4);
    return at + 4 * count;
}

size_t nm_encode_fix(uint8_t *out, size_t room, const nm_fix *fix, uint16_t session) {
    if (!out || !fix || room < NM_FRAME_BYTES(NM_FIX_BYTES)) return 0;
    const float rest[3] = {fix->strength, fix->frequency, fix->snr_db};
    uint8_t *at = out + NM_HEADER_BYTES;
    nm_put(at, fix->reason | (fix->is_signed ? 0u : 1u << 8), 4);
    at = put_floats(at + 4, fix->position, 3);
    at = put_floats(at, &fix->azimuth, 1);
    at = put_floats(at, fix->covariance, 6);
    nm_copy(put_floats(at, rest, 3), fix->faults, NM_CHANNELS);
    return seal(out, NM_KIND_FIX, fix->index, session, NM_FIX_BYTES);
}

size_t nm_encode_own_velocity(uint8_t *out, size_t room, const nm_fix *fix, uint16_t session) {
    if (!out || !fix || room < NM_FRAME_BYTES(NM_OWN_VELOCITY_BYTES)) return 0;
    if (nm_is_nan(fix->own_velocity[0])) return 0;
    put_floats(put_floats(out + NM_HEADER_BYTES, fix->own_velocity, 3), fix->own_covariance, 6);
    return seal(out, NM_KIND_OWN_VELOCITY, fix->index, session, NM_OWN_VELOCITY_BYTES);
}

/* Whether the payload has a length that its kind allows. Unknown kinds pass, to be ignored. */
static int fits(const nm_frame *frame) {
    unsigned length = frame->length, width = nm_sample_bytes(frame->kind) * frame->channels;
    if (frame->version != NM_WIRE_VERSION) return 1;
    if (nm_sample_bytes(frame->kind)) return width && length && length % width == 0;
    if (frame->kind == NM_KIND_HELLO) return length == NM_HELLO_BYTES;
    if (frame->kind == NM_KIND_OWN_VELOCITY) return length == NM_OWN_VELOCITY_BYTES;
    if (frame->kind == NM_KIND_FIX)
        return length == NM_FIX_BYTES - NM_CHANNELS + 0u + frame->channels;
    return frame->kind != NM_KIND_STATUS || !length || length == NM_STATUS_BYTES;
}

static int read_frame(const uint8_t *bytes, nm_frame *frame) {
    frame->version = bytes[2];
    frame->kind = bytes[3];
    frame->length = nm_get16(bytes + 4);
    frame->fingerprint = nm_get32(bytes + 8);
    frame->index = nm_get32(bytes + 12);
    frame->channels = nm_get16(bytes + 16);
    frame->session = nm_get16(bytes + 18);
    frame->payload = bytes + NM_HEADER_BYTES;
    uint32_t stated = nm_get32(frame->payload + frame->length);
    return checksum(bytes, NM_HEADER_BYTES + (size_t)frame->length) == stated && fits(frame);
}

/* Drops some bytes, and any after them that cannot begin a frame. */
static void drop(nm_decoder *decoder, size_t count) {
    while (count < decoder->held && decoder->bytes[count] != (NM_SYNC & 0xff)) count++;
    for (size_t i = count; i < decoder->held; i++) decoder->bytes[i - count] = decoder->bytes[i];
    decoder->held = (uint16_t)(decoder->held - count);
}

/* Whether the decoder holds this many bytes, after taking what it lacks. */
static int gather(nm_decoder *decoder, size_t wanted, const uint8_t **bytes, size_t *count) {
    size_t lacking = wanted > decoder->held ? wanted - decoder->held : 0;
    size_t taken = lacking < *count ? lacking : *count;
    if (taken) {
        nm_copy(decoder->bytes + decoder->held, *bytes, taken);
        decoder->held = (uint16_t)(decoder->held + taken);
        *bytes += taken;
        *count -= taken;
    }
    return taken == lacking;
}

nm_status nm_decode(nm_decoder *decoder, const uint8_t **bytes, size_t *count, nm_frame *frame) {
    if (!decoder || !bytes || !count || !frame || (*count && !*bytes)) return NM_BAD_ARGUMENT;
    if (decoder->spent) drop(decoder, decoder->spent);
    decoder->spent = 0;
    while (gather(decoder, NM_HEADER_BYTES, bytes, count)) {
        size_t length = nm_get16(decoder->bytes + 4);
        int sound = nm_get16(decoder->bytes) == NM_SYNC && length <= NM_MAX_PAYLOAD &&
                    (length ^ nm_get16(decoder->bytes + 6)) == 0xffff;
        if (sound) {
            if (!gather(decoder, NM_FRAME_BYTES(length), bytes, count)) break;
            if (read_frame(decoder->bytes, frame)) {
                decoder->spent = (uint16_t)NM_FRAME_BYTES(length);
                return NM_READY;
            }
            decoder->bad_frames++;
        }
        drop(decoder, 1);
    }
    return NM_OK;
}
