"""P(Y|do(X)) by regression adjustment: Eq. 2 of the paper, with the other classes as confounders.

1. For each class y, fit logit P(y | s) = b_y + Σ_{k≠y} s_k U_ky, where s says which classes an
   image has.
2. Refit U_xy with the images of x weighted by 1 / P(x | s). That makes up for interactions which
   the sum lacks, as in targeted maximum likelihood (van der Laan and Rubin 2006).
3. Average P(y | s) over all images, with s_x set to 1.

Shapes: M distinct label sets, N classes, K regressions, which are classes or resamples of one.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import optimize, sparse
from torch import Tensor

_PENALTY = 1.0  # A standard normal prior on each U_ky
_LEAST_PROPENSITY = 0.02  # Rarer than this, an image's weight would add more noise than it removes.
_COMMON = 10  # For a label set seen this often, P(x | s) is counted more than it is modelled.
_CELLS = 1 << 21  # Of the (M, K) logits, at a time
_GRID = torch.linspace(-30, 30, 1201)


def _times(ones: sparse.csr_array, dense: Tensor) -> Tensor:
    """`ones @ dense` for a matrix of zeros and ones, several times faster than SciPy's."""
    columns, starts = (
        torch.from_numpy(one.astype(np.int32)) for one in (ones.indices, ones.indptr)
    )
    return F.embedding_bag(
        columns, dense.contiguous(), starts, mode="sum", include_last_offset=True
    )


class _Fit(NamedTuple):
    weights: Tensor  # U, (N, K)
    biases: Tensor  # b, (K,)

    def logits(self, sets: sparse.csr_array) -> Tensor:
        return _times(sets, self.weights).add_(self.biases)

    def columns(self, chosen: np.ndarray) -> "_Fit":
        return _Fit(self.weights[:, chosen].contiguous(), self.biases[chosen])


class Regression:
    def __init__(self, present: sparse.csr_array) -> None:
        """`present` is (images, N), and 1 where an image has a class."""
        rows = np.split(present.indices, present.indptr[1:-1])
        keys = np.array([row.tobytes() + b"." for row in rows], object)
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        self._sets = present[first].astype(np.float32)
        self._by_class = self._sets.tocsc()
        self._counts = torch.tensor(counts, dtype=torch.float32)[:, None]
        # A set's code is the sum of its classes' codes, which finds the sets that differ by one.
        self._class_codes = np.random.default_rng(0).integers(1 << 48, size=present.shape[1])
        self._codes = self._sets.astype(np.int64) @ self._class_codes
        self._by_code = np.argsort(self._codes)
        self._classes = np.arange(present.shape[1])
        self._together = torch.from_numpy((present.T @ present).toarray("C")).float()
        shares = (self._together.diagonal() + 0.5) / (present.shape[0] + 1)
        self._fit = self._fitted(
            self._classes, self._counts, _Fit(torch.zeros_like(self._together), shares.logit())
        )

    def intervened(self) -> np.ndarray:
        """(N, N), indexed [x, y]."""
        # The commonest class is in most images, and all of its rows are held at once.
        blocks = self._chunks(self._classes, len(self._counts) // 8)
        parts = (
            self._averaged(self._classes, ys, self._counts, self._fit.columns(ys))
            for ys in blocks
            if len(ys)
        )
        return torch.cat(list(parts), 1).double().numpy()

    def resampled(self, x: int, y: int, count: int) -> np.ndarray:
        """P(y | do(x)) in each of `count` bootstrap resamples of the images."""
        shares = self._counts[:, 0].double().numpy()
        draws = np.random.default_rng(0).multinomial(
            int(shares.sum()), shares / shares.sum(), count
        )
        counts, ys = torch.tensor(draws.T, dtype=torch.float32), np.full(count, y)
        fit = self._fitted(ys, counts, self._fit.columns(ys))
        return self._averaged(np.array([x]), ys, counts, fit)[0].numpy()

    def _chunks(self, rows: np.ndarray, width: int) -> list[np.ndarray]:
        return np.array_split(rows, 1 + len(rows) * width // _CELLS)

    def _fitted(self, ys: np.ndarray, counts: Tensor, start: _Fit) -> _Fit:
        """Step 1 for the classes `ys`. `counts` (M, 1) or (M, K) says how often each set occurs."""
        chunks = [
            (sets := self._sets[rows], sets.T.tocsr(), sets[:, ys].nonzero(), counts[rows])
            for rows in self._chunks(np.arange(len(counts)), len(ys))
        ]
        # Each parameter is scaled by about its standard error, which is what makes L-BFGS quick.
        total, sizes, together = (
            self._counts.sum(),
            self._together.diagonal(),
            self._together[:, ys],
        )
        shares = (together + sizes[ys] / total) / (sizes[:, None] + 1)
        curvature = torch.cat(
            [sizes[:, None] * shares * (1 - shares), (sizes * (1 - sizes / total))[None, ys]]
        )
        scale = (curvature + _PENALTY).rsqrt()
        scale[ys, np.arange(len(ys))] = 0  # A class does not predict itself.

        def moved(steps: np.ndarray) -> _Fit:
            change = torch.from_numpy(steps).view_as(scale).float() * scale
            return _Fit(start.weights + change[:-1], start.biases + change[-1])

        def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
            fit = moved(steps)
            loss = _PENALTY / 2 * float(fit.weights.double().square().sum())
            gradient = torch.cat([_PENALTY * fit.weights, torch.zeros(1, len(ys))])
            for sets, by_class, has_y, often in chunks:
                logits = fit.logits(sets).neg_()
                logits[has_y] *= -1  # Now of the right answer
                right = logits.sigmoid_()
                loss -= float(right.log().mul_(often).sum(0).double().sum())
                errors = torch.addcmul(often, right, often, value=-1, out=right)
                errors[has_y] *= -1
                gradient[:-1] += _times(by_class, errors)
                gradient[-1] += errors.sum(0)
            return loss, (gradient * scale).double().flatten().numpy()

        limits = {"gtol": 0.05, "ftol": 1e-8, "maxiter": 60}
        best = optimize.minimize(
            loss_and_gradient, np.zeros(scale.numel()), jac=True, method="L-BFGS-B", options=limits
        )
        return moved(best.x)

    def _averaged(self, xs: np.ndarray, ys: np.ndarray, counts: Tensor, fit: _Fit) -> Tensor:
        """Steps 2 and 3: (len(xs), K)."""
        spread, averages = self._spread(counts, fit), []
        for x in xs.tolist():
            rows = self._by_class.indices[self._by_class.indptr[x] : self._by_class.indptr[x + 1]]
            logits, often = fit.logits(self._sets[rows]), counts[rows]
            change = self._targeted(x, ys, rows, logits, counts, fit.weights[x])
            # Every image gains U_xy, which those with x then hold twice.
            total = (spread * (_GRID + (fit.weights[x] + change)[:, None]).sigmoid()).sum(1)
            logits += change
            total += ((logits.sigmoid() - (logits + fit.weights[x]).sigmoid_()) * often).sum(0)
            averages.append(total / counts.sum(0))
        return torch.stack(averages).clamp(0, 1)

    def _spread(self, counts: Tensor, fit: _Fit) -> Tensor:
        """How many images have each logit of the grid, (K, G), so that a pair costs G, not M."""
        spread = torch.zeros(len(fit.biases), len(_GRID), dtype=torch.float64)
        for rows in self._chunks(np.arange(len(counts)), len(fit.biases)):
            places = ((fit.logits(self._sets[rows]) - _GRID[0]) / (_GRID[1] - _GRID[0])).clamp(
                0, len(_GRID) - 2
            )
            spread.scatter_add_(1, places.long().T, ((1 - places.frac()) * counts[rows]).T.double())
            spread.scatter_add_(1, places.long().T + 1, (places.frac() * counts[rows]).T.double())
        return spread.float()

    def _targeted(
        self, x: int, ys: np.ndarray, rows: np.ndarray, logits: Tensor, counts: Tensor, link: Tensor
    ) -> Tensor:
        """Step 2: the change in U_xy, from the `rows` that have x and their `logits` of y."""
        sets, often = self._sets[rows], counts[rows]
        has_y = torch.from_numpy(sets[:, ys].toarray())
        # The odds of x given all else but y: its own regression's, with y summed out.
        of_x = self._fit.columns(np.array([x])).logits(sets) - has_y * self._fit.weights[ys, x]
        of_x += F.softplus(logits) - F.softplus(logits - link)
        propensity, common = of_x.sigmoid_(), (self._counts[rows, 0] >= _COMMON).numpy()
        if common.any():
            with_x, without = self._stratum_sizes(x, ys, rows[common], has_y[common], counts)
            propensity[common] = (with_x + _COMMON * propensity[common]) / (
                with_x + without + _COMMON
            )
        weights = often / propensity.clamp_(min=_LEAST_PROPENSITY)
        weights *= often.sum(0) / weights.sum(0).clamp(min=1e-9)
        chances = logits.sigmoid()
        # One Newton step. The unweighted errors are balanced by the penalty already.
        slope = ((weights - often) * (has_y - chances)).sum(0)
        return (slope / ((weights * chances * (1 - chances)).sum(0) + _PENALTY)).clamp(-1, 1)

    def _stratum_sizes(
        self, x: int, ys: np.ndarray, rows: np.ndarray, has_y: Tensor, counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The images with x, and without, that agree with each row on all but x and y."""
        in_order, columns = self._codes[self._by_code], np.arange(len(ys)) % counts.shape[1]

        def occurrences(codes: np.ndarray) -> Tensor:
            found = self._by_code[np.searchsorted(in_order, codes).clip(max=len(in_order) - 1)]
            return counts[found, columns] * torch.from_numpy(self._codes[found] == codes)

        no_y = self._codes[rows, None] - has_y.long().numpy() * self._class_codes[ys]
        with_x, without = (
            occurrences(codes) + occurrences(codes + self._class_codes[ys])
            for codes in (no_y, no_y - self._class_codes[x])
        )
        return with_x, without
