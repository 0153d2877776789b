"""The GEMM's tiles for each kind of device, as data. `benchmarks/offline_compile.py` shows how each compiles."""

from typing import NamedTuple

from darknet_py.device.opencl.platforms import Limits


class GemmTile(NamedTuple):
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


Efficiencies = dict[GemmTile, float]  # the share of the device's peak that each tile should reach on a large product

SMALL = GemmTile(32, 32, 16, 4, 1, 4, 1)
TINY = GemmTile(16, 16, 8, 4, 1, 4, 1)  # some drivers allow a kernel under 64 work-items
ONE_ROW = GemmTile(1, 256, 8, 1, 1, 4, 0)
# For few rows or columns, and for drivers with small work-groups.
NARROW: Efficiencies = {
    SMALL: 0.38,
    GemmTile(32, 64, 2, 8, 1, 4, 0): 0.2,
    GemmTile(8, 256, 4, 8, 1, 4, 0): 0.12,
    ONE_ROW: 0.02,
    TINY: 0.01,
}
# 8x4 and 4x4 sums. They take about 128 registers, with which AMD's GCN runs two waves on a SIMD.
MEDIUM: Efficiencies = {
    GemmTile(128, 64, 16, 8, 1, 4, 1): 0.56,
    GemmTile(128, 32, 16, 8, 1, 4, 1): 0.5,
    GemmTile(64, 64, 16, 4, 1, 4, 1): 0.45,
}
# 8x8 sums need a third fewer loads than 8x4, and about 160 registers. An NVIDIA SM then holds three work-groups of
# 128 work-items, but only one of 256, which leaves it idle at every barrier. Forcing 128 registers spills.
LARGE: Efficiencies = {
    GemmTile(128, 64, 8, 8, 2, 4, 2): 0.7,
    GemmTile(64, 64, 8, 8, 2, 4, 2): 0.62,
}
# Intel's compiler has 128 registers for a thread of 8 work-items. If a kernel needs more, it gives up unrolling.
# Arc's 64-bit addresses take more of them, so that only 4 rows can be read in place.
INTEL: Efficiencies = {
    GemmTile(32, 64, 8, 4, 2, 4, 0, 8): 0.54,
    GemmTile(128, 64, 16, 8, 1, 4, 1): 0.56,
    GemmTile(64, 64, 8, 8, 1, 4, 2): 0.52,
    GemmTile(64, 32, 16, 4, 1, 4, 1): 0.42,
    GemmTile(32, 32, 8, 4, 1, 4, 1): 0.36,
    GemmTile(4, 256, 4, 4, 1, 4, 0): 0.08,
    ONE_ROW: 0.02,
    TINY: 0.01,
}
# A GPU's figures are estimates, which calibration replaces on the user's card.
TILES: dict[str, Efficiencies] = {
    "NVIDIA": LARGE | {GemmTile(128, 32, 16, 8, 1, 4, 1): 0.5, GemmTile(64, 64, 16, 4, 1, 4, 1): 0.45} | NARROW,
    "AMD": MEDIUM | NARROW,
    "AMD RDNA": {GemmTile(128, 128, 8, 8, 2, 4, 2): 0.75} | LARGE | MEDIUM | NARROW,
    "Intel": INTEL,
    "GPU": LARGE | MEDIUM | NARROW,
    "CPU": {
        GemmTile(96, 64, 1, 6, 4, 16, 0): 0.7,
        GemmTile(64, 32, 1, 8, 2, 16, 0): 0.55,
        GemmTile(48, 16, 1, 6, 1, 16, 0): 0.35,
        GemmTile(1, 64, 1, 1, 4, 16, 0): 0.06,
        GemmTile(64, 64, 16, 4, 1, 16, 1): 0.2,
        SMALL: 0.05,
        TINY: 0.01,
    },
}
# These spill on Intel unless they can load four channels at a time.
NEED_WHOLE_VECTORS = (
    GemmTile(128, 64, 16, 8, 1, 4, 1),
    GemmTile(64, 64, 8, 8, 1, 4, 2),
    GemmTile(64, 32, 16, 4, 1, 4, 1),
)
DEEPEST = 16  # a multiple of every tile's depth


def default_tiles(limits: Limits) -> Efficiencies:
    """Those of the device's vendor that its limits allow."""
    most_sums = 384 if limits.width == 16 else 96  # 24 of AVX-512's registers, or 12 of AVX's

    def allowed(tile: GemmTile) -> bool:
        fits = tile.items <= limits.items and tile.local_bytes <= limits.local and tile.item_floats <= most_sums
        return fits and (limits.sub_groups or not tile.sub_group)

    return {tile: share for tile, share in TILES[limits.vendor or limits.kind].items() if allowed(tile)}
