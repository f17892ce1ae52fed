/* Reads samples from standard input, a line of numbers each, and prints the fixes.
 * On a board, the samples come from your ADC instead. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "neuromast.h"

#define SEPARATORS " ,;\t\r\n"

static nm_state state;
static char line[64 * NM_CHANNELS + 4096];

/* Returns how many fields the line has, or -1 if one is not a number. */
static int parse(float *sample) {
    int count = 0;
    for (char *field = strtok(line, SEPARATORS); field; field = strtok(NULL, SEPARATORS)) {
        char *end;
        float value = strtof(field, &end);
        if (*end) return -1;
        if (count < NM_CHANNELS) sample[count] = value;
        count++;
    }
    return count;
}

int main(void) {
    float sample[NM_CHANNELS];
    nm_fix fix;
    int started = 0;
    if (nm_self_test(&state) != NM_OK) {
        fputs("the self-test failed\n", stderr);
        return 1;
    }
    nm_init(&state, NM_DEFAULT_METHOD, 0);
    for (long number = 1; fgets(line, sizeof line, stdin); number++) {
        int count = parse(sample);
        /* Empty lines and a header are passed over. */
        if (count == 0 || (count < 0 && !started)) continue;
        if (count != NM_CHANNELS) {
            fprintf(stderr, "line %ld: expected %d numbers, one per channel, and no other column\n",
                    number, NM_CHANNELS);
            return 1;
        }
        started = 1;
        if (nm_push(&state, sample, &fix) != NM_READY) continue;
        double time = (double)fix.index / (double)NM_SAMPLE_RATE;
        if (fix.reason == NM_REASON_OK)
            printf("%.3f s: x %.4f y %.4f z %.4f\n", time, (double)fix.position[0],
                   (double)fix.position[1], (double)fix.position[2]);
        else
            printf("%.3f s: no fix, reason %d\n", time, fix.reason);
    }
    if (!started) fprintf(stderr, "no line of %d numbers was found\n", NM_CHANNELS);
    return !started;
}
