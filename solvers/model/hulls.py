"""The shapes that take part in rigid contact, and the memory that it needs."""

from dataclasses import dataclass, field

import numpy as np

POINTS = 4  # the most contact points between two shapes


@dataclass
class Hull:
    """A convex shape on a link: a core, grown by `radius`. A sphere's core is a point, and a capsule's a segment.

    A cylinder and a plane have faces but no vertices. Lengths are in metres.
    """

    link: int
    owner: int  # its entry in the friction settings
    form: int
    position: np.ndarray  # in the link's frame
    orientation: np.ndarray
    size: np.ndarray  # half the extents of its bounding box
    bound: float  # the radius of its bounding sphere
    radius: float
    first_vertex: int  # in `Geometry.points`
    vertices: int
    first_face: int
    faces: int


@dataclass(frozen=True)
class Sizes:
    """What kernels are specialised on."""

    hulls: int = 0
    pairs: int = 0
    capacity: int = 0  # pairs that may touch at once
    cylinders: bool = False
    solid_pairs: bool = False  # whether some pair has no plane in it

    def scratch(self) -> dict[str, tuple[int, ...]]:
        """All in the world's axes. A pair's normal points from its first shape to its second."""
        slots, points = self.capacity, (self.capacity, POINTS)
        return {
            "hull_frame": (self.hulls, 4, 3),  # its rotation, then its centre
            "hull_twist": (self.hulls, 6),  # about its centre
            "found_nearest": (slots, 3, 3),  # the normal, and the nearest point of each core
            "found_margin": (slots,),
            "contact_normal": (slots, 3),
            "contact_edges": (slots, 2, 3),  # of each shape: the edge that the normal is square to, or zero
            "contact_arm": (*points, 3),  # from the second shape's centre to the point on its surface
            "contact_gap": points,
            "contact_guides": (*points, 2, 3),  # directions along which the point slides as the shapes move
            "contact_mass": points,
            "contact_approach": points,  # how much faster than it may, if the joints keep their velocity
            "contact_sliding": (*points, 3),
            "contact_grip": points,  # the most friction that it can give [N]
            "contact_relaxation": (*points, 2),  # the grip's last error, and the part of it that was corrected
        }

    def plan(self) -> dict[str, tuple[int, ...]]:
        slots = self.capacity
        return {
            "found": (),
            "found_pair": (slots,),  # in the order of arrival; the rest is in the order of the pairs
            "contact_pair": (slots,),
            "contact_points": (slots,),
            "contact_face": (slots,),  # which shape's face gives the normal: 0 or 1, or -1 for neither
            "contact_kind": (slots, POINTS),
        }


@dataclass
class Geometry:
    """Every hull of a model. Coordinates are in each hull's own frame."""

    hulls: list[Hull] = field(default_factory=list)
    points: list[np.ndarray] = field(default_factory=list)  # vertices, and the corners of faces
    planes: list[np.ndarray] = field(default_factory=list)  # of each face: its outward normal and its offset
    faces: list[tuple[int, int]] = field(default_factory=list)  # its first corner, and how many, anticlockwise
    pairs: list[tuple[int, int, int]] = field(default_factory=list)  # larger hull, smaller hull, dofs that move both
    sizes: Sizes = Sizes()

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "hull_points": np.array(self.points, dtype=float),
            "hull_planes": np.array(self.planes, dtype=float),
            "hull_faces": np.array(self.faces, dtype=int),
            "hull_pairs": np.array(self.pairs, dtype=int),
        }
