import pytest
from PIL import Image

from support.commands import save


@pytest.fixture
def wide(tmp_path):
    """In a 64x64 letterbox it is a quarter the size, with 16 rows of padding above it."""
    return save(tmp_path / "wide.png", Image.new("RGB", (256, 128)))
