"""The triangles of marching cubes for each of a cube's 256 cases, derived and not copied.

Corner `x + 2 * y + 4 * z` is inside if that bit of the case is set. The surface crosses each edge
with one end inside. On each face, a segment cuts off every run of inside corners. The two cubes
that share a face draw the same segments on it, so the mesh has no cracks. A cube's segments join
into loops, and each loop is filled with a fan of triangles.
"""

import functools
from collections.abc import Iterator

Edge = tuple[int, int]  # its lower corner, and its axis
Triangle = tuple[Edge, Edge, Edge]


@functools.cache
def triangles(case: int) -> tuple[Triangle, ...]:
    """Each is anticlockwise when seen from outside the surface."""
    following = dict(segment for face in _faces() for segment in _segments(face, case))
    found: list[Triangle] = []
    while following:
        loop = [min(following)]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        turns = [loop[start:] + loop[:start] for start in range(len(loop))]
        apex, *rim = min(turns, key=_diagonals_on_faces)
        found += [(apex, rim[i], rim[i + 1]) for i in range(len(rim) - 1)]
    return tuple(found)


def _faces() -> Iterator[list[int]]:
    """Each face's corners, anticlockwise when seen from outside the cube."""
    for axis in range(3):
        u, v = 1 << (axis + 1) % 3, 1 << (axis + 2) % 3
        yield [0, v, u + v, u]
        yield [corner + (1 << axis) for corner in (0, u, u + v, v)]


def _edge(corner: int, other: int) -> Edge:
    return min(corner, other), (corner ^ other).bit_length() - 1


def _segments(face: list[int], case: int) -> Iterator[tuple[Edge, Edge]]:
    """From the edge on which a walk round the face goes inside, to that on which it comes out."""
    inside = [bool(case >> corner & 1) for corner in face]
    for first in range(4):
        if inside[first] and not inside[first - 1]:
            after = next(i % 4 for i in range(first, first + 4) if not inside[i % 4])
            yield _edge(face[first - 1], face[first]), _edge(face[after - 1], face[after])


def _diagonals_on_faces(loop: list[Edge]) -> int:
    """The next cube might draw such a diagonal too, and four triangles would then share it."""
    ends = [{corner, corner + (1 << axis)} for corner, axis in loop]
    return sum(ends[0] | other <= set(face) for other in ends[2:-1] for face in _faces())
