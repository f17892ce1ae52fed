"""The fake board's clock. Its ticks wrap as a Pico's do, half a second after the start."""

PERIOD = 2**30


class clock:
    now = 0


def ticks_us():
    clock.now += 1
    return (clock.now - 500_000) % PERIOD


def ticks_add(ticks, delta):
    return (ticks + delta) % PERIOD


def ticks_diff(later, earlier):
    return (later - earlier + PERIOD // 2) % PERIOD - PERIOD // 2
