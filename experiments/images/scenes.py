"""Scikit-learn's digits, placed in clutter, and the faults that are put on them."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

SIDE, DIGIT, STRIDE = 24, 8, 4
GRID = (SIDE - DIGIT) // STRIDE + 1
FRAGMENTS, FRAGMENT = 6, 4
FAULTS = ("occlusion", "noise")


class Scenes(NamedTuple):
    """Images [N, 24, 24] in [0, 1], with each one's label, source digit and its top left corner."""

    images: np.ndarray
    labels: np.ndarray
    sources: np.ndarray
    corners: np.ndarray


@cache
def scenes() -> tuple[Scenes, Scenes, Scenes]:
    """Training, validation and test scenes. No source digit, even as clutter, is in two of them."""
    digits, rng = load_digits(), np.random.default_rng(0)
    images, labels = digits.images.astype(np.float32) / 16, digits.target
    rows = np.arange(len(labels))
    rest, test = train_test_split(rows, test_size=500, random_state=0, stratify=labels)
    train, held = train_test_split(rest, test_size=297, random_state=0, stratify=labels[rest])

    def place(own: np.ndarray, copies: int) -> Scenes:
        sources = np.tile(own, copies)
        canvases = np.zeros((len(sources), SIDE, SIDE), np.float32)
        corners = STRIDE * rng.integers(GRID, size=(len(sources), 2))
        for canvas, source, corner in zip(canvases, sources, corners, strict=True):
            for other in rng.choice(own, FRAGMENTS):
                piece = images[other][_square(rng.integers(DIGIT - FRAGMENT + 1, size=2), FRAGMENT)]
                spot = canvas[_square(rng.integers(SIDE - FRAGMENT + 1, size=2), FRAGMENT)]
                np.maximum(spot, piece, out=spot)
            spot = canvas[_square(corner, DIGIT)]
            np.maximum(spot, images[source], out=spot)
        return Scenes(canvases, labels[sources], sources, corners)

    return place(train, 2), place(held, 2), place(test, 4)


def _square(corner: np.ndarray, side: int) -> tuple[slice, slice]:
    return slice(corner[0], corner[0] + side), slice(corner[1], corner[1] + side)


def damage(images: np.ndarray, corners: np.ndarray, fault: str) -> tuple[np.ndarray, np.ndarray]:
    """The images with a fault in the 8 × 8 square at each corner, and the pixels that it covers.

    Occlusion paints the square's lower half grey; noise adds N(0, 0.5²) to all of it, and clips.
    """
    covered = np.zeros(images.shape, np.float32)
    for pixels, corner in zip(covered, corners, strict=True):
        pixels[_square(corner, DIGIT)][DIGIT // 2 if fault == "occlusion" else 0 :] = 1
    noisy = np.clip(images + np.random.default_rng(1).normal(0, 0.5, images.shape), 0, 1)
    damaged = np.where(covered, 0.5 if fault == "occlusion" else noisy, images)
    return damaged.astype(np.float32), covered


def patches(images: np.ndarray) -> np.ndarray:
    """[N, 25, 64]: overlapping patches of a digit's size, row by row."""
    windows = sliding_window_view(images, (DIGIT, DIGIT), axis=(1, 2))[:, ::STRIDE, ::STRIDE]
    return windows.reshape(len(images), GRID * GRID, -1)


def digit_patch(corners: np.ndarray) -> np.ndarray:
    """[N]: the patch that holds each digit."""
    row, column = corners.T // STRIDE
    return row * GRID + column
