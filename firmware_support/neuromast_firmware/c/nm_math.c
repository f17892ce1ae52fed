/* Float32 functions from their series, since a C library's may bring software doubles along. */
#include "nm_internal.h"

#define LN2 0.693147181f

float nm_log(float x) {
    if (!(x >= NM_TINY)) return x >= 0.0f ? -NM_INFINITY : NM_NAN;
    if (x == NM_INFINITY) return x;
    /* x is 2^exponent times a number between sqrt(1/2) and sqrt(2). */
    uint32_t bits = nm_bits(x), biased = (bits + 0x004afb0du) >> 23;
    float rest = nm_from_bits(bits - (biased << 23) + (127u << 23));
    float s = (rest - 1.0f) / (rest + 1.0f), q = s * s;
    float series = 1.0f + q * (1.0f / 3 + q * (1.0f / 5 + q * (1.0f / 7 + q * (1.0f / 9))));
    return (float)((int)biased - 127) * LN2 + 2.0f * s * series;
}

float nm_exp(float x) {
    if (nm_is_nan(x)) return x;
    x = nm_clip(x, -87.0f, 88.0f);
    int biased = (int)(x * (1.0f / LN2) + 127.5f);
    float r = x - (float)(biased - 127) * LN2;
    float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720));
    float series = 1.0f + r * (1.0f + r * (0.5f + r * (1.0f / 6 + r * tail)));
    return series * nm_from_bits((uint32_t)biased << 23);
}

float nm_atan2(float y, float x) {
    float across = nm_abs(y), along = nm_abs(x);
    if (across == 0.0f && along == 0.0f) return 0.0f;
    float t = across > along ? along / across : across / along, angle = 0.0f;
    if (t > 0.41421356f) {
        t = (t - 1.0f) / (t + 1.0f);
        angle = NM_PI / 4;
    }
    float q = t * t, tail = 1.0f / 9 - q * (1.0f / 11 - q * (1.0f / 13));
    angle += t * (1.0f - q * (1.0f / 3 - q * (1.0f / 5 - q * (1.0f / 7 - q * tail))));
    if (across > along) angle = NM_PI / 2 - angle;
    if (x < 0.0f) angle = NM_PI - angle;
    return y < 0.0f ? -angle : angle;
}

uint32_t nm_as_phase(float turns) {
    if (!(nm_abs(turns) < 1e6f)) return 0;
    return (uint32_t)(int32_t)((turns - (float)(int32_t)turns) * 1073741824.0f) << 2;
}

void nm_turn(uint32_t phase, float *cosine, float *sine) {
    uint32_t shifted = phase + 0x20000000u, quadrant = shifted >> 30;
    float x = (float)((int32_t)(shifted & 0x3fffffffu) - 0x20000000) * (NM_PI / 2147483648.0f);
    float q = x * x;
    float s = x - x * q * (1.0f / 6 - q * (1.0f / 120 - q * (1.0f / 5040 - q * (1.0f / 362880))));
    float c = 1.0f - q * (0.5f - q * (1.0f / 24 - q * (1.0f / 720 - q * (1.0f / 40320))));
    float sign = quadrant & 2 ? -1.0f : 1.0f;
    *cosine = sign * (quadrant & 1 ? -s : c);
    *sine = sign * (quadrant & 1 ? c : s);
}

void nm_sort(float *values, int count) {
    for (int i = 1; i < count; i++) {
        float value = values[i], *at = values + i;
        /* A new least value goes straight to the front, so the search needs no test for the end. */
        if (value >= values[0])
            for (; at[-1] > value; at--) *at = at[-1];
        else
            for (; at > values; at--) *at = at[-1];
        *at = value;
    }
}

float nm_median(float *values, int count) {
    if (count < 1) return NM_INFINITY;
    nm_sort(values, count);
    return 0.5f * (values[(count - 1) / 2] + values[count / 2]);
}

float nm_azimuth(float y, float x, int is_signed) {
    float angle = nm_atan2(y, x), period = is_signed ? 2 * NM_PI : NM_PI;
    if (angle < 0.0f) angle += period;
    return angle >= period ? 0.0f : angle;
}

float nm_decibels(float ratio) { return 4.34294482f * nm_log(ratio); }
