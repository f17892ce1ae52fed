"""Hold an estimate to the strength that the rig states."""

from collections.abc import Callable

from neuromast.arrays import Array


def hold_strength(
    estimate: Array,
    cross_covariance: Array,
    error: Array,
    variance: Array,
    contradicts: Callable[[Array], Array | None],
) -> tuple[Array, Array]:
    """The estimate (k, n) given the stated strength, and what that costs, (n,).

    `error` is the stated log strength less the estimated one, and `variance` is the latter's. The
    cost is error² / variance. Rows whose cost `contradicts` the statement are left as they are.
    """
    multiplier = error / variance
    cost = multiplier * error
    if (refused := contradicts(cost)) is not None:
        multiplier[refused] = 0
    return estimate + cross_covariance * multiplier, cost
