"""What the tests share. Find the helper that you need here.

Building a model:
    builder                GraphBuilder, on which the other helpers are built. Start here.
    programs               Loops, branches and variables, written as nested Python functions.
    traced_graphs          Runs each op as it is added, so that every tensor's right values are known.

Ready-made models (tests/fuzzing has more):
    tiny_graphs            For the interpreter.
    edge_graphs            One for each kind of native kernel.
    large_layers           Layers as large as a language model's.
    random_models          Seeded random graphs and programs.
    language               Tiny language models.

Testing an op:
    oracle                 Runs a model here and on LiteRT, and compares arrays.
    op_cases               Any op on given arrays.
    elementwise_cases      Elementwise ops and reductions.
    layer_cases            Convolutions, matrix products and pooling.
    recurrent_cases        LSTMs and other recurrent layers.
    lone_nodes             A kernel without an interpreter.
    micro                  TensorFlow Lite Micro as the oracle.

Testing a back end:
    native_checks          Asserts that nothing fell back to NumPy.
    native_runs            Runs at a chosen level and number of threads. `emulated_amx` stands in for AMX.
    guard_pages            Makes a stray memory access crash.
    assembly               The assembly of a kernel, for any level.
    ir_functions           Functions of the IR, written by hand.
    opencl                 The OpenCL device.

Testing the commands and whole processes:
    commands               The command line, with small models and files for it.
    answers                Models with fixed outputs to decode.
    child                  Runs code in a new Python process.
    interrupts             Raises Ctrl-C at a chosen line.
    compiled_model_script  A script that runs on both LiteRT's CompiledModel and ours.

Keeping the suite short:
    marks                  Leaves a test's long cases to .ci/run.

Programs, run from tests/ as `python -m support.NAME`:
    native_fuzz            Compares native code with NumPy on many random models.
    cross_compile          Compiles models for other systems and CPUs.
    arm_loops              Estimates the speed of the inner loops on Arm.
"""
