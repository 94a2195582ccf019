"""The pairs of points whose Voronoi cells share a stretch of border, in the plane and on the sphere.

They are the edges of the Delaunay triangulation (by Qhull), less those whose dual edge has no length, as a square's
diagonals have none. What rounding the coordinates could have made of a corner or a straight line still counts as one.
"""

import numpy as np

from knowclust.support.arrays import Bools, Floats, Ints, no_ints

_ROUNDING = 16 * np.finfo(np.float64).eps  # Of a coordinate, relative to the largest.
_QHULL_FLATNESS = 1e-11  # Qhull refuses points that are flatter than this, relative to their extent.

Edges = tuple[Ints, Ints]


def places_of(points: Floats, on_sphere: bool) -> tuple[Ints, Edges]:
    """For each point, the one that stands for all at its position; and the borders among those.

    On the sphere, points are vectors from its centre, and a border counts only within 90 degrees of its two points.
    """
    if on_sphere:  # A pole has many longitudes, and the date line two.
        points = points / np.linalg.norm(points, axis=1, keepdims=True)
    keys = np.round(points, 14) if on_sphere else points
    order = np.lexsort(keys.T)
    is_new = np.r_[True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)]
    kept, place = order[is_new], np.empty(len(points), np.int64)
    place[order] = np.cumsum(is_new) - 1
    noise = _ROUNDING * float(np.abs(points).max())
    if len(kept) <= 2:
        return kept[place], (kept[:-1], kept[1:])
    from scipy.spatial import KDTree

    local = kept[KDTree(points[kept], 256).indices]  # Qhull is faster where near points are near in memory.
    (a, b), merged = (_on_sphere if on_sphere else _in_plane)(points[local], noise)
    stand_in = np.arange(len(points))
    stand_in[local[merged[0]]] = local[merged[1]]
    return stand_in[kept[place]], (local[a], local[b])


def _in_plane(points: Floats, noise: float) -> tuple[Edges, Edges]:
    """The borders; and the points too close to another for Qhull to tell apart, each with that other."""
    from scipy.spatial import Delaunay

    points = points - points.mean(axis=0)
    along, across = (points @ _principal_axes(points).T).T
    if np.ptp(across) <= max(noise, _QHULL_FLATNESS * np.ptp(along)):
        order = np.argsort(along)
        return (order[:-1], order[1:]), (no_ints(), no_ints())
    mesh = Delaunay(points)
    corners = mesh.simplices
    u, v = (points[corners[:, side]] - points[corners[:, 0]] for side in (1, 2))
    areas = np.abs(u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0])
    merged = mesh.coplanar[mesh.coplanar[:, 0] < len(points)].astype(np.int64)
    return _borders(points, corners, mesh.neighbors, areas, areas, noise), (merged[:, 0], merged[:, 2])


def _on_sphere(points: Floats, noise: float) -> tuple[Edges, Edges]:
    """Each face of the convex hull cuts off an empty cap. Its circumcentre counts if that is under a hemisphere."""
    from scipy.spatial import ConvexHull

    normal = _principal_axes(points - points.mean(axis=0))[2]
    normal *= 1 if normal @ points.mean(axis=0) >= 0 else -1
    plane = np.linalg.svd(normal[None])[2][1:]
    flat, height = points @ plane.T, points @ normal
    # Heights from the top of the sphere, and stretched, so that a small town's curvature is not lost in rounding.
    depth = np.where(height > 0, np.square(flat).sum(axis=1) / (1 + np.abs(height)), 1 - height)
    frame = np.column_stack([flat, -depth])
    centre = frame.mean(axis=0)
    axes = _principal_axes(frame - centre)
    turned = (frame - centre) @ axes.T
    extent = np.ptp(turned, axis=0)
    if len(points) == 3 or extent[2] <= 4 * noise * min(1.0, 4 * extent[0]) or extent[1] <= noise:
        return _round_a_circle(points, normal, flat, noise), (no_ints(), no_ints())
    hull = ConvexHull(turned / extent, qhull_options="Qc")
    corners = hull.simplices
    origin = (np.array([0.0, 0.0, -1.0]) - centre) @ axes.T / extent
    faces_out = hull.equations[:, :3] @ origin + hull.equations[:, 3] < 0
    first = points[corners[:, 0]]
    normals = np.cross(points[corners[:, 1]] - first, points[corners[:, 2]] - first)
    seen = np.abs(np.einsum("ij,ij->i", normals, first)) * faces_out
    merged = hull.coplanar.astype(np.int64)
    borders = _borders(points, corners, hull.neighbors, np.linalg.norm(normals, axis=1), seen, noise)
    return borders, (merged[:, 0], merged[:, 2])


def _round_a_circle(points: Floats, normal: Floats, flat: Floats, noise: float) -> Edges:
    """The cells are lunes. On a great circle, the border across a gap of half the circle is out of reach."""
    angles = np.arctan2(flat[:, 1], flat[:, 0])
    order = np.argsort(angles)
    gaps = np.diff(angles[order], append=angles[order[0]] + 2 * np.pi)
    is_great = np.abs(points @ _principal_axes(points)[2]).max() <= 4 * noise
    kept = (gaps < np.pi) | (not is_great)
    return order[kept], np.roll(order, -1)[kept]


def _principal_axes(points: Floats) -> Floats:
    return np.linalg.svd(np.linalg.qr(points, mode="r"))[2]


def _borders(points: Floats, corners: Ints, across: Ints, areas: Floats, seen: Floats, noise: float) -> Edges:
    """An edge's dual is as long as the edge, times the mean cotangent of the two angles that face it.

    `across[t, i]` is the triangle opposite corner i, or -1. `areas` are doubled. `seen` is the same from above, and 0
    for a triangle whose circumcentre does not count. With one such beside it, or none at all, an edge's dual has no end.
    """
    cotangents, lengths = np.empty(corners.shape), np.empty(corners.shape)
    for side in range(3):
        apex = points[corners[:, side]]
        u, v = (points[corners[:, (side + turn) % 3]] - apex for turn in (1, 2))
        cotangents[:, side], lengths[:, side] = np.einsum("ij,ij->i", u, v), np.linalg.norm(u - v, axis=1)
    longest = lengths.max(axis=1)
    is_proper: Bools = np.r_[seen > noise * longest, False]
    areas = np.where(is_proper[:-1], areas, 1.0)
    cotangents /= areas[:, None]
    # How far moving a corner by the noise can turn a side, and so change the cotangent.
    errors = (1 + np.square(cotangents)) * (noise / np.maximum(lengths.min(axis=1), noise))[:, None]
    found = []
    for side in range(3):
        own, other = np.arange(len(corners)), across[:, side]
        own = own[is_proper[:-1] & ((other > own) | ~is_proper[other])]
        other = other[own]
        facing = (across[other] == own[:, None]).argmax(axis=1)
        total = cotangents[own, side] + cotangents[other, facing]
        own = own[~is_proper[other] | (np.abs(total) > errors[own, side] + errors[other, facing])]
        found.append(corners[own][:, [(side + 1) % 3, (side + 2) % 3]])
    a, b = np.concatenate(found).astype(np.int64).T
    return a, b
