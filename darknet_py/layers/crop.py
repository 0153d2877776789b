"""[crop]: cut out the centre, or in training a random part, and map 0..1 to -1..1.

With `like`, it cuts the size of that layer at a fixed place, as Caffe does.
"""

from darknet_py.arrays import A, Shape
from darknet_py.cfg import Section
from darknet_py.device import View, view
from darknet_py.errors import ShapeError, log
from darknet_py.layer import Layer, LayerType, Setup, State, clear_rest, earlier_layers, resize_output


class CropLayer(Layer):
    like: int | None
    width: int
    height: int
    corner: tuple[int, int]  # top and left, unless they are random
    flip: bool
    scale: float
    part: View  # of the input, in the latest pass


def make_crop_layer(section: Section, setup: Setup) -> CropLayer:
    l = CropLayer(CROP, section, setup)
    l.width = section.integer("crop_width", 1, minimum=1)
    l.height = section.integer("crop_height", 1, minimum=1)
    l.like = earlier_layers(section, "like", setup)[0] if section.word("like") else None
    l.varies = setup.train and l.like is None
    l.flip = section.flag("flip")
    l.scale = 1.0 if section.flag("noadjust") else 2.0
    for key, neutral in (("angle", 0), ("shift", 0), ("saturation", 1), ("exposure", 1)):
        if section.number(key, neutral) != neutral and setup.train:
            log.warning("%s: [crop] does not apply %s; [net] has the augmentation", section.where(key), key)
    resize_crop_layer(l, setup)
    return l


def resize_crop_layer(l: CropLayer, setup: Setup) -> None:
    n, h, w, c = setup.input
    if l.like is None:
        top = (h - l.height) // 2
        left = (w - l.width) // 2
    else:
        _, l.height, l.width, _ = setup.shape(l.like)
        top = l.section.integer("top", 0)
        left = l.section.integer("left", 0)
    l.corner = top, left
    if min(top, left) < 0 or left + l.width > w or top + l.height > h:
        raise ShapeError(f"cannot cut {l.width}x{l.height} out of {setup.input}")
    resize_output(l, setup, Shape(n, l.height, l.width, c))


def forward_crop_layer(l: CropLayer, s: State[A]) -> None:
    _, h, w, c = l.in_shape
    top, left = l.corner
    mirrored = 0
    if s.train and l.like is None:
        choices = [h - l.height + 1, w - l.width + 1, 2 if l.flip else 1]
        top, left, mirrored = s.context.rng.integers(choices).tolist()
    if mirrored:  # each row is read from its right end
        l.part = view(l.in_shape, (top * w + left + l.width - 1) * c)._replace(pixel=-c)
    else:
        l.part = view(l.in_shape, (top * w + left) * c)
    output = s.dev.pick(l.output, l.output_gpu)
    s.dev.copy(s.input, output, l.part, view(l.out_shape), l.out_shape, l.scale, shift=1 - l.scale)


def backward_crop_layer(l: CropLayer, s: State[A]) -> None:
    if s.delta:
        delta = s.dev.pick(l.delta, l.delta_gpu)
        keep = clear_rest(s.dev, s.delta, l.in_shape, l.out_shape)
        s.dev.copy(delta, s.delta.array, view(l.out_shape), l.part, l.out_shape, l.scale, keep)


CROP: LayerType[CropLayer] = LayerType(
    ("crop",), make_crop_layer, resize_crop_layer, forward_crop_layer, backward_crop_layer
)
