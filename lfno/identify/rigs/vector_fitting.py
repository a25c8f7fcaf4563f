"""Poles and residues by Gustavsen and Semlyen's vector fitting, on the FFTs of the signals.

The FFT of a finite record is the input's times the transfer function, plus a transient with the
same poles. So each record has one more input, equal to 1 at every frequency.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.ndimage
from jaxtyping import Complex

from lfno.identify.effort import Effort
from lfno.identify.rigs.modes import Modes, Series

_MOST_BINS = 3072  # Over all records. Those with the most power are kept.
_RELOCATIONS = 8
_SETTLED = 2e-3  # A relocation that changes the error by less than this share is the last.
_NEW_DAMPING = 0.02  # Of a new pair of poles.
_SMOOTHED = 5  # Bins of the residual's spectrum that are averaged to find its peak.
_RIDGE = 1e-12  # Keeps the normal equations definite when poles coincide.


class Spectrum(NamedTuple):
    """One record at some frequencies."""

    points: Complex[np.ndarray, " bin"]
    """On the unit circle."""
    inputs: Complex[np.ndarray, "bin input"]
    outputs: Complex[np.ndarray, "bin output"]


@dataclass
class VectorFit:
    """Fits records with poles that all outputs share. Of a complex pair, one pole is listed."""

    spectra: list[Spectrum]
    effort: Effort

    @classmethod
    def of(cls, series: Sequence[Series], effort: Effort) -> "VectorFit":
        """Transform the records. Leaving out frequency zero leaves out their offsets."""
        spectra, total = [], sum(len(x.outputs) for x in series)
        for inputs, outputs in series:
            points = np.exp(2j * np.pi * np.fft.rfftfreq(len(outputs)))[1:]
            inputs, outputs = (np.fft.rfft(x, axis=0, norm="ortho")[1:] for x in (inputs, outputs))
            power = (np.abs(np.hstack([inputs, outputs])) ** 2).sum(1)
            kept = np.sort(np.argsort(-power)[: _MOST_BINS * 2 * len(points) // total + 1])
            spectra.append(Spectrum(points[kept], inputs[kept], outputs[kept]))
        return cls(spectra, effort)

    def grown(self, poles: np.ndarray, order: int) -> np.ndarray:
        """Add poles where the residual is strongest, up to an order, and relocate them all."""
        angles, power = self._residual_spectrum(poles)
        while (missing := order - len(poles) - np.count_nonzero(poles.imag)) > 0:
            peak = int(power.argmax())
            pole = np.exp(angles[peak] * (1j - _NEW_DAMPING) if missing > 1 else -angles[peak])
            poles = np.append(poles, pole)
            power *= 1 - 1 / (1 + ((angles / angles[peak] - 1) / (5 * _NEW_DAMPING)) ** 2)
        return self.relocated(poles)

    def relocated(self, poles: np.ndarray) -> np.ndarray:
        """Move the poles to the zeros of the fitted weighting function, until they settle."""
        best, least, previous = poles, np.inf, np.inf
        for _ in range(_RELOCATIONS):
            gram = self._eliminated(poles)[0]
            if (error := gram[-1, -1]) < least:
                best, least = poles, error
            if abs(error - previous) <= _SETTLED * error:
                break
            previous, weighting = error, _solve(gram[:-1, :-1], gram[:-1, -1])
            matrix, column = _realisation(poles)
            zeros = np.linalg.eigvals(matrix + np.outer(column, weighting)).astype(complex)
            zeros = zeros[zeros.imag >= 0]
            poles = zeros / np.maximum(np.abs(zeros), 1) ** 2  # Reflects the unstable ones.
        return best

    def error(self, poles: np.ndarray) -> float:
        """Return the sum of squares that these poles leave."""
        return max(float(self._eliminated(poles)[0][-1, -1]), np.finfo(float).tiny)

    def modes(self, poles: np.ndarray) -> Modes:
        """Return the model in which each pole has the leading singular vectors of its residue."""
        inputs = self.spectra[0].inputs.shape[1]
        coefficients = self._eliminated(poles)[1]
        if not inputs:  # Only the poles show. The descent finds how the outputs read them.
            readouts = np.ones((coefficients.shape[1], len(poles)), complex)
            return Modes(poles, readouts.T[:, :0], readouts, readouts.real[:, :0])
        by_pole = coefficients.reshape(len(coefficients) // inputs, inputs, -1)
        rows, drives, columns = iter(by_pole), [], []
        for pole in poles:
            residue = next(rows) + 1j * next(rows) if pole.imag else next(rows)
            left, values, right = np.linalg.svd(residue.T)
            drives.append(values[0] * right[0])
            columns.append(left[:, 0])
        return Modes(poles, np.array(drives), np.array(columns).T, next(rows).T)

    def _eliminated(self, poles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the Gram matrix of (basis × output, output), and the residues for no weighting.

        The transients, and then the residues, are eliminated from it.
        """
        total: np.ndarray = np.zeros(())
        for points, inputs, outputs in self.spectra:
            basis = _basis(points, poles)
            signals = np.hstack([np.ones((len(points), 1)), inputs, outputs])
            columns = (signals[:, :, None] * basis[:, None]).reshape(len(points), -1)
            columns = np.vstack([columns.real, columns.imag])
            total = total + _schur(columns.T @ columns, basis.shape[1])[0]
            self.effort.charge(3e-4 + columns.size * (1e-8 + 3e-11 * columns.shape[1]))
        count, inputs, outputs = basis.shape[1], inputs.shape[1], outputs.shape[1]
        reduced, coefficients = _schur(total, count * inputs)
        gram = np.einsum("oaob->ab", reduced.reshape(outputs, count, outputs, count))
        residues = coefficients.reshape(inputs, count, outputs, count)[..., -1]
        return gram, residues.swapaxes(0, 1).reshape(count * inputs, outputs)

    def _residual_spectrum(self, poles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residues, angles, powers = self._eliminated(poles)[1], [], []
        for points, inputs, outputs in self.spectra:
            basis = _basis(points, poles)
            left = (
                outputs - (basis[:, :, None] * inputs[:, None]).reshape(len(points), -1) @ residues
            )
            left -= basis @ _solve((basis.conj().T @ basis).real, (basis.conj().T @ left).real)
            # Noise is no sign of a mode, and it is all there is where the input is silent.
            excited = (np.abs(inputs) ** 2).sum(1)
            coherent = excited / (excited + 0.01 * excited.mean() + np.finfo(float).tiny)
            angles.append(np.angle(points).clip(max=0.99 * np.pi))
            powers.append((np.abs(left) ** 2).sum(1) * coherent)
        order = np.argsort(np.concatenate(angles))
        power = scipy.ndimage.uniform_filter1d(
            np.concatenate(powers)[order], _SMOOTHED * len(angles)
        )
        return np.abs(np.concatenate(angles)[order]), power


def _basis(points: np.ndarray, poles: np.ndarray) -> np.ndarray:
    """Return the partial fractions that have real coefficients, and then 1."""
    columns = []
    for pole in poles:
        upper = 1 / (points - pole)
        if pole.imag:
            lower = 1 / (points - pole.conjugate())
            columns += [upper + lower, 1j * (upper - lower)]
        else:
            columns.append(upper)
    return np.stack([*columns, np.ones_like(points)], axis=1)


def _realisation(poles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the real (A, b) whose states are the partial fractions."""
    blocks = [[[x.real, x.imag], [-x.imag, x.real]] if x.imag else [[x.real]] for x in poles]
    column = np.concatenate([[2.0, 0.0] if pole.imag else [1.0] for pole in poles])
    return scipy.linalg.block_diag(*blocks), column


def _schur(gram: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Regress the later columns on the first few. Return what is left, and the coefficients."""
    coefficients = _solve(gram[:count, :count], gram[:count, count:])
    return gram[count:, count:] - gram[count:, :count] @ coefficients, coefficients


def _solve(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    diagonal = _RIDGE * np.abs(np.diag(gram)) + np.finfo(float).tiny ** 0.5
    return np.linalg.solve(gram + np.diag(diagonal), right)
