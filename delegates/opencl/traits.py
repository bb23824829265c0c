"""What generated code may assume of a device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    is_cpu: bool  # wants few, long work items with wide vectors; any other device wants many short ones
    compute_units: int
    lanes: int  # of the widest vector worth using
    group: int  # work items in a group, a power of two
    argument_bytes: int
    memory: int
    largest_buffer: int
    has_float64: bool
    has_fma: bool
    rounds_correctly: bool  # in float32 division and square root
    keeps_denormals: bool
    caches_builds: bool  # the driver does, and handing over a binary would cost it a second compile

    @property
    def busy_items(self) -> int:
        """About how many work items it takes to keep the device busy."""
        return self.compute_units * (32 if self.is_cpu else 512)
