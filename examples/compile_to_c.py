"""Compiles the demo model to C, and builds it into a program that classifies a picture. It needs a C compiler, `cc`."""

import subprocess
import tempfile
from pathlib import Path

from PIL import Image

from featherlite import commands

EXAMPLES = Path(__file__).parent
MODELS = EXAMPLES.parent / "models"

with tempfile.TemporaryDirectory() as folder:
    # This writes shapes.c and shapes.h. For a device, add the first to your firmware's sources.
    report = commands.compile(MODELS / "shapes.tflite", Path(folder, "shapes.c"))
    print(f"The arena takes {report.arena_bytes} bytes, and TensorFlow Lite Micro's takes {report.micro_arena_bytes}.")

    program = Path(folder, "program")
    sources = [EXAMPLES / "compile_to_c.c", report.written[0]]
    subprocess.run(["cc", "-I", folder, *sources, "-lm", "-o", program], check=True)
    pixels = Image.open(MODELS / "star.png").convert("RGB").resize((32, 32)).tobytes()
    print(subprocess.run([program], input=pixels, stdout=subprocess.PIPE, check=True).stdout.decode())
