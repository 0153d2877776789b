"""The GEMM's tiles for each kind of device, as data. `benchmarks/offline_compile.py` shows how each compiles."""

from typing import NamedTuple

from darknet_py.device.opencl.platforms import Limits


class Tile(NamedTuple):
    """See cl/gemm.cl. With stages, `items` must be a multiple of the rows and divide a quarter of A's and B's tiles."""

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_vectors: int
    width: int
    stages: int
    sub_group: int = 0  # then columns = sub_group * item_vectors * width

    @property
    def item_floats(self) -> int:
        """Sums that a work-item keeps."""
        return self.item_rows * self.item_vectors * self.width

    @property
    def items(self) -> int:
        return self.rows * self.columns // self.item_floats

    @property
    def local_bytes(self) -> int:
        return 4 * self.stages * self.depth * (self.rows + 4 + self.columns)

    def __str__(self) -> str:
        how = f"sub-groups of {self.sub_group}" if self.sub_group else f"{self.stages} stages"
        return f"{self.rows}x{self.columns}x{self.depth}, {self.item_rows}x{self.item_vectors * self.width} sums, {how}"


Efficiencies = dict[Tile, float]  # the share of the device's peak that each tile should reach on a large product

SMALL = Tile(32, 32, 16, 4, 1, 4, 1)
TINY = Tile(16, 16, 16, 4, 1, 4, 1)  # some drivers allow a kernel under 64 work-items
# For few rows or columns, and for drivers with small work-groups.
NARROW: Efficiencies = {
    SMALL: 0.38,
    Tile(32, 64, 2, 8, 1, 4, 0): 0.2,
    Tile(8, 256, 4, 8, 1, 4, 0): 0.12,
    Tile(1, 256, 8, 1, 1, 4, 0): 0.02,
    TINY: 0.01,
}
# 8x4 and 4x4 sums. They take at most 128 registers, with which AMD's GCN runs two waves on a SIMD.
MEDIUM: Efficiencies = {
    Tile(128, 64, 16, 8, 1, 4, 1): 0.56,
    Tile(128, 32, 16, 8, 1, 4, 1): 0.5,
    Tile(64, 64, 16, 4, 1, 4, 1): 0.45,
}
# 8x8 sums need a third fewer loads than 8x4, and about 160 registers. An NVIDIA SM then holds three work-groups of
# 128 work-items, but only one of 256, which leaves it idle at every barrier. Forcing 128 registers spills.
LARGE: Efficiencies = {
    Tile(128, 64, 8, 8, 2, 4, 2): 0.7,
    Tile(64, 64, 8, 8, 2, 4, 2): 0.62,
}
# Intel's compiler has 128 registers for a thread of 8 work-items. If a kernel needs more, it gives up unrolling.
INTEL: Efficiencies = {
    Tile(64, 32, 8, 8, 1, 4, 0, 8): 0.58,
    Tile(128, 64, 16, 8, 1, 4, 1): 0.56,
    Tile(64, 64, 8, 8, 1, 4, 1): 0.52,
    Tile(64, 32, 16, 4, 1, 4, 1): 0.42,
}
# A GPU's figures are estimates, which calibration replaces on the user's card.
TILES: dict[str, Efficiencies] = {
    "NVIDIA": LARGE | {Tile(128, 32, 16, 8, 1, 4, 1): 0.5, Tile(64, 64, 16, 4, 1, 4, 1): 0.45} | NARROW,
    "AMD": MEDIUM | NARROW,
    "AMD RDNA": {Tile(128, 128, 8, 8, 2, 4, 2): 0.75} | LARGE | MEDIUM | NARROW,
    "Intel": INTEL | NARROW,
    "GPU": LARGE | MEDIUM | NARROW,
    "CPU": {
        Tile(96, 64, 1, 6, 4, 16, 0): 0.7,
        Tile(64, 32, 1, 8, 2, 16, 0): 0.55,
        Tile(48, 16, 1, 6, 1, 16, 0): 0.35,
        Tile(1, 64, 1, 1, 4, 16, 0): 0.06,
        Tile(64, 64, 16, 4, 1, 16, 1): 0.2,
        SMALL: 0.05,
        TINY: 0.01,
    },
}
# In the weights' delta these spill on Intel unless they can load four channels at a time.
NEED_WHOLE_VECTORS = Tile(128, 64, 16, 8, 1, 4, 1), Tile(64, 64, 8, 8, 1, 4, 1)
DEEPEST = 16  # a multiple of every tile's depth


def default_tiles(limits: Limits) -> Efficiencies:
    """Those of the device's vendor that its limits allow."""
    most_sums = 384 if limits.width == 16 else 96  # 24 of AVX-512's registers, or 12 of AVX's

    def allowed(tile: Tile) -> bool:
        fits = tile.items <= limits.items and tile.local_bytes <= limits.local and tile.item_floats <= most_sums
        return fits and (limits.sub_groups or not tile.sub_group)

    return {tile: share for tile, share in TILES[limits.vendor or limits.kind].items() if allowed(tile)}
