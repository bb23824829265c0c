"""The instructions of Intel's AMX, whose eight registers each hold a matrix of up to 16 rows of 64 bytes."""

from ..llvm import Function, Value

ROWS, ROW_BYTES = 16, 64
SUMS, VALUES, WEIGHTS = ((0, 1), (2, 3)), (4, 5), (6, 7)
"""How we use the registers. `SUMS[i][j]` takes the products of `VALUES[i]` and `WEIGHTS[j]`."""

_SETTINGS_BYTES, _ROW_BYTES_AT, _ROWS_AT = 64, 16, 48  # what LDTILECFG reads
_STEP_BYTES = 4


class Amx:
    """Configures the registers until `release`. Sums and values have a row per pixel, and weights a row per step."""

    def __init__(self, f: Function, pixels: Value, steps: int) -> None:
        self.f = f
        self._shapes = dict.fromkeys(SUMS[0] + SUMS[1], (pixels, ROW_BYTES))
        self._shapes |= dict.fromkeys(VALUES, (pixels, steps * _STEP_BYTES))
        self._shapes |= dict.fromkeys(WEIGHTS, (pixels.like(steps), ROW_BYTES))
        self._configure()

    def load(self, register: int, address: Value, row_step: int) -> None:
        self._instruction("tileloadd64", [register], address, self.f.constant(row_step, "i64"))

    def store(self, register: int, address: Value, row_step: int) -> None:
        self._instruction("tilestored64", [register], address, self.f.constant(row_step, "i64"))

    def clear(self, register: int) -> None:
        self._instruction("tilezero", [register])

    def add_products(self, sums: int, values: int, weights: int) -> None:
        """Adds the products of uint8 values and int8 weights. The int32 sums wrap."""
        self._instruction("tdpbusd", [sums, values, weights])

    def release(self) -> None:
        """Frees the registers. Otherwise the system would save 8 KiB more at every thread switch."""
        self._instruction("tilerelease", [])

    def _configure(self) -> None:
        settings = self.f.stack_memory(_SETTINGS_BYTES)
        settings.store(self.f.constant(0, "i8", _SETTINGS_BYTES))
        settings.store(self.f.constant(1, "i8"))  # the palette
        for register, (rows, row_bytes) in self._shapes.items():
            settings.store(self.f.constant(row_bytes, "i16"), _ROW_BYTES_AT + 2 * register)
            settings.store(rows.resized("i8"), _ROWS_AT + register)
        self._instruction("ldtilecfg", [], settings)

    def _instruction(self, name: str, registers: list[int], *others: Value) -> None:
        self.f.call(f"llvm.x86.{name}", [*(self.f.constant(k, "i8") for k in registers), *others], "void")
