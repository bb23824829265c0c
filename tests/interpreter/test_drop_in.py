"""`CompiledModel` and `TensorBuffer`, and scripts that are run after `replace_litert()`."""

import json

import numpy as np
import pytest

from featherlite import CompiledModel, TensorBuffer
from featherlite.interpreter.litert.modules import GenAIOpsRegisterer, InterpreterWithCustomOps
from featherlite.interpreter.litert.options import CpuKernelMode, CpuOptions, HardwareAccelerator, Options
from support.builder import one_op
from support.child import output_of
from support.commands import save
from support.compiled_model_script import model_bytes, transcript


def test_a_compiled_model_script_gives_what_litert_gives_method_by_method(tmp_path):
    real = pytest.importorskip("ai_edge_litert.compiled_model")
    path = save(tmp_path / "model.tflite", model_bytes())
    ours = output_of(
        f"""
        import json, featherlite
        from support.compiled_model_script import transcript
        featherlite.replace_litert()
        from ai_edge_litert.compiled_model import CompiledModel
        assert CompiledModel is featherlite.CompiledModel
        print(json.dumps(transcript({path!r})))
        """,
        FEATHERLITE_BACKEND="native",
    )
    theirs = transcript(path)
    assert json.loads(ours) == theirs
    methods = {name for cls in (real.CompiledModel, real.TensorBuffer) for name in vars(cls) if name[0] != "_"}
    unnoted = {"create_input_buffers", "create_output_buffers", "environment", "capsule"}
    only_on_windows = {"is_non_cpu_fully_accelerated", "get_delegation_metrics"}
    assert methods - only_on_windows - {name for name, _ in theirs} == unnoted


def test_every_public_name_of_litert_imports_with_its_members():
    pytest.importorskip("ai_edge_litert.compiled_model")
    code = """
        import dataclasses, enum, importlib, featherlite
        modules = "interpreter pywrap_genai_ops compiled_model tensor_buffer cpu_kernel_mode cpu_options environment"
        modules += " gpu_options hardware_accelerator intel_openvino_options options qualcomm_options"
        real = [importlib.import_module(f"ai_edge_litert.{name}") for name in modules.split()]
        featherlite.replace_litert()
        for module in real:
            for name, theirs in vars(module).items():
                if name[0] == "_" or not callable(theirs) or theirs.__module__ in ("typing", "collections.abc"):
                    continue
                ours = getattr(importlib.import_module(module.__name__), name)
                assert ours is not theirs, name
                if isinstance(theirs, enum.EnumType):
                    assert all(ours[key].value == member.value for key, member in theirs.__members__.items()), name
                elif dataclasses.is_dataclass(theirs):
                    assert {n for n in dir(theirs()) if n[0] != "_"} <= set(dir(ours())), name
        from ai_edge_litert.options import IntelOpenVinoOptions, Options
        options = Options(intel_openvino_options=IntelOpenVinoOptions(IntelOpenVinoOptions.GRAPH_BACKEND.NPU))
        options.intel_openvino_options.configs_map["key"] = "value"
        print(options.intel_openvino_options.graph_backend.name, options.qualcomm_options.log_level)
    """
    assert output_of(code) == "NPU None"


def test_only_the_registerer_whose_ops_we_have_is_taken():
    content = one_op("NEG", [np.float32([1])], "float32").to_bytes()
    for registerer in GenAIOpsRegisterer, "GenAIOpsRegisterer", "pywrap_genai_ops.GenAIOpsRegisterer":
        assert InterpreterWithCustomOps([registerer], model_content=content).run([2]).tolist() == [-2]
    for registerer, name in ("AddTextOps", "AddTextOps"), (print, "print"):
        with pytest.raises(ValueError, match=f"the registerer '{name}'"):
            InterpreterWithCustomOps(custom_op_registerers=[registerer], model_content=content)


def test_a_misspelled_input_is_not_answered_from_the_previous_one():
    model = CompiledModel.from_buffer(one_op("NEG", [np.float32([1])], "float32").to_bytes(keys=["main"]))
    (x,), (y,) = model.create_input_buffers(0), model.create_output_buffers(0)
    for inputs in {"x0": x, "spare": x}, {}:
        model.run_by_name("main", inputs, {"y0": y})
    with pytest.raises(RuntimeError, match=r"no buffer for \['x0'\]; it has \['xO'\]"):
        model.run_by_name("main", {"xO": x}, {"y0": y})


def test_the_reference_kernel_mode_has_the_rounding_of_those_kernels():
    options = Options(cpu_options=CpuOptions(kernel_mode=CpuKernelMode.REFERENCE))
    runtime = CompiledModel.from_buffer(model_bytes(), options=options)._entries[0].handle.runtime
    assert (runtime.compiler, runtime.context.rounding) == (None, "litert")


def test_host_memory_is_shared_and_takes_the_shape_of_its_input():
    model = CompiledModel.from_buffer(model_bytes(), backend="reference")
    arrays = np.zeros((1, 3), "f"), np.ones((1, 3), "f"), np.zeros((1, 3), "f"), np.zeros(3, np.int8)
    buffers = [TensorBuffer.create_from_host_memory(array) for array in arrays]
    arrays[0][...] = 3, 4, 5
    model.run_by_index(0, buffers[:2], buffers[2:])
    assert (arrays[2].tolist(), arrays[3].tolist()) == ([[2, 3, 4]], [5, 7, 9])
    with pytest.raises(RuntimeError, match=r"input 'x' is float32\[1, 3\], and its buffer is int8"):
        model.run_by_index(0, [buffers[3], buffers[1]], buffers[2:])
    with pytest.raises(RuntimeError, match=r"output 'y', float32\[1, 3\], needs 12 bytes"):
        model.run_by_index(0, buffers[:2], buffers[:1:-1])


def test_misuse_of_a_compiled_model_is_explained():
    with CompiledModel.from_buffer(model_bytes(), HardwareAccelerator.NPU | HardwareAccelerator.CPU) as model:
        for index in (-1, 2):
            with pytest.raises(RuntimeError, match=f"there is no signature {index}"):
                model.create_input_buffers(index)
    with pytest.raises(ValueError, match="has been closed"):
        model.get_num_signatures()
    with pytest.raises(RuntimeError, match="no back end for an NPU"):
        CompiledModel.from_buffer(model_bytes(), HardwareAccelerator.NPU)
    text = CompiledModel.from_buffer(one_op("FlexIdentity", [np.array([b"a"], object)], "string").to_bytes())
    with pytest.raises(RuntimeError, match="is string, which a TensorBuffer cannot hold"):
        text.create_input_buffers(0)


def test_replace_litert_answers_every_import_with_nothing_installed():
    code = """
        import importlib.machinery, importlib.util, sys, featherlite
        assert not any("compiled" in name for name in sys.modules)

        class Hiding(importlib.machinery.PathFinder):
            @classmethod
            def find_spec(cls, name, *where):
                if name not in ("tensorflow", "ai_edge_litert", "tflite_runtime"):
                    return super().find_spec(name, *where)

        sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Hiding
        featherlite.replace_litert(tensorflow=False)
        assert not importlib.util.find_spec("tensorflow") and importlib.util.find_spec("tflite_runtime")
        featherlite.replace_litert()
        assert "tensorflow" not in sys.modules
        import ai_edge_litert.interpreter, tflite_runtime.interpreter, tensorflow as tf
        from ai_edge_litert.options import CpuOptions, Options
        from tensorflow.lite.python import interpreter
        featherlite.replace_litert()
        modules = ai_edge_litert.interpreter, tflite_runtime.interpreter, tf.lite, interpreter
        assert {module.Interpreter for module in modules} == {featherlite.Interpreter}
        assert tf.lite.experimental.load_delegate is featherlite.load_delegate
        print(ai_edge_litert.__version__, tflite_runtime.__version__, tf.__version__)
        try:
            tf.keras
        except AttributeError as error:
            print(error)
    """
    versions, error = output_of(code).splitlines()
    assert versions == "2.4.1 2.4.1 2.4.1" and "TensorFlow is not installed" in error


@pytest.mark.parametrize("first", ["import tensorflow", "pass"])
def test_installed_packages_keep_their_other_names(tmp_path, first):
    files = {
        "ai_edge_litert/__init__.py": "",
        "ai_edge_litert/schema.py": "",
        "tensorflow/__init__.py": "from . import lite\n__version__ = '9'",
        "tensorflow/lite/__init__.py": "from .python.interpreter import Interpreter\nTFLiteConverter = 'kept'",
        "tensorflow/lite/python/interpreter.py": "Interpreter = InterpreterWithCustomOps = 'kept'",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        save(tmp_path / name, text)
    code = f"""
        import sys, featherlite
        sys.path.insert(0, {str(tmp_path)!r})
        {first}
        featherlite.replace_litert()
        import ai_edge_litert.schema, tensorflow as tf
        from tensorflow.lite.python.interpreter import Interpreter, InterpreterWithCustomOps
        assert Interpreter is tf.lite.Interpreter is featherlite.Interpreter
        print(tf.__version__, tf.lite.TFLiteConverter, InterpreterWithCustomOps)
    """
    assert output_of(code) == "9 kept kept"
