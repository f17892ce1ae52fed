/* Whether a stated phase can still tell a direction from its opposite: frontend/phase.py. */
#include "nm_internal.h"

void nm_start_phase(nm_phase_monitor *monitor, uint32_t first_start) {
    nm_fill(monitor, 0, sizeof *monitor);
    monitor->drift = 2 * NM_PI * NM_FREQUENCY * NM_THRESHOLD_CLOCK_TOLERANCE;
    monitor->first_time = ((float)first_start + (NM_WINDOW_SAMPLES - 1)) / NM_SAMPLE_RATE;
    monitor->anchor_margin = NM_INFINITY;
}

/* Time is counted in fixes, which a float32 of seconds could not do for long. */
static float seconds_since(const nm_phase_monitor *monitor, uint32_t fix) {
    return (float)(monitor->fixes - fix) * NM_FIX_SECONDS;
}

/* A phase that holds still between two measurements shows that the clocks agree. */
static void bound_drift(nm_phase_monitor *monitor, float phase, float margin) {
    int seen = monitor->anchor_margin < NM_INFINITY &&
               monitor->drift * seconds_since(monitor, monitor->last_fix) < NM_PI / 2;
    if (seen) {
        float change = nm_abs(phase - monitor->anchor_phase);
        change = nm_min(change, NM_PI - change) + margin + monitor->anchor_margin;
        float rate = change / seconds_since(monitor, monitor->anchor_fix);
        monitor->drift = nm_min(monitor->drift, rate);
    }
    if (!seen || 2 * margin < monitor->anchor_margin) {
        monitor->anchor_fix = monitor->fixes;
        monitor->anchor_phase = phase;
        monitor->anchor_margin = margin;
    }
    monitor->last_fix = monitor->fixes;
}

void nm_monitor_phase(nm_phase_monitor *monitor, nm_evidence *evidence, nm_fix *fix) {
    const float time = monitor->first_time + seconds_since(monitor, 0), phase = evidence->phase;
    const float allowed = NM_THRESHOLD_PHASE_TOLERANCE + evidence->phase_margin;
    if (monitor->confirmed && fix->reason == NM_REASON_FREQUENCY) monitor->strayed = 1;
    if (nm_is_nan(allowed)) {
        evidence->is_signed = !monitor->strayed && monitor->drift * time < NM_PI / 2;
    } else {
        bound_drift(monitor, phase, evidence->phase_margin);
        if (nm_abs(phase) <= allowed)
            monitor->confirmed = 1;
        else
            monitor->strayed = 1;
        evidence->is_signed = !monitor->strayed && monitor->drift * time + allowed < NM_PI;
        int misstated = !monitor->confirmed && nm_abs(phase) > allowed + monitor->drift * time;
        if (misstated && !fix->reason) fix->reason = NM_REASON_PHASE;
    }
    monitor->fixes++;
    if (!evidence->is_signed) return;
    /* A weak signal tells the phase less well than the rig does. */
    float share = NM_THRESHOLD_DETECTION / (evidence->snr + NM_THRESHOLD_DETECTION), cosine, sine;
    nm_turn(nm_as_phase(phase * share / (2 * NM_PI)), &cosine, &sine);
    NM_EACH(c, NM_CHANNELS)
        evidence->values[c] = evidence->values[c] * cosine - evidence->quadrature[c] * sine;
}
