"""Type aliases."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
# Lists, arrays, sparse matrices and data frames: whatever scikit-learn takes.
Input: TypeAlias = Any
Seed: TypeAlias = int | np.random.RandomState | None
