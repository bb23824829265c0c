"""A script written for LiteRT's CompiledModel. It calls every method, and notes what each gives or raises."""

import numpy as np

from featherlite.schema import Signature
from support.builder import GraphBuilder, spec


def model_bytes(has_signatures=True):
    """The names are in another order than the graph's, and than the alphabet's."""
    main, other = GraphBuilder(), GraphBuilder()
    a, b = (main.add(spec("float32", -1, 3, name=name)) for name in ("tensor_z", "tensor_a"))
    difference = main.op("SUB", a, b, out=spec("float32", -1, 3))
    rounded = main.op("QUANTIZE", difference, out=spec("int8", -1, 3, scale=0.5, zero=1))
    negative = other.op("NEG", spec("int32", 2), out=spec("int32", 2))
    if not has_signatures:
        return main.to_bytes(difference, rounded)
    signatures = [
        Signature("main", 0, {"right": b, "x": a}, {"rounded": rounded, "y": difference}),
        Signature("another", 1, {"n": 0}, {"m": negative}),
    ]
    return main.to_bytes(difference, rounded, callees=[other.graph(negative)], signatures=signatures)


def transcript(path):
    from ai_edge_litert.compiled_model import CompiledModel, Environment, HardwareAccelerator, Options
    from ai_edge_litert.cpu_kernel_mode import CpuKernelMode
    from ai_edge_litert.tensor_buffer import TensorBuffer

    notes = []

    def note(method, *arguments):
        try:
            result = method(*arguments)
            text = repr((result.dtype.name, result.tolist()) if isinstance(result, np.ndarray) else result)
        except (ValueError, RuntimeError) as error:
            text = "RuntimeError" if isinstance(error, RuntimeError) else "ValueError"
        notes.append([method.__name__, text])

    def describe(model, key):
        for method in (model.get_signature_list, model.get_num_signatures):
            note(method)
        for method in (model.get_signature_index, model.get_input_tensor_details, model.get_output_tensor_details):
            for name in (key, "", "absent"):
                note(method, name)
        for method in (model.get_input_buffer_requirements, model.get_output_buffer_requirements):
            note(method, 1)
        note(model.get_signature_by_index, 0)

    def run(model, rows):
        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        for buffer in (*inputs, *outputs):
            note(buffer.get_tensor_details)
        note(inputs[0].write, np.arange(rows * 6, dtype=np.float32)[::2])
        note(inputs[1].write, np.float32([[9, 8, 7]]))
        note(model.run_by_index, 0, inputs, outputs)
        note(outputs[0].read, rows * 3, np.float32)
        note(outputs[1].read, rows * 3, np.int8)
        return inputs, outputs

    options = Options.create()
    options.cpu_options.num_threads, options.cpu_options.kernel_mode = 2, CpuKernelMode.REFERENCE
    with Environment.create() as environment, CompiledModel.from_file(path, None, environment, options) as model:
        describe(model, "main")
        inputs, outputs = run(model, rows=1)
        note(model.run_by_index, 0, inputs[:1], outputs)

        x, y = model.create_input_buffer_by_name("main", "x"), model.create_output_buffer_by_name("main", "y")
        for values in (np.float32([1, 2, 3]), np.float32([5]), np.ones(4, "f"), np.ones(1), [1.0]):
            note(x.write, values)
        for count, dtype in ((2, "float32"), (12, np.uint8), (4, np.float32), (1, np.float64)):
            note(x.read, count, dtype)
        note(model.run_by_name, "main", {"right": inputs[1], "x": x}, {"y": y, "rounded": outputs[1]})
        note(y.read, 3, np.float32)
        note(model.run_by_name, "main", {"right": inputs[0]}, {"y": y, "rounded": outputs[1]})
        note(y.read, 3, np.float32)
        note(model.run_by_name, "main", {"right": x, "x": x}, {"y": y})
        note(model.run_by_name, "absent", {}, {})
        note(model.create_input_buffer_by_name, "main", "absent")
        note(model.create_output_buffer_by_name, "main", "absent")

        note(model.resize_input_tensor, 0, [2, 4])
        note(model.resize_input_tensor_by_name, "main", "absent", [2, 3])
        note(model.resize_input_tensor_by_name, "main", "x", [2, 3])
        describe(model, "main")
        _, larger = run(model, rows=2)
        note(model.run_by_index, 0, inputs, larger)
        note(model.get_input_tensor_details, "main")

        note(model.resize_input_tensor, 0, [3], 1, False)
        source, result = (TensorBuffer.create_from_host_memory(np.int32(v)) for v in ([1, 2, 3], [[0, 0], [0, 7]]))
        note(result.get_tensor_details)
        note(model.run_by_index, 1, [source], [result])
        note(result.read, 4, np.int32)
        note(TensorBuffer.create_from_host_memory, np.ones(4, "f")[::2])
        note(result.destroy)
        note(result.read, 1, np.int32)

    plain = CompiledModel.from_buffer(model_bytes(has_signatures=False), HardwareAccelerator.CPU)
    describe(plain, "<placeholder signature>")
    run(plain, rows=1)
    note(plain.is_fully_accelerated)
    note(plain.close)
    note(CompiledModel.from_file, path + ".absent")
    note(CompiledModel.from_buffer, b"This is not a model at all.")
    note(CompiledModel.from_file, path, HardwareAccelerator.CPU, None, options)
    return notes
