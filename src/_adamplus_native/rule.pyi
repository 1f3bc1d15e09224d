from typing import Any

import numpy as np
from numpy.typing import NDArray

def schedule(
    first: int,
    count: int,
    beta1: float,
    beta2: float,
    eps: float,
    milestones: NDArray[np.float64],
    gamma: float,
    bias_correction: str,
    step_response: NDArray[np.float64],
) -> NDArray[np.float64]: ...
def respond(
    gradients: NDArray[np.floating[Any]],
    lr: NDArray[np.floating[Any]],
    sections: NDArray[np.float64],
    steps: NDArray[np.float64],
    state: NDArray[np.floating[Any]],
    out: NDArray[np.floating[Any]],
) -> None: ...
