// Samples the array at the rig's rate, and prints the fixes. It needs a 32-bit board.
#include <neuromast.h>

static nm_state state;
static uint32_t due;    // of the next sample, in microseconds
static double fraction; // of a microsecond. Dropping it would shift the source's frequency.

// Replace this with your converter's or your sensor's read, in the unit of the rig's samples.
// Give NAN for a reading that failed.
static float read_channel(int channel) { return analogRead(A0 + channel); }

static void next_tick() {
  fraction += 1e6 / NM_SAMPLE_RATE;
  const uint32_t whole = fraction;
  due += whole;
  fraction -= whole;
}

static void report(const nm_fix &fix) {
  if (fix.reason != NM_REASON_OK) {
    Serial.print("no fix, reason ");
    Serial.println(fix.reason);
    return;
  }
  for (float metres : fix.position) {
    Serial.print(metres, 4);
    Serial.print(" ");
  }
  Serial.println("m");
}

void setup() {
  Serial.begin(115200);
  while (nm_self_test(&state) != NM_OK) Serial.println("the self-test failed");
  nm_init(&state, NM_DEFAULT_METHOD, 0);
  due = micros();
}

void loop() {
  const int32_t late = micros() - due;
  if (late < 0) return;
  nm_fix fix;
  float sample[NM_CHANNELS];
  // Solving a fix takes milliseconds. The samples that fall due meanwhile are missing, and up to a
  // twentieth of a window is bridged. To lose none, queue the samples in a timer's interrupt.
  const bool missed = late > 0.5e6 / NM_SAMPLE_RATE;
  for (int channel = 0; channel < NM_CHANNELS; channel++)
    sample[channel] = missed ? NAN : read_channel(channel);
  next_tick();
  if (nm_push(&state, sample, &fix) == NM_READY) report(fix);
}
