"""Draws four kernels' probabilities for the tutorial's rings.csv, in kernels.png. It needs a running server."""

import numpy as np
from matplotlib.figure import Figure

from svmd import Client

KERNELS = ("linear", "poly", "rbf", "laplacian")

table = np.loadtxt("rings.csv", delimiter=",", skiprows=1)
points = table[:, :2]
labels = table[:, 2].astype(int)
ticks = np.linspace(-1.4, 1.4, 120)
mesh = [(x, y) for y in ticks for x in ticks]

figure = Figure((12, 3.3), layout="constrained")
with Client() as client:
    for axes, kernel in zip(figure.subplots(1, len(KERNELS)), KERNELS, strict=True):
        version = client.train("kernels", points, labels, kernel=kernel, degree=2, probability=True)
        inner = client.predict_proba(version.ref, mesh)[:, 1].reshape(len(ticks), len(ticks))
        image = axes.pcolormesh(ticks, ticks, inner, cmap="RdBu_r", vmin=0, vmax=1)
        axes.scatter(*points.T, c=labels, cmap="RdBu_r", s=10, edgecolors="white", linewidths=0.4)
        axes.set(title=kernel, xticks=[], yticks=[])
figure.colorbar(image, ax=figure.axes, label="probability of the inner ring")
figure.savefig("kernels.png", dpi=90)
