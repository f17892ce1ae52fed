"""An I²C bus with multiplexers and pressure chips, as their data sheets have them.

It shares no code with the drivers, and runs in MicroPython too. Time is in microseconds.
"""

# The worked examples: C1 to C6, D1, D2, and the pressure in Pa.
EXAMPLES = {
    "ms5837-02ba": ((46372, 43981, 29059, 27842, 31553, 28165), 6465444, 8077636, 110002),
    "ms5837-30ba": ((34982, 36352, 20328, 22354, 26646, 26146), 4958179, 6815414, 399980),
    "ms5803-01ba": ((40127, 36924, 23317, 23282, 33464, 28312), 9085466, 8569150, 100009),
    "ms5803-02ba": ((46372, 43981, 29059, 27842, 31553, 28165), 6465444, 8077636, 110002),
    "ms5803-05ba": ((32428, 28100, 44250, 20003, 32747, 28266), 5251266, 8383686, 100002),
    "ms5803-14ba": ((46546, 42845, 29751, 29457, 32745, 29059), 4311550, 8387300, 100050),
    "ms5803-30ba": ((29112, 26814, 19125, 17865, 32057, 31305), 4944364, 8198974, 599980),
}


def te_pressure(name, words, d1, d2):
    """In Pa, by the flow chart, without its rounding."""
    c1, c2, c3, c4, c5, c6 = words
    dt = d2 - c5 * 2**8
    t2 = (dt * c6 / 2**23) ** 2
    if name.endswith("02ba"):
        off, sens = c2 * 2**17 + c4 * dt / 2**6, c1 * 2**16 + c3 * dt / 2**7
    elif name.endswith("05ba"):
        off, sens = c2 * 2**18 + c4 * dt / 2**5, c1 * 2**17 + c3 * dt / 2**7
    else:
        off, sens = c2 * 2**16 + c4 * dt / 2**7, c1 * 2**15 + c3 * dt / 2**8
    deep = name[-4:] in ("14ba", "30ba")
    if dt < 0:
        off2, sens2 = {
            "ms5837-02ba": (31 * t2 / 2**3, 63 * t2 / 2**5),
            "ms5803-01ba": (3 * t2, 7 * t2 / 2**3),
            "ms5803-02ba": (61 * t2 / 2**4, 2 * t2),
            "ms5803-05ba": (3 * t2 / 2**3, 7 * t2 / 2**3),
        }.get(name, (3 * t2 / 2, 5 * t2 / 2**3))
    else:
        off2, sens2 = deep * t2 / 2**4, 0
    result = (d1 * (sens - sens2) / 2**21 - (off - off2)) / 2 ** (13 if "30" in name[-4:] else 15)
    return result * (10 if deep else 1)


def crc4(words):
    """The remainder of the 128 bits, whose last four are zero, by x⁴ + x + 1, as long division."""
    number = 0
    for word in words:
        number = number << 16 | word
    number >>= 4
    for shift in range(120, -1, -1):
        if number >> shift + 4 & 1:
            number ^= 0b10011 << shift
    return number


class TeChip:
    """`water(time)` gives Pa and °C. It is felt in the middle of a conversion.

    `noise(job, level)` gives a draw in Pa for job 1, and in °C for job 2.
    """

    address = 0x76

    def __init__(self, name, water, noise=lambda job, level: 0.0, spread=0):
        self.name, self.water, self.noise = name, water, noise
        self.words = [word + spread for word in EXAMPLES[name][0]]
        self.prom = [0x0340] + self.words + [0 if "5837" in name else 0x5A00]  # noqa: RUF005
        check = crc4(self.prom)
        self.prom[0 if "5837" in name else 7] |= check << 12 if "5837" in name else check
        self.durations = [600, 1170, 2280, 4540, 9040, 18080][: 6 if "5837" in name else 5]
        if name == "ms5837-02ba":
            self.durations = [560, 1100, 2170, 4320, 8610, 17200]
        self.busy_until = self.result = self.spoilt = 0
        self.loaded, self.reply = False, b""

    def counts(self, pascals, celsius):
        d2 = self.words[4] * 256 + (celsius - 20) * 100 * 2**23 / self.words[5]
        zero, one = (te_pressure(self.name, self.words, d1, d2) for d1 in (0, 2**23))
        return round((pascals - zero) / (one - zero) * 2**23), round(d2)

    def write(self, data, now):
        (command,) = data
        early = now < self.busy_until
        self.spoilt += early and command != 0x1E
        if command == 0x1E:
            self.loaded, self.result, self.busy_until = True, 0, now + 2800
        elif command & 0xF0 == 0xA0:
            word = self.prom[command >> 1 & 7] if self.loaded else 0
            self.reply = word.to_bytes(2, "big")
        elif command == 0:
            self.reply, self.result = (0 if early else self.result).to_bytes(3, "big"), 0
        else:
            job, level = {0x40: 1, 0x50: 2}[command & 0xF0], command >> 1 & 7
            self.busy_until = now + self.durations[level]
            felt = list(self.water((now + self.busy_until) / 2))
            felt[job - 1] += self.noise(job, level)
            self.result = 0x123456 if early else self.counts(*felt)[job - 1]

    def read(self, count, now):
        return self.reply[:count]


class StChip:
    """The LPS28DFW in one-shot mode."""

    address = 0x5C

    def __init__(self, name, water, noise=lambda job, level: 0.0, spread=0):
        self.water, self.noise, self.spoilt = water, noise, 0
        self.registers, self.pointer, self.due = {0x0F: 0xB4}, 0, None

    def write(self, data, now):
        self._finish(now)
        self.pointer, registers = data[0], self.registers
        for value in data[1:]:
            registers[self.pointer] = value
            self.pointer += 1
        if registers.get(0x11, 0) & 4:
            self.registers = {0x0F: 0xB4}
        elif data[0] == 0x11 and registers[0x11] & 1 and registers.get(0x10, 0) < 8:
            self.spoilt += self.due is not None
            level = registers.get(0x10, 0)
            duration = (1200, 1500, 2400, 3400, 5400, 9400)[level]
            pascals = self.water(now + duration / 2)[0] + self.noise(1, level)
            self.due = now + duration, round(pascals * (20.48 if registers[0x11] & 64 else 40.96))

    def _finish(self, now):
        if self.due and now >= self.due[0]:
            for place, byte in enumerate(bytes([3]) + self.due[1].to_bytes(3, "little")):
                self.registers[0x27 + place] = byte
            self.due = None

    def read(self, count, now):
        self._finish(now)
        reply = bytes(self.registers.get(self.pointer + k, 0) for k in range(count))
        if self.pointer <= 0x2A < self.pointer + count:
            self.registers[0x27] = 0
        return reply


def make_chip(name, *arguments):
    return (TeChip if name.startswith("ms") else StChip)(name, *arguments)


class Bus:
    """Chip k is behind port k mod 8 of multiplexer k div 8, or None while it is unplugged.

    Each transfer advances `clock.now` by its bits, and by `overhead` for the code around it.
    """

    def __init__(self, chips, clock, hertz=400_000, overhead=30):
        self.chips, self.clock, self.hertz, self.overhead = chips, clock, hertz, overhead
        self.masks = [0xFF] * ((len(chips) + 7) // 8)
        self.shorted = -1
        """The port whose data line is held low."""

    def _reach(self, address, count):
        self.clock.now += (9 * (1 + count) + 2) * 1_000_000 // self.hertz + self.overhead
        ports = [k for k in range(len(self.chips)) if self.masks[k // 8] >> k % 8 & 1]
        if self.shorted in ports:
            raise OSError(110, "Connection timed out")
        found = [self.chips[k] for k in ports if self.chips[k] and self.chips[k].address == address]
        if not found and not 0 <= address - 0x70 < len(self.masks):
            raise OSError(121, "Remote I/O error")
        assert len(found) <= 1, "two chips answer at once"
        return found[0] if found else None

    def writeto(self, address, data):
        if chip := self._reach(address, len(data)):
            chip.write(bytes(data), self.clock.now)
        else:
            self.masks[address - 0x70] = data[0]

    def readfrom_into(self, address, reply):
        reply[:] = self._reach(address, len(reply)).read(len(reply), self.clock.now)

    def reset(self):
        self.masks = [0] * len(self.masks)


def tone_bus(scene, clock):
    """From a test's JSON: each chip feels its own phasor, over a depth, in water that cools."""
    import math
    import random

    random.seed(1)

    def noise(job, level):
        rms = scene["noise"] if job == 1 else 0.012
        return rms * 2 * (random.random() + random.random() + random.random() - 1.5)

    def water(cosine, sine):
        def felt(time):
            angle = 2 * math.pi * scene["frequency"] * time / 1e6
            return 111_000 + cosine * math.cos(angle) + sine * math.sin(angle), 12 - time / 1e8

        return felt

    tones = enumerate(scene["tones"])
    chips = [
        tone and make_chip(scene["chip"], water(tone[0], tone[1]), noise, 37 * k)
        for k, tone in tones
    ]
    return Bus(chips, clock)
