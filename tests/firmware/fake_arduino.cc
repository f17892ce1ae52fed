// As much of an Arduino as the sketch uses. Its pins replay float32 samples from standard input.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <vector>

#include <neuromast.h>

static std::vector<float> samples;
static uint64_t now;
static const int A0 = 14;

static size_t row() { return size_t(now * NM_SAMPLE_RATE / 1e6 + 0.5) * NM_CHANNELS; }
static float analogRead(int pin) { return samples.at(row() + pin - A0); }
// It wraps a tenth of a second after the start.
static uint32_t micros() { return uint32_t(now - 100000); }

static struct {
    void begin(int) {}
    void print(const char *text) { printf("%s", text); }
    void print(float value, int digits) { printf("%.*f", digits, value); }
    void println(int value) { printf("%d\n", value); }
    // A fix keeps the processor busy for 8 ms.
    void println(const char *text) { puts(text), now += 8000; }
} Serial;

#include SKETCH

int main() {
    for (float value; fread(&value, sizeof value, 1, stdin);) samples.push_back(value);
    for (setup(); row() < samples.size(); now += 7) loop();
}
