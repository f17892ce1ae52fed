"""Sample in a timer's interrupt into a ring of frames. Once started, nothing here allocates.

The index counts ticks of the sampling clock, taken or not, so that an overrun keeps the phase.
The interrupt runs only native code. The interpreter would raise Ctrl-C inside it, where it is lost.
"""

# The stubs keep ticks apart from integers, and lack a timer's period with its unit.
# mypy: disable-error-code="call-overload"

import gc
import os
from array import array
from time import ticks_add, ticks_us

import adc
import config
import micropython
from frames import OutgoingFrame
from machine import Timer
from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The words of `_state`. The interrupt moves _FILLING, and only `next_frame` moves _SENDING.
_RUNNING = const(0)
_DUE = const(1)
_FRACTION = const(2)
_INDEX = const(3)
_TAKEN = const(4)
_LOST = const(5)
_FILLING = const(6)
_SENDING = const(7)
_SINCE_STATUS = const(8)
_STATUS_READY = const(9)
_PERIOD = const(10)
_REST = const(11)
_PARTS = const(12)
_SAMPLE_BYTES = const(13)
_FRAME_SAMPLES = const(14)
_RING_FRAMES = const(15)
_STATUS_TICKS = const(16)
# Then the number of samples in each frame of the ring.
_ITEMS = const(17)

# Words of a frame.
_INDEX_FIELD = const(3)
_PAYLOAD = const(5)
_STATUS_BYTES = const(16)
_TICKS_MASK = const(0x3FFFFFFF)
_HALF_TICKS = const(0x20000000)
# The timer is set this early, and the rest is waited out, so that its latency causes no jitter.
_LEAD_US = const(20)
# A tick is given up unless the main program gets this long first, so Ctrl-C always gets through.
_LEAST_REST_US = const(30)

_session = int.from_bytes(os.urandom(2), "little")
_ring = [
    OutgoingFrame(config.KIND_SAMPLES, _session, 2 * config.CHANNELS, config.FRAME_SAMPLES)
    for _ in range(config.RING_FRAMES)
]
_status = OutgoingFrame(config.KIND_STATUS, _session, _STATUS_BYTES, 1)
_settings = [config.PERIOD_US, config.PERIOD_REST, config.PERIOD_PARTS, 2 * config.CHANNELS]
_settings += [config.FRAME_SAMPLES, config.RING_FRAMES, config.STATUS_TICKS]
_state = array("I", [0] * _PERIOD + _settings + [0] * config.RING_FRAMES)
_timer = Timer(-1)


def start() -> None:
    gc.collect()
    _state[_DUE] = ticks_add(ticks_us(), 2000)
    _state[_RUNNING] = 1
    _timer.init(mode=Timer.ONE_SHOT, period=1, callback=_on_tick, hard=True)


def stop() -> None:
    # The flag also stops an interrupt that sets the timer again at this very moment.
    _state[_RUNNING] = 0
    _timer.deinit()


def send_next(write: "Callable[[memoryview], object]") -> bool:
    """Pass a frame to `write`, if one is waiting."""
    sending = _state[_SENDING]
    if _state[_STATUS_READY]:
        write(_status.seal(1))
        _state[_STATUS_READY] = 0
    elif sending != _state[_FILLING]:
        frame, items = _ring[sending], _state[_ITEMS + sending]
        write(frame.seal(items))
        frame.wipe_crc(items)
        _state[_ITEMS + sending] = 0
        _state[_SENDING] = (sending + 1) % config.RING_FRAMES
    else:
        return False
    return True


@micropython.viper
def _on_tick(timer: object):  # type: ignore[no-untyped-def]
    words, buffers, clock, plan, read, set_timer, one_shot, on_tick = _TOOLS
    state = ptr32(words)
    if not state[_RUNNING]:
        return
    filling = state[_FILLING]
    following = filling + 1 if filling + 1 < state[_RING_FRAMES] else 0
    items, buffer = state[_ITEMS + filling], buffers[filling]
    late = _HALF_TICKS
    while late >= _HALF_TICKS:
        late = (int(clock()) - state[_DUE]) & _TICKS_MASK
    # A frame is begun only if there will be another to move on to.
    if 2 * late <= state[_PERIOD] and following != state[_SENDING]:
        read(plan, buffer, 4 * _PAYLOAD + items * state[_SAMPLE_BYTES])
        if not items:
            ptr32(buffer)[_INDEX_FIELD] = state[_INDEX]
        items += 1
        state[_ITEMS + filling] = items
        state[_TAKEN] += 1
        full = items == state[_FRAME_SAMPLES]
    else:
        state[_LOST] += 1
        full = True
    while True:
        state[_INDEX] += 1
        state[_SINCE_STATUS] += 1
        state[_DUE] = (state[_DUE] + state[_PERIOD]) & _TICKS_MASK
        state[_FRACTION] += state[_REST]
        if state[_FRACTION] >= state[_PARTS]:
            state[_FRACTION] -= state[_PARTS]
            state[_DUE] = (state[_DUE] + 1) & _TICKS_MASK
        wait = (state[_DUE] - int(clock()) - _LEAD_US) & _TICKS_MASK
        if wait >= _LEAST_REST_US and wait < _HALF_TICKS:
            break
        # A frame's samples are consecutive, so an overrun ends the frame.
        state[_LOST] += 1
        full = True
    # A periodic timer would round the period to a microsecond, and so shift the frequency.
    set_timer(mode=one_shot, period=wait, tick_hz=1_000_000, callback=on_tick, hard=True)
    if full and items:
        state[_FILLING] = following
    if state[_SINCE_STATUS] >= state[_STATUS_TICKS] and not state[_STATUS_READY]:
        fields = ptr32(_status.bytes)
        fields[_INDEX_FIELD] = state[_INDEX]
        fields[_PAYLOAD] = state[_TAKEN]
        fields[_PAYLOAD + 1] = state[_LOST]
        state[_SINCE_STATUS] = 0
        state[_STATUS_READY] = 1


if config.ADC == "mcp3208":
    _plan, _read = adc.plan_mcp3208(), adc.read_mcp3208
else:
    _plan, _read = adc.plan_built_in(), adc.read_built_in
# Looking up a global takes about 2 µs, so the interrupt gets all that it needs with one.
_BUFFERS = [frame.bytes for frame in _ring]
_TOOLS = _state, _BUFFERS, ticks_us, _plan, _read, _timer.init, Timer.ONE_SHOT, _on_tick
