"""[route]: the channels of earlier layers, one after another."""

from typing import NamedTuple

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import View, view
from darknet_py.errors import ShapeError
from darknet_py.layer import Layer, LayerType, Setup, State, clear_rest, earlier_layers, resize_output


class RoutePart(NamedTuple):
    """How one source lands on the output."""

    shape: Shape  # of the source
    block: Shape  # the channels that are taken
    source: View
    target: View


class RouteLayer(Layer):
    groups: int
    group_id: int
    sliced: bool  # it takes only some of the channels
    parts: list[RoutePart]


def make_route_layer(section: Section, setup: Setup) -> RouteLayer:
    l = RouteLayer(ROUTE, section, setup)
    l.sources = earlier_layers(section, "layers", setup)
    l.groups = section.integer("groups", 1, minimum=1)
    l.group_id = section.integer("group_id", 0, 0, l.groups - 1)
    l.sliced = l.groups > 1 or bool(section.word("first_channel") or section.word("channels"))
    resize_route_layer(l, setup)
    return l


def resize_route_layer(l: RouteLayer, setup: Setup) -> None:
    shapes = [setup.shape(source) for source in l.sources]
    for source, shape in zip(l.sources, shapes, strict=True):
        if shape[:3] != shapes[0][:3]:
            raise ShapeError(f"cannot join {shapes[0]} from layer {l.sources[0]} and {shape} from layer {source}")
        if shape.c % l.groups:
            raise ShapeError(f"cannot cut the {shape.c} channels of layer {source} into {l.groups} groups")
    skipped = l.section.integer("first_channel", 0)
    count = l.section.integer("channels", 0, minimum=1)  # 0 takes the rest
    if any(skipped + max(count, 1) > shape.c // l.groups for shape in shapes):
        raise ShapeError(f"cannot take channels {skipped} to {skipped + max(count, 1) - 1} of {min(shapes)}")
    blocks = [shape._replace(c=count or shape.c // l.groups - skipped) for shape in shapes]
    resize_output(l, setup, shapes[0]._replace(c=sum(block.c for block in blocks)))
    l.parts = []
    start = 0
    for shape, block in zip(shapes, blocks, strict=True):
        taken = view(shape, l.group_id * shape.c // l.groups + skipped)
        l.parts.append(RoutePart(shape, block, taken, view(l.out_shape, start)))
        start += block.c


def forward_route_layer(l: RouteLayer, s: State[A]) -> None:
    for x, (_, block, source, target) in zip(s.inputs, l.parts, strict=True):
        s.dev.copy(x, s.dev.pick(l.output, l.output_gpu), source, target, block)


def backward_route_layer(l: RouteLayer, s: State[A]) -> None:
    for delta, (shape, block, source, target) in zip(s.deltas, l.parts, strict=True):
        if delta:
            keep = clear_rest(s.dev, delta, shape, block)
            s.dev.copy(s.dev.pick(l.delta, l.delta_gpu), delta.array, target, source, block, keep=keep)


ROUTE: LayerType[RouteLayer] = LayerType(
    ("route",), make_route_layer, resize_route_layer, forward_route_layer, backward_route_layer
)
