"""Maps of μ and σ on one scene, clean and damaged."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from experiments import tables
from experiments.common import Arrays
from experiments.images.scenes import DIGIT, GRID, SIDE, STRIDE, scenes


def draw(views: Arrays, models: dict[str, Arrays]) -> None:
    """A row for each view of the first test image: the image, then each model's μ and σ."""
    figure = Figure(figsize=(10, 6.4), layout="constrained")
    axes = figure.subplots(len(views), 1 + 2 * len(models))
    for ax, (view, images) in zip(axes[:, 0], views.items(), strict=True):
        ax.imshow(images[0], cmap="gray_r", vmin=0, vmax=1, extent=(0, SIDE, SIDE, 0))
        ax.set_ylabel(view)
    axes[0, 0].set_title(f"a {scenes()[2].labels[0]} in clutter")
    panels = [(kind, name) for kind in models for name in ("mu", "sigma")]
    near = (DIGIT - STRIDE) / 2  # a patch is drawn as the cell at its centre
    far = SIDE - near
    for column, (kind, name) in zip(axes.T[1:], panels, strict=True):
        maps = np.array([models[kind][f"{name} {view}"][0] for view in views])
        style = {"cmap": "viridis", "vmin": maps.min(), "vmax": maps.max()}
        if name == "sigma":
            style |= {"cmap": "magma", "vmin": 0}
        for ax, values in zip(column, maps, strict=True):
            shown = ax.imshow(values.reshape(GRID, GRID), extent=(near, far, far, near), **style)
        column[0].set_title(f"{'μ' if name == 'mu' else 'σ'} ({kind})")
        figure.colorbar(shown, ax=column, location="bottom", pad=0.02, shrink=0.9, aspect=12)
    top, left = scenes()[2].corners[0]
    for ax in axes.flat:
        ax.add_patch(Rectangle((left, top), DIGIT, DIGIT, fill=False, color="#56b4e9", lw=2))
        ax.set(xlim=(0, SIDE), ylim=(SIDE, 0), xticks=[], yticks=[])
    figure.savefig(tables.FIGURES / "images-maps.png", dpi=100)
