import runpy
from pathlib import Path

import pytest

from featherlite.schema import write_model
from fuzzing.graphs import classifier
from support.child import output_of


def test_the_generated_format_is_current():
    pytest.importorskip("ai_edge_litert", reason="LiteRT, which the format is taken from, is not installed")
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/generate_format.py"))
    is_current = script["TARGET"].read_text(encoding="utf-8") == script["source"]()
    assert is_current, "run: python scripts/generate_format.py"


def test_reading_a_plain_model_imports_nothing_slow(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(write_model(classifier("int8")))
    program = f"""
        import sys, numpy
        before = set(sys.modules)
        from featherlite.schema.metadata import standard as metadata
        from featherlite.schema import load_model
        model = load_model({str(path)!r})
        metadata.read_metadata(model), metadata.packed_names(model)
        print(*set(sys.modules) - before)
    """
    imported = set(output_of(program).split())
    assert "featherlite.schema.model.reader" in imported
    assert not imported & {"tflite", "flatbuffers", "ml_dtypes", "zipfile", "tarfile", "gzip"}
