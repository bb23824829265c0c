"""The options that LiteRT's `CompiledModel` takes. Only the accelerators, the kernel mode and the threads matter."""

import re
from dataclasses import dataclass, field, make_dataclass
from enum import IntEnum, IntFlag
from typing import Any, Self


class HardwareAccelerator(IntFlag):
    """`GPU` is the OpenCL back end. There is none for an `NPU`. With `CPU` among them, the CPU is the fallback."""

    CPU = 1
    GPU = 2
    NPU = 4


class CpuKernelMode(IntEnum):
    """`REFERENCE` means the reference back end, with LiteRT's rounding. The others leave the choice as it is."""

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


def _vendor_options(vendor: str, fields: list[Any], **choices: str) -> list[Any]:
    """A chip vendor's class of options, and then its enums. They have no effect, and exist so that scripts run."""
    enums = {name: IntEnum(vendor + name, members, start=0) for name, members in choices.items()}
    nested = {re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=IO)", "_", name).upper(): enum for name, enum in enums.items()}
    fields = [(name, Any, None) if isinstance(name, str) else name for name in fields]
    return [make_dataclass(f"{vendor}Options", fields, namespace=nested), *enums.values()]


_QUALCOMM_FIELDS = """
    log_level htp_performance_mode dsp_performance_mode use_int64_bias_as_int32 enable_weight_sharing use_conv_hmx
    use_fold_relu profiling dump_tensor_ids ir_json_dir dlc_dir vtcm_size num_hvx_threads optimization_level
    graph_priority backend saver_output_dir graph_io_tensor_mem_type enable_just_in_time qnn_lib_dir dsp_skel_dir
"""
_POWER_MODES = """
    DEFAULT SUSTAINED_HIGH_PERFORMANCE BURST HIGH_PERFORMANCE POWER_SAVER LOW_POWER_SAVER HIGH_POWER_SAVER LOW_BALANCED
    BALANCED
"""
QUALCOMM_CLASSES = _vendor_options(
    "Qualcomm",
    _QUALCOMM_FIELDS.split(),
    LogLevel="OFF ERROR WARN INFO VERBOSE DEBUG",
    HtpPerformanceMode=f"{_POWER_MODES} EXTREME_POWER_SAVER",
    DspPerformanceMode=_POWER_MODES,
    Profiling="OFF BASIC DETAILED LINTING OPTRACE",
    OptimizationLevel="OPTIMIZE_FOR_INFERENCE OPTIMIZE_FOR_PREPARE OPTIMIZE_FOR_INFERENCE_O3",
    GraphPriority="DEFAULT LOW NORMAL NORMAL_HIGH HIGH",
    Backend="UNDEFINED GPU HTP DSP IR",
    GraphIOTensorMemType="RAW MEM_HANDLE",
)
OPENVINO_CLASSES = _vendor_options(
    "IntelOpenVino",
    ["graph_backend", "performance_mode", ("configs_map", dict, field(default_factory=dict)), "enable_weight_sharing"],
    GraphBackend="CPU GPU NPU",
    PerformanceMode="LATENCY THROUGHPUT CUMULATIVE_THROUGHPUT",
)


class Options:
    def __init__(
        self,
        hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU,
        cpu_options: CpuOptions | None = None,
        gpu_options: GpuOptions | None = None,
        qualcomm_options: Any = None,
        intel_openvino_options: Any = None,
    ) -> None:
        self.hardware_accelerators = hardware_accelerators
        self.cpu_options = cpu_options or CpuOptions()
        self.gpu_options = gpu_options or GpuOptions()
        self.qualcomm_options = qualcomm_options or QUALCOMM_CLASSES[0]()
        self.intel_openvino_options = intel_openvino_options or OPENVINO_CLASSES[0]()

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
