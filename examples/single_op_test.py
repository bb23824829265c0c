"""Tests one quantized op through a real .tflite file, on NumPy and in generated code."""

from featherlite.testing import SingleOpModel, TensorData, assert_close, quantization_step

for backend in ("reference", "auto"):
    model = SingleOpModel("MUL", backend=backend)
    first = model.add_input(TensorData("int8", [4], min=-1, max=1))
    second = model.add_input(TensorData("int8", [4], min=-1, max=1))
    product = model.add_output(TensorData("int8", min=-1, max=1))
    model.build()
    model.quantize_and_populate(first, [-0.8, 0.2, 0.9, 0.7])
    model.quantize_and_populate(second, [0.6, 0.4, 0.9, 0.8])
    model.invoke()
    assert_close(model.extract_dequantized(product), [-0.48, 0.08, 0.81, 0.56], 2 * quantization_step("int8", -1, 1))
    print(f"MUL passes on {backend}: {model.extract(product)}")
