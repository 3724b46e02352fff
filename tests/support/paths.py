from pathlib import Path

SUPPORT = Path(__file__).parent  # on a subprocess's PYTHONPATH, so that it finds `worlds`
SAMPLES = SUPPORT.with_name("formats")
ROOT = SUPPORT.parents[1]
