"""`memgym rm`: a file for each command, and here the flags that they share."""

from typing import Annotated

import typer

Device = Annotated[str, typer.Option(help="auto takes CUDA where there is one.")]
Weights = Annotated[str | None, typer.Option(help="nf4, bf16 or fp32. Default: as trained.")]
SCORER = "memrm, lite, auto, a folder that train wrote, a Hub id or a server's URL."
