"""Denoising a black-and-white picture with an Ising prior. Running it writes denoise.png.

The picture is the US Navy's public-domain portrait of Grace Hopper, which Matplotlib ships.
"""

import numpy as np
from matplotlib import cbook, image
from matplotlib.figure import Figure

import gibbsdsl as gd

model = gd.Model("denoise")


@model.variable
def clean(noisy):
    return gd.Finite([-1, 1], shape=noisy.shape)


@model.logdensity
def fidelity(clean, noisy, eta=1.1):
    """With a share p of the pixels flipped, eta is log((1 - p) / p) / 2."""
    return eta * noisy * clean


@model.logdensity
def smoothness(clean, beta=0.8):
    return beta * clean[1:] * clean[:-1], beta * clean[:, 1:] * clean[:, :-1]


def picture():
    """256 x 256 pixels of -1 or 1."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        grey = image.imread(file)[:512].mean(-1).reshape(256, 2, 256, 2).mean((1, 3))
    return np.where(grey > 90, 1, -1)


def example_data(scale=1):
    """The picture with a tenth of its pixels flipped."""
    rows = np.linspace(0, 256, round(256 * scale**0.5), endpoint=False, dtype=int)
    original = picture()[np.ix_(rows, rows)]
    flipped = np.random.default_rng(0).random(original.shape) < 0.1
    return {"noisy": np.where(flipped, -original, original)}


def figure(noisy, draws):
    """Before, after and uncertainty, from a run with `summarize=["clean"]`."""
    mean = draws["summary"]["clean_mean"].mean("chain").to_numpy()
    result = Figure(figsize=(10, 3.4), layout="constrained")
    before, after, doubt = result.subplots(1, 3, subplot_kw={"xticks": [], "yticks": []})
    before.imshow(noisy, cmap="gray")
    after.imshow(mean > 0, cmap="gray")
    result.colorbar(doubt.imshow((1 - np.abs(mean)) / 2, cmap="magma", vmin=0, vmax=0.5))
    before.set_title("Before")
    after.set_title("After: each pixel's likelier value")
    doubt.set_title("Chance that it is wrong")
    return result


if __name__ == "__main__":
    data = example_data()
    draws = gd.sample(model, data, summarize=["clean"], seed=1)
    restored = np.sign(draws["summary"]["clean_mean"].mean("chain").to_numpy())
    print(f"Wrong pixels: {(data['noisy'] != picture()).mean():.1%} before, ", end="")
    print(f"{(restored != picture()).mean():.1%} after. See denoise.png.")
    figure(data["noisy"], draws).savefig("denoise.png", dpi=110)
