/* Feed every entry point bad numbers and damaged frames. The sanitizers do the judging. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "neuromast.h"

static uint32_t seed = 1;
static long answers;

static uint32_t draw(uint32_t bound) {
    seed ^= seed << 13, seed ^= seed >> 17, seed ^= seed << 5;
    return bound ? seed % bound : seed;
}

static float bad_value(int kind) {
    static const float fixed[] = {NAN, INFINITY, -INFINITY, 0.0f, 3e38f, 1e-42f};
    uint32_t bits = draw(0);
    float any, plain = (float)draw(2001) / 1000 - 1;
    memcpy(&any, &bits, sizeof any);
    if (kind < 6) return fixed[kind];
    if (kind == 6) return any;
    if (kind == 7) return draw(3000) ? plain : fixed[draw(6)];
    return plain * powf(10, (float)(kind - 8) * 8 - 26);
}

static void check(const nm_fix *fix) {
    if (fix->reason != NM_REASON_OK) return;
    for (int i = 0; i < 3; i++) assert(isfinite(fix->position[i]));
    for (int i = 0; i < 6; i++) assert(isfinite(fix->covariance[i]));
}

static void bad_numbers(nm_state *state, int method) {
    float sample[NM_CHANNELS];
    nm_fix fix;
    nm_init(state, method, draw(0));
    for (int kind = 0; kind < 14; kind++) {
        for (int row = 0; row < 2 * NM_WINDOW_SAMPLES + 50; row++) {
            for (int c = 0; c < NM_CHANNELS; c++) sample[c] = bad_value(kind);
            if (nm_push(state, sample, &fix) == NM_READY) check(&fix);
            if (row >= 50) continue;
            if (row % 2) sample[draw(NM_CHANNELS)] = bad_value((int)draw(14));
            assert(nm_solve(state, sample, &fix) == NM_READY);
            assert(kind > 3 || fix.reason != NM_REASON_OK);
            check(&fix);
        }
    }
}

static void count(void *context, const uint8_t *bytes, size_t length) {
    (void)context;
    assert(length >= NM_FRAME_BYTES(0) && bytes[0] == 0xa5);
    answers++;
}

/* Sound frames of any kind and length, which are then cut, spoilt or left alone. */
static void damaged_frames(nm_link *link, long rounds) {
    uint8_t payload[NM_MAX_PAYLOAD], frame[NM_FRAME_BYTES(NM_MAX_PAYLOAD)];
    for (uint32_t index = 0; rounds--; index += draw(20)) {
        const size_t lengths[] = {0, 16, 4 * NM_CHANNELS, NM_FIX_BYTES, draw(NM_MAX_PAYLOAD + 1)};
        size_t length = lengths[draw(5)];
        for (size_t i = 0; i < length; i++) payload[i] = (uint8_t)(draw(8) ? draw(256) : 0xa5);
        uint32_t stated = draw(50) ? index : draw(0);
        length =
            nm_encode(frame, sizeof frame, (uint8_t)draw(8), stated, !draw(50), payload, length);
        if (!draw(4))
            frame[draw(draw(2) ? NM_HEADER_BYTES : (uint32_t)length)] = (uint8_t)draw(256);
        if (!draw(8)) length = draw((uint32_t)length);
        for (size_t at = 0, piece; at < length; at += piece) {
            piece = 1 + draw((uint32_t)(length - at));
            uint8_t *exact = memcpy(malloc(piece), frame + at, piece);
            assert(nm_link_feed(link, exact, piece) == NM_OK);
            free(exact);
        }
    }
}

int main(int count_of_words, char **words) {
    nm_link *link = malloc(sizeof *link);
    nm_fix fix;
    assert(nm_self_test(&link->state) == NM_OK);
    assert(nm_init(&link->state, NM_METHOD_COUNT, 0) == NM_NO_SUCH_METHOD);
    assert(nm_push(&link->state, NULL, &fix) == NM_BAD_ARGUMENT);
    for (int method = 0; method < NM_METHOD_COUNT; method++) bad_numbers(&link->state, method);
    nm_link_init(link, count, NULL);
    damaged_frames(link, count_of_words > 1 ? atol(words[1]) : 20000);
    printf("%ld answers\n", answers);
    free(link);
    return 0;
}
