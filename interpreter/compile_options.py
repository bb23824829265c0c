"""The options that LiteRT's `CompiledModel` takes. Only the accelerators, the kernel mode and the threads matter."""

from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import Self


class HardwareAccelerator(IntFlag):
    """`GPU` is the OpenCL back end. There is none for an `NPU`. With `CPU` among them, the CPU is the fallback."""

    CPU = 1
    GPU = 2
    NPU = 4


class CpuKernelMode(IntEnum):
    """`REFERENCE` means the reference back end. The others leave the choice as it is."""

    DELEGATE = 0
    XNNPACK = 0
    REFERENCE = 1
    BUILTIN = 2


@dataclass
class CpuOptions:
    num_threads: int = 0  # 0 is the default of `Interpreter`
    kernel_mode: CpuKernelMode | None = None
    enable_ynnpack: bool = False
    xnnpack_flags: int | None = None
    xnnpack_weight_cache_path: str = ""


@dataclass
class GpuOptions:
    enforce_f32: bool = False
    constant_tensor_sharing: bool = False
    infinite_float_capping: bool = False
    benchmark_mode: bool = False
    allow_src_quantized_fc_conv_ops: bool = False
    hint_waiting_for_completion: bool = False


class Options:
    def __init__(
        self,
        hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU,
        cpu_options: CpuOptions | None = None,
        gpu_options: GpuOptions | None = None,
    ) -> None:
        self.hardware_accelerators = hardware_accelerators
        self.cpu_options = cpu_options or CpuOptions()
        self.gpu_options = gpu_options or GpuOptions()

    @classmethod
    def create(cls) -> Self:
        return cls()


@dataclass(frozen=True)
class EnvironmentOptions:
    runtime_path: str | None = None
    compiler_plugin_path: str = ""
    dispatch_library_path: str = ""
    compiler_cache_dir: str = ""


@dataclass(frozen=True, eq=False)
class Environment:
    """In LiteRT it says where plug-in libraries are. Here it only keeps its options."""

    options: EnvironmentOptions

    @classmethod
    def create(cls, options: EnvironmentOptions | str | None = None, **paths: str) -> Self:
        if not isinstance(options, EnvironmentOptions):
            return cls(EnvironmentOptions(**paths) if options is None else EnvironmentOptions(options, **paths))
        if any(paths.values()):
            raise ValueError("give either options or paths, not both")
        return cls(options)

    def close(self) -> None:
        """There is nothing to release."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
