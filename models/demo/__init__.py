"""Makes the demo model, shapes.tflite, and its sample input: `python -m featherlite.models.demo FOLDER`."""
