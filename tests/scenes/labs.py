"""Tanks that differ from their rig in ways that no calibration can describe."""

import numpy as np

from scenes.surroundings import open_water


def over_tilted_floor(depth, degrees):
    """A floor that slopes along x and y."""
    slope = np.tan(np.radians(degrees)) / np.sqrt(2)
    normal = np.array([slope, slope, 1]) / np.sqrt(1 + 2 * slope**2)

    def green(points, source):
        height = source @ normal + depth * normal[2]
        return open_water(points, source) + open_water(
            points, source - 2 * height[..., None] * normal
        )

    return green


def beside_box(low, high, pitch=0.025):
    """A rigid box, by point sources inside it that cancel the flow through its faces."""
    low, high = np.array(low), np.array(high)

    def skin(inset, step):
        for axis in range(3):
            for level, sign in ((low + inset, -1), (high - inset, 1)):
                lines = [
                    np.linspace(a + inset, b - inset, 2 + int((b - a) / step))
                    for a, b in zip(low, high, strict=True)
                ]
                lines[axis] = level[axis : axis + 1]
                face = np.stack(np.meshgrid(*lines), -1).reshape(-1, 3)
                yield np.c_[face, np.tile(sign * np.eye(3)[axis], (len(face), 1))]

    inner = np.unique(np.vstack([*skin(0.6 * pitch, pitch)])[:, :3].round(9), axis=0)
    faces, normals = np.hsplit(np.vstack([*skin(0, pitch / 2)]), 2)

    def through(sources):
        apart = faces[:, None] - sources
        return -np.einsum("fsd,fd->fs", apart, normals) / np.linalg.norm(apart, axis=2) ** 3

    cancel = -np.linalg.pinv(through(inner), rcond=1e-6)

    def green(points, source):
        strengths = cancel @ through(source[:, 0])
        return open_water(points, source) + (open_water(points[:, None], inner) @ strengths).T

    return green


def cross_talk(count, share):
    """Each channel keeps some of the one before it, as behind an unsettled multiplexer."""
    return np.eye(count) + share * np.eye(count, k=1)
