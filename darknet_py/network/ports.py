"""The cfgs of Darknet's ports, put into Darknet's own terms. The files stay as they are."""

from darknet_py.cfg import Section
from darknet_py.errors import log

# Only WongKinYiu's PyTorch ports, YOLOR and PyTorch_YOLOv4, have these.
YOLOR_SECTIONS = {"route_lhalf", "implicit_add", "implicit_mul", "shift_channels", "control_channels"}


def _is_yolor(net: Section, layers: list[Section]) -> bool:
    names = {section.name for section in layers}
    is_yolor = net.choice("port", "yolor" if names & YOLOR_SECTIONS else "darknet", {"darknet": False, "yolor": True})
    if is_yolor or net.word("port"):
        return is_yolor
    has_silu = any(section.options.get("activation", ("", 0))[0] == "silu" for section in layers)
    has_bare_reorg = any(section.name == "reorg" and not section.options for section in layers)
    has_plain_yolo = any(section.name == "yolo" and not section.flag("new_coords") for section in layers)
    if has_plain_yolo and (has_silu or has_bare_reorg):
        log.warning(
            "%s looks like one of YOLOR's cfgs, but is read as Darknet's. For weights that YOLOR trained, put "
            "port=yolor in [net]; otherwise port=darknet ends this notice",
            net.path,
        )
    return False


def _from_yolor(layers: list[Section]) -> list[Section]:
    """That port's [yolo] is always Darknet's `new_coords=1 scale_x_y=2`, with the logistic function inside it. Its
    [reorg] is a space-to-depth of stride 2."""
    layers = layers.copy()
    for i, section in enumerate(layers):
        if section.name == "reorg":
            layers[i] = section.changed("reorg3d", stride=2, columns_first=1)
        elif section.name == "yolo" and i > 0:
            before = layers[i - 1]
            if before.word("activation") not in ("", "linear", "logistic"):
                raise before.error("activation", "must be linear before a [yolo] of port=yolor")
            layers[i - 1] = before.changed(before.name, activation="logistic")
            layers[i] = section.changed("yolo", new_coords=1, scale_x_y=2)
    return layers


def _respelt(section: Section) -> Section:
    if section.name == "route_lhalf":
        return section.changed("route", groups=2, group_id=0)
    if section.name in ("maxpool", "max") and "," in section.word("stride"):  # chineseocr's: down, then across
        strides = section.integers("stride", minimum=1)
        if len(strides) != 2:
            raise section.error("stride", "needs one number, or two: down and across")
        section.among("strideh", "stridew")  # they repeat it
        return section.changed(section.name, stride=strides[0], stride_x=strides[1])
    return section


def translate_ports(net: Section, layers: list[Section]) -> list[Section]:
    if _is_yolor(net, layers):
        layers = _from_yolor(layers)
    return [_respelt(section) for section in layers]
