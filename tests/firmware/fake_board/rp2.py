"""A DMA channel that feeds UART 0, which is standard output here."""

import sys


class DMA:
    def pack_ctrl(self, *, size, inc_write, treq_sel):
        assert (size, inc_write, treq_sel) == (0, False, 20)

    def config(self, *, read=None, write=0x40034000, count=0, ctrl=None, trigger=False):
        assert write == 0x40034000
        if trigger:
            sys.stdout.buffer.write(read, count)

    def active(self):
        return False
