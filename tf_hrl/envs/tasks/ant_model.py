"""The MuJoCo model of HIRO's ant in a layout, built from the ant that gymnasium ships."""

from collections.abc import Iterator
from importlib import resources
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from tf_hrl.envs.tasks.layouts import BLOCK, CHASM, FLOOR, WALL, Layout

TIMESTEP = 0.02
MAX_TORQUE = 30.0
ANT_POSITIONS, ANT_VELOCITIES = 15, 14  # the blocks' joints follow these in qpos and qvel


def build_model(layout: Layout) -> mujoco.MjModel:
    """The ant at the origin among the layout's walls and blocks.

    Walls and blocks are half a cell high. Where the layout has a chasm, everything else stands on
    a platform of that height too, and blocks can drop.
    """
    root = ElementTree.fromstring(
        (resources.files("gymnasium") / "envs/mujoco/assets/ant.xml").read_text("utf-8")
    )
    _remove_scenery(root)
    # None of these changes the solution, and so small a model steps faster without them.
    # Without a warm start, a step depends on nothing but positions, velocities and torques.
    _add(_find(root, "option"), "flag", warmstart="disable", island="disable", midphase="disable")
    _make_hiro_ant(root, stiff_contacts=bool(layout.mask(BLOCK).any()))
    height, ground = layout.cell_size / 2, platform_height(layout)
    world = _find(root, "worldbody")
    _set(_find(world, "body"), pos=(0, 0, 0.75 + ground))
    _add_boxes(world, layout, WALL, ground + height)
    for low, high in np.reshape(layout.barriers, (-1, 2, 2)):
        _add_box(world, (low + high) / 2, (high - low) / 2, ground + height)
    if ground:
        _add_boxes(world, layout, FLOOR + BLOCK, ground)
    for index, centre in enumerate(layout.cells(BLOCK)):
        _add_block(world, f"block_{index}", centre, layout.cell_size, ground)
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"))


def platform_height(layout: Layout) -> float:
    """The height of the ground on which the ant starts."""
    return layout.cell_size / 2 if layout.mask(CHASM).any() else 0.0


def _remove_scenery(root: ElementTree.Element) -> None:
    # The textures alone take megabytes in each copy of the model, and nothing here shows them.
    root.remove(_find(root, "asset"))
    del _find(root, "worldbody/geom").attrib["material"]


def _make_hiro_ant(root: ElementTree.Element, stiff_contacts: bool) -> None:
    _set(_find(root, "option"), timestep=TIMESTEP)
    # Softer contacts would let the ant sink into a block, which weighs next to nothing.
    impedance = 0.995 if stiff_contacts else 0.8
    _set(_find(root, "default/geom"), solref=(0.02, 1), solimp=(impedance, impedance, 0.01))
    # MuJoCo now adds up the margins of two geoms, where HIRO's version took the larger, 0.01.
    _set(_find(root, "default/geom"), margin=0.005)
    for motor in root.iterfind("actuator/motor"):
        _set(motor, gear=1, ctrlrange=(-MAX_TORQUE, MAX_TORQUE))


def _add_boxes(world: ElementTree.Element, layout: Layout, kinds: str, top: float) -> None:
    """Fills the cells of `kinds` from the floor to `top`, with few boxes for fewer checks."""
    corner, size = layout.outline[0], layout.cell_size
    for low, high in _rectangles(layout.mask(kinds)):
        _add_box(world, corner + (low + high) * size / 2, (high - low) * size / 2, top)


def _add_box(world: ElementTree.Element, centre: np.ndarray, half: np.ndarray, top: float) -> None:
    _add(world, "geom", type="box", pos=(*centre, top / 2), size=(*half, top / 2), conaffinity=1)


def _rectangles(mask: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Tiles the true cells. Yields each tile's first and one-past-last (column, row)."""
    left = mask.copy()
    for row, column in np.argwhere(mask):
        if not left[row, column]:
            continue
        width = np.cumprod(left[row, column:]).sum()
        depth = np.cumprod(left[row:, column : column + width].all(axis=1)).sum()
        left[row : row + depth, column : column + width] = False
        yield np.array([column, row]), np.array([column + width, row + depth])


def _add_block(
    world: ElementTree.Element, name: str, centre: np.ndarray, cell_size: float, ground: float
) -> None:
    half_height = cell_size / 4
    joints: list[dict[str, Any]]
    if ground:
        # A little narrower than its cell, so that it fits into the chasm.
        half_width, mass = 0.99 * cell_size / 2, 0.001
        joints = [
            {"axis": (0, 1, 0), "range": (-cell_size, cell_size)},
            {"axis": (0, 0, 1), "range": (-ground, 0)},
        ]
    else:
        half_width, mass = cell_size / 2, 0.0002
        joints = [{"axis": axis, "limited": "false"} for axis in ((1, 0, 0), (0, 1, 0))]
    body = _add(world, "body", name=name, pos=(*centre, ground + half_height))
    size = (half_width, half_width, half_height)
    _add(body, "geom", type="box", size=size, mass=mass, conaffinity=1)
    for joint in joints:
        _add(body, "joint", type="slide", armature=0, damping=0, margin=0.01, **joint)


def _find(parent: ElementTree.Element, path: str) -> ElementTree.Element:
    element = parent.find(path)
    if element is None:
        raise RuntimeError(f"The ant.xml of this version of gymnasium has no <{path}>.")
    return element


def _add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag)
    _set(element, **attributes)
    return element


def _set(element: ElementTree.Element, **attributes: Any) -> None:
    for name, value in attributes.items():
        element.set(name, " ".join(map(str, np.ravel(value))))
