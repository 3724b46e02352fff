"""`memgym rm`: a file for each command, and here the flags that they share."""

from typing import Annotated

import typer

Device = Annotated[
    str,
    typer.Option(
        help="Run the model on this device, such as cpu or cuda. auto uses a GPU if there is one."
    ),
]
Weights = Annotated[
    str | None,
    typer.Option(
        help="Load the scorer's weights as nf4, bf16 or fp32. The default is the type that it was "
        "trained with."
    ),
]
SCORER = (
    "Use this scorer: memrm, lite, a folder from `memgym rm train`, a Hugging Face id or "
    "a server's URL. auto means memrm if the rm extra is installed, and otherwise lite."
)
