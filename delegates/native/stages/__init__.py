"""From operations to stages: which kernel runs each one, on what memory."""

from .feeds import with_feeds
from .loops import loops_stage
from .stage import Access, Stage
from .tiled import TiledStages, absorbs
from .winograd import Winograd

__all__ = ["Access", "Stage", "TiledStages", "Winograd", "absorbs", "loops_stage", "with_feeds"]
