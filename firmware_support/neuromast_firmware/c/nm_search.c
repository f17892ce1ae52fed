/* A lookup-table search, then descents from its best points: methods/fit/. */
#include "nm_internal.h"

#define SIZE NM_DIMENSIONS
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define MOST_STEPS LARGER(NM_STEPS, (int)NM_MLE_DEGRADED_STEPS)
#define ELSEWHERE_VARIANCES (NM_STARTS_ELSEWHERE_SIGMAS * NM_STARTS_ELSEWHERE_SIGMAS)
#define GROUP NM_SEARCH_GROUP

/* The table holds its points in groups, side by side, so that one group's sums fit in registers. */
NM_INLINE void project(int group, const float *data, float *restrict shares) {
    float sums[SIZE * GROUP];
    NM_UNROLL NM_EACH(k, SIZE * GROUP) sums[k] = 0.0f;
    NM_EACH(c, NM_CHANNELS) {
        NM_UNROLL NM_EACH(k, SIZE * GROUP) sums[k] += data[c] * nm_search_bases[group][c][k];
    }
    NM_UNROLL NM_EACH(k, SIZE * GROUP) shares[k] = sums[k];
}

static void score_evenly(const nm_problem *problem, float *restrict scores) {
    NM_EACH(group, NM_SEARCH_GROUPS) {
        float shares[SIZE * GROUP];
        project(group, problem->data, shares);
        NM_EACH(p, GROUP) {
            float score = -0.0f;
            NM_UNROLL NM_EACH(i, SIZE) score += shares[i * GROUP + p] * shares[i * GROUP + p];
            scores[group * GROUP + p] = score;
        }
    }
}

/* Under other weights than the rig's, a point's basis is no longer orthonormal. */
static void score_weighted(const nm_problem *problem, float *restrict scores) {
    NM_EACH(point, NM_SEARCH_POINTS) {
        float gram[SIZE][SIZE] = {{0.0f}}, shares[SIZE] = {0.0f}, system[SIZE * (SIZE + 1)];
        float overlaps[NM_BACKGROUND_ROWS][SIZE] = {{0.0f}};
        NM_UNROLL NM_EACH(c, NM_CHANNELS) {
            float basis[SIZE];
            NM_UNROLL NM_EACH(i, SIZE) {
                basis[i] = nm_search_bases[point / GROUP][c][i * GROUP + point % GROUP] *
                           problem->weights[c];
                shares[i] += basis[i] * problem->data[c];
                NM_UNROLL NM_EACH(j, i + 1) gram[i][j] += basis[i] * basis[j];
                NM_UNROLL NM_EACH(k, NM_BACKGROUNDS)
                    overlaps[k][i] += basis[i] * problem->background[k][c];
            }
        }
        NM_EACH(k, NM_BACKGROUNDS) NM_EACH(i, SIZE) NM_EACH(j, i + 1)
            gram[i][j] -= overlaps[k][i] * overlaps[k][j];
        NM_UNROLL NM_EACH(i, SIZE) {
            NM_UNROLL NM_EACH(j, SIZE) system[i * (SIZE + 1) + j] = j > i ? gram[j][i] : gram[i][j];
            system[i * (SIZE + 1) + i] += NM_SEARCH_BASIS_RIDGE;
            system[i * (SIZE + 1) + SIZE] = shares[i];
        }
        nm_eliminate(system, SIZE, SIZE + 1, SIZE + 1);
        scores[point] = 0.0f;
        NM_UNROLL NM_EACH(i, SIZE) scores[point] += system[i * (SIZE + 1) + SIZE] * shares[i];
    }
}

/* The best point, which is then struck off with its neighbours. */
static int take_best(float *scores) {
    /* Positive floats order as their bits do, and integers compare faster. */
    int32_t highest = 0;
    int best = 0;
    NM_UNROLL_4 NM_EACH(point, NM_SEARCH_POINTS) {
        int32_t bits = (int32_t)nm_bits(scores[point]);
        if (bits > highest) {
            highest = bits;
            best = point;
        }
    }
    NM_EACH(k, NM_SEARCH_NEIGHBOURS) scores[nm_search_neighbours[best][k]] = -1.0f;
    return best;
}

static int is_elsewhere(const nm_fit *best, const nm_fit *other, float variance) {
    float apart[SIZE], system[SIZE * (SIZE + 1)], span = 0.0f;
    NM_EACH(i, SIZE) {
        NM_EACH(j, SIZE) system[i * (SIZE + 1) + j] = best->inverse[SIZE + i][j];
        system[i * (SIZE + 1) + SIZE] = apart[i] = other->position[i] - best->position[i];
    }
    nm_eliminate(system, SIZE, SIZE + 1, SIZE + 1);
    NM_EACH(i, SIZE) span += apart[i] * system[i * (SIZE + 1) + SIZE];
    return span > ELSEWHERE_VARIANCES * variance &&
           nm_dot(apart, apart, SIZE) * best->inverse_range_squared >
               NM_STARTS_ELSEWHERE_SHARE * NM_STARTS_ELSEWHERE_SHARE;
}

/* The best of several fits. It notes the least residual elsewhere. */
static nm_fit *choose(const nm_problem *problem, nm_fit *fits, int starts) {
    float costs[NM_MOST_STARTS], least = NM_INFINITY;
    int best = 0;
    NM_EACH(k, starts) {
        costs[k] = nm_is_nan(fits[k].misfit) ? NM_INFINITY : fits[k].residual;
        least = nm_min(least, costs[k]);
    }
    float variance = nm_max(nm_noise_variance(problem, least, 0), NM_FIT_LEAST_MISFIT);
    NM_EACH(k, starts) {
        float uncounted = fits[k].misfit + fits[k].strength_cost - fits[k].residual;
        if (uncounted > 0.0f)
            costs[k] += nm_min(uncounted, ELSEWHERE_VARIANCES * variance);
        if (costs[k] < costs[best]) best = k;
    }
    NM_EACH(k, starts) {
        const float residual = fits[best].misfit + costs[k] - costs[best];
        if (residual < fits[best].elsewhere && is_elsewhere(&fits[best], &fits[k], variance))
            fits[best].elsewhere = residual;
    }
    return &fits[best];
}

const nm_fit *nm_search(nm_solver_work *work, const nm_evidence *evidence, const nm_fix *fix) {
    int degraded = 0;
    NM_EACH(c, NM_CHANNELS) degraded |= fix->faults[c];
    int starts = degraded ? NM_MOST_STARTS : NM_STARTS, steps = degraded ? MOST_STEPS : NM_STEPS;
    nm_whiten(evidence, fix, &work->problem);
    (work->problem.uneven ? score_weighted : score_evenly)(&work->problem, work->scores);
    NM_EACH(k, starts)
        nm_descend(work, nm_search_points[take_best(work->scores)], steps, &work->fits[k]);
    if (starts == 1) return work->fits;
    const nm_fit *best = choose(&work->problem, work->fits, starts);
    nm_restore(work, best);
    return best;
}
