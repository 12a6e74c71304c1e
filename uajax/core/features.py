"""The matrix that a linear readout is fitted to, whose rows several processes may share."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from uajax._runtime.processes import Share


class Features(NamedTuple):
    """X [N, W]. A process has only its `held` rows, but every result is that of all rows."""

    held: Float[np.ndarray, "held W"]
    share: Share = Share()

    def times(self, right: np.ndarray) -> Float[np.ndarray, "N K"]:
        """X R, where R has a row for each of X's first columns."""
        return self.share.whole(self.held[:, : len(right)] @ right)

    def weighted_sum(self, weights: Float[np.ndarray, "N ..."]) -> Float[np.ndarray, "W ..."]:
        """Xᵀ w."""
        return self.share.total(self.held.T @ self.share.own(weights))

    def gram_times(
        self, weights: Float[np.ndarray, "N 1"], right: Float[np.ndarray, "W K"]
    ) -> Float[np.ndarray, "W K"]:
        """Xᵀ diag(w) X R."""
        return self.share.total(self.held.T @ (self.share.own(weights) * (self.held @ right)))

    def column_squares(self, weights: Float[np.ndarray, " N"]) -> Float[np.ndarray, " W"]:
        """Σ_n w_n x_n²."""
        x = self.held
        return self.share.total(np.einsum("nw,nw,n->w", x, x, self.share.own(weights)))

    def row_squares(self, weights: Float[np.ndarray, " W"]) -> Float[np.ndarray, " N"]:
        """Each row's Σ_j w_j x_j²."""
        return self.share.whole(np.einsum("nw,nw,w->n", self.held, self.held, weights))

    def rows(self, chosen: np.ndarray) -> "Features":
        """Those that a mask chooses."""
        return Features(self.held[self.share.own(chosen)], self.share.of(chosen))

    def subtract(self, row: Float[np.ndarray, " W"]) -> None:
        """From every row, in place."""
        np.subtract(self.held, row, out=self.held)
