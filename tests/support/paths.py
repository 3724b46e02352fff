import os
from pathlib import Path

SUPPORT = Path(__file__).parent
SAMPLES = SUPPORT.with_name("formats")
ROOT = SUPPORT.parents[1]


def python_path(first=SUPPORT):
    """PYTHONPATH for a subprocess: where it finds `worlds`, then what this process inherited."""
    return os.pathsep.join(filter(None, [str(first), os.environ.get("PYTHONPATH")]))
