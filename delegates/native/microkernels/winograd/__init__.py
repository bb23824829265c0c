"""A 3x3 convolution by Winograd's F(4x4, 3x3), which needs 36 multiplies for 16 outputs instead of 144.

A tile is 4x4 outputs, which read 6x6 pixels. Those pixels and the 3x3 weights are each transformed into 36 values, one
for each position in a 6x6 grid. Each position has its own matrix product over the input channels. The 36 sums are then
transformed into the 16 outputs. Integers keep every bit, as `transforms.true_sum` explains.

The weights are transformed as they are needed, a few at a time. That takes as long as two or three more tiles do.
Stored in their transformed form, they would take four times the memory, and as much longer to pack and to read.
"""

from dataclasses import dataclass

from ...llvm import Function, Value
from ...plan import WORD
from ...targets import Target
from ..emitter import Emitter, slot
from ..tiles import Block, Pixels, TiledSpec, TileSums
from .stages import PixelsSpec, ProductsSpec, Sizes, sizes_of
from .transforms import INPUTS, OUTPUTS


@dataclass(frozen=True)
class WinogradSpec(TiledSpec):
    """Calls the two stages for each band, and runs the epilogue. It is small, so each layer's own is quick to compile.

    A line of the table is a row of tiles, so it has four slots for the output and for each of the formula's views.
    They are null for rows past the end of the image. The last slot is the workspace.
    """

    pixels: PixelsSpec
    products: ProductsSpec

    fewest_registers_at_once = 2  # the other blocks come much later, so each store should fill as much as it can

    @property
    def first_source_slot(self) -> int:
        return OUTPUTS * len(self.epilogue.operands) + 2

    @property
    def slots(self) -> int:
        return self.first_source_slot + INPUTS + 1

    def generate(self, target: Target) -> Function:
        emitter = Emitter(target)
        sizes = sizes_of(emitter)
        bands = (emitter.rows + sizes.band - 1).binary("udiv", sizes.band)
        with emitter.f.loop(bands) as band:
            start, stop = (((band.index + k) * emitter.rows).binary("udiv", bands) for k in (0, 1))
            self._band(emitter, sizes, emitter.first_line.at(start * (self.slots * WORD)), stop - start)
        return emitter.f

    def _band(self, emitter: Emitter, sizes: Sizes[Value], first_line: Value, lines: Value) -> None:
        f, workspace = emitter.f, slot(first_line, self.slots - 1)
        constants, weights = (slot(first_line, self.first_source_slot + k) for k in (-2, -1))
        with f.loop(lines) as line:
            own = first_line.at(line.index * (self.slots * WORD))
            rows = [slot(own, self.first_source_slot + k) for k in range(INPUTS)]
            pixels = workspace.at(sizes.pixels_start + line.index * sizes.tiles * self.products.chunk_bytes)
            emitter.call(len(sizes), [pixels, *rows], rows=f.constant(1, "i64"))
        with f.loop(sizes.blocks + sizes.has_tail) as loop:
            block = Block(
                emitter,
                loop.index,
                channels=self.blocking.block_size,
                constants=constants.at(loop.index * (self.products.registers * self.constants_step(emitter.target))),
                weights=weights.at(loop.index * sizes.weights_bytes),
            )
            emitter.call(len(sizes) + 1, [workspace, block.weights], rows=lines)
            with f.when(block.number.compare("slt", sizes.blocks)):
                self._finish_rows(block, sizes, first_line, lines)
            if self.blocking.tail_size:
                with f.when(block.number.compare("eq", sizes.blocks)):
                    self._finish_rows(block._replace(channels=self.blocking.tail_size), sizes, first_line, lines)

    def _finish_rows(self, block: Block, sizes: Sizes[Value], first_line: Value, lines: Value) -> None:
        """Adds the bias to a block's outputs, and runs the epilogue along each of their rows."""
        f, target, size = block.emitter.f, block.emitter.target, block.emitter.target.bits // 8
        # The last register of a tail may have its channels spread over a pair.
        registers = min(block.registers + block.registers % 2 * self.epilogue.is_paired, self.products.registers)
        pixel_bytes, outputs = self.products.registers * size, slot(first_line, self.slots - 1).at(sizes.outputs_start)
        with f.loop(lines) as line, f.loop(OUTPUTS) as row:
            slots = first_line.at((line.index * self.slots + row.index) * WORD)
            first = outputs.at((line.index * OUTPUTS + row.index) * sizes.tiles * (OUTPUTS * pixel_bytes))

            def each_pixel(unit: range) -> Pixels:
                biases = self.biases(block, registers)
                with f.loop(sizes.width) as pixel:
                    sums = first.at(pixel.index * pixel_bytes)
                    yield pixel.index, [sums.load(biases[k].kind, target.lanes, k * size) + biases[k] for k in unit]

            with f.when(slots.load("i64").compare("ne", 0)):
                own = block.emitter.line_of([slot(slots, k * OUTPUTS) for k in range(len(self.epilogue.operands))])
                self.finish(block, own, f.constant(0, "i64"), TileSums(registers, target.lanes, each_pixel))
