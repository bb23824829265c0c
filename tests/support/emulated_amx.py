"""AMX's instructions as plain vector code, so that its kernel is tested on any CPU."""

from featherlite.delegates.native.targets import Target
from featherlite.delegates.native.targets.amx import ROW_BYTES, ROWS, Amx

_LANES = ROW_BYTES // 4
_VECTORS = Target("plain", bits=8 * ROW_BYTES)


class EmulatedAmx(Amx):
    """It touches just the memory that the real instructions do."""

    def _configure(self):
        self._memory = {register: self.f.stack_memory(ROWS * ROW_BYTES) for register in self._shapes}

    def _each_row(self, register):
        with self.f.loop(self._shapes[register][0]) as loop:
            yield loop.index, self._memory[register].at(loop.index * ROW_BYTES)

    def load(self, register, address, row_step):
        for index, row in self._each_row(register):
            row.store(address.at(index * row_step).load("i8", self._shapes[register][1]))

    def store(self, register, address, row_step):
        for index, row in self._each_row(register):
            address.at(index * row_step).store(row.load("i8", self._shapes[register][1]))

    def clear(self, register):
        for _, row in self._each_row(register):
            row.store(self.f.constant(0, "i32", _LANES))

    def add_products(self, sums, values, weights):
        for pixel, totals in self._each_row(sums):
            for step, factors in self._each_row(weights):
                quad = self._memory[values].at(pixel * ROW_BYTES + step * 4).load("i32").splat(_LANES)
                totals.store(_VECTORS.dot_quads(totals.load("i32", _LANES), quad, factors.load("i32", _LANES), "uint8"))

    def release(self):
        pass
