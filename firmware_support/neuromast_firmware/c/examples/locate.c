/* Reads samples from standard input, a line of numbers each, and prints the fixes.
 * On a board, the samples come from your ADC instead. */
#include <stdio.h>

#include "neuromast.h"

static nm_state state;

static int read_sample(float *sample) {
    for (int c = 0; c < NM_CHANNELS; c++)
        if (scanf("%f%*[ ,;\t]", &sample[c]) != 1) return 0;
    return 1;
}

int main(void) {
    float sample[NM_CHANNELS];
    nm_fix fix;
    if (nm_self_test(&state) != NM_OK) return 1;
    nm_init(&state, NM_DEFAULT_METHOD, 0);
    while (read_sample(sample)) {
        if (nm_push(&state, sample, &fix) != NM_READY) continue;
        double time = (double)fix.index / (double)NM_SAMPLE_RATE;
        if (fix.reason == NM_REASON_OK)
            printf("%.3f s: x %.4f y %.4f z %.4f\n", time, (double)fix.position[0],
                   (double)fix.position[1], (double)fix.position[2]);
        else
            printf("%.3f s: no fix, reason %d\n", time, fix.reason);
    }
    return 0;
}
