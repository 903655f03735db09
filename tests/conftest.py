import os
from pathlib import Path

# Tests keep their compiled code apart from the user's.
os.environ.setdefault("RRLAB_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "compiled"))
