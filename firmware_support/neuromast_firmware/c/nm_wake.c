/* Trust no interval more than the ones before it deserved: methods/wake.py and mle.py. */
#include "nm_internal.h"

void nm_distrust_chance_fit(nm_misfit_memory *memory, nm_fix *fix) {
    const float own = fix->fit.variance, noise = fix->fit.noise;
    if (!(own > 0.0f && own < NM_INFINITY && noise > 0.0f && noise < NM_INFINITY)) return;
    if (memory->intervals < NM_WAKE_MEMORY) memory->intervals++;
    memory->over_noise += (nm_log(own / noise) - memory->over_noise) / (float)memory->intervals;
    memory->over_signal += (nm_log(own) - memory->over_signal) / (float)memory->intervals;
    const float over_noise = nm_exp(memory->over_noise) * noise / NM_WAKE_CHANCE_EXCESS;
    const float usual = nm_min(over_noise, nm_exp(memory->over_signal));
    NM_EACH(i, 6) fix->covariance[i] *= nm_max(usual / own, 1.0f);
    if (!fix->reason && fix->fit.spread * usual >= NM_THRESHOLD_PRECISION * NM_THRESHOLD_PRECISION)
        fix->reason = NM_REASON_IMPRECISE;
}
