"""The pictures, network and export of the demo model, which `train_demo_model.py` trains."""
