"""Running lists of operations.

A Plan lowers each operation to its device's launches, and plans their memory, without allocating any. The Executor
binds plans to memory and runs them. From then on a pass is one call into native code or the driver's queue.
"""

import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple

from darknet_py.arrays import ceil_div
from darknet_py.device.backend import Program, Recording, Storage
from darknet_py.device.tensor import Memory, Tensor, latest_change
from darknet_py.plan.eager import run_eagerly
from darknet_py.plan.memory import SIMILAR_SIZE, Block, lifetimes, share_blocks, survivors
from darknet_py.plan.operations import EAGER, Op, Uses
from darknet_py.plan.packed import Packed, PackedWeights

CONSTANTS = "constants"  # the stage that runs only when a parameter has changed
UPDATE = "update"  # the optimiser's stage. All others leave the weights as they are
MAX_PLANS = 8  # that are remembered at one size
MAX_WASTE = 4  # after a resize, the pool shrinks if it is over so many times what the one plan needs
Observer = Callable[[int], None]  # is called with a layer's index once that layer's launches are queued

_version = operator.attrgetter("version")


class Plan:
    """Stages such as "forward" and "backward", which run in their order. `pinned` tensors get memory of their own."""

    def __init__(
        self, stages: dict[str, list[Op]], pinned: Collection[Tensor], cache: PackedWeights, packs: bool = True
    ) -> None:
        self.stages = stages
        self.binding: Binding | None = None
        ops = [op for stage in stages.values() for op in stage]

        self.packed: dict[Packed, None] = {}  # the cache's entries that it uses, as an ordered set
        worth_packing = self._worth_packing() if packs else set()
        self.recordings = {op: self._lower(op, cache, worth_packing) for op in ops if op.kernel != EAGER}

        self.blocks: list[Block] = []  # from the largest down
        self.survivors: dict[str, list[Tensor]] = {}  # the transient tensors that can be read after each stage
        self._plan_memory(ops, pinned)

        # Running a stage raises the versions of the persistent tensors that it writes.
        self.written = {name: _persistent(t for op in stage for t in op.written) for name, stage in stages.items()}
        self.eager_stages = {name for name, stage in stages.items() if any(op.kernel == EAGER for op in stage)}
        # The constants and the packed weights are out of date once one of these tensors has a new version.
        self.watched = _persistent(tensor for op in stages[CONSTANTS] for tensor in op.tensors)
        self.watched += [entry.weights for entry in self.packed]
        self.watched_versions = -1  # their sum at the last refresh. Versions only rise, so any change shows in it
        self.checked_at: object = None  # the `latest_change` at which that sum was last taken

    def _plan_memory(self, ops: list[Op], pinned: Collection[Tensor]) -> None:
        lives = lifetimes(op.tensors for op in ops)
        blocks = [Block(tensor.nbytes, tensors=[tensor]) for tensor in pinned if tensor in lives]
        blocks += share_blocks({tensor: life for tensor, life in lives.items() if tensor not in pinned}, SIMILAR_SIZE)
        end = 0
        for name, stage in self.stages.items():
            end += len(stage)
            self.survivors[name] = survivors(blocks, lives, end)
        workspaces = lifetimes(recording.workspaces for recording in self.recordings.values())
        blocks += share_blocks(workspaces, similar_size=0)
        self.blocks = sorted(blocks, key=lambda block: -block.nbytes)

    def forget(self, tensors: Collection[Tensor]) -> None:
        """These are overwritten in place with other tensors' values, so they must not be shown as kept."""
        self.survivors = {name: [t for t in kept if t not in tensors] for name, kept in self.survivors.items()}

    def _worth_packing(self) -> set[Tensor]:
        """The weights whose packed form would be used more than once, so that it is worth keeping in the cache."""
        uses = Uses(op for name, stage in self.stages.items() if name not in (CONSTANTS, UPDATE) for op in stage)
        updated = {tensor for op in self.stages.get(UPDATE, ()) for tensor in op.written}
        worth = set()
        for tensor, users in uses.users.items():
            if tensor.transient or tensor in uses.writers:
                continue
            recurrent = len(users) > 2  # other weights are used once going forward, and once going backward
            if recurrent or tensor not in updated:
                worth.add(tensor)
        return worth

    def _lower(self, op: Op, cache: PackedWeights, worth_packing: set[Tensor]) -> Recording:
        """The device's launches for one operation. A convolution asks `find_packed` for its rearranged weights."""

        def find_packed(weights: Tensor, key: tuple[Any, ...], floats: int, pack: Callable[[Any], None]) -> Any:
            entry = cache.find(weights, key, floats, pack)
            if entry is None:
                return None
            self.packed[entry] = None
            return entry.packed

        def cache_for(weights: Tensor) -> Any:
            return functools.partial(find_packed, weights) if weights in worth_packing else None

        args = op.args
        if "cache" in args:
            weights = args["weights"]  # a block has a list
            args = args | {"cache": list(map(cache_for, weights)) if type(weights) is list else cache_for(weights)}
        dev = cache.memory.dev
        return dev.record(functools.partial(getattr(dev, op.kernel), *args.values()))


def _persistent(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Each only once."""
    return [tensor for tensor in dict.fromkeys(tensors) if not tensor.transient]


class Segment(NamedTuple):
    """Operations that run without a return to Python, or one eager operation."""

    last: Op
    program: Program | None  # None for the eager one


class Binding:
    """A plan on actual memory. `blocks` has storage for each of the plan's, and maybe more."""

    def __init__(self, plan: Plan, blocks: list[Storage]) -> None:
        pairs = zip(plan.blocks, blocks, strict=False)
        self.storage = {tensor: storage for block, storage in pairs for tensor in block.tensors}
        # What `Memory.kept` becomes after each stage:
        self.kept = {name: {t: self.storage[t] for t in tensors} for name, tensors in plan.survivors.items()}
        # By the stages that are run together, and whether an observer wants a stop after each layer:
        self.segments: dict[tuple[tuple[str, ...], bool], list[Segment]] = {}


class Executor:
    """One for each network. Its plans take turns at one pool of memory, so only the latest one's values are kept."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.cache = PackedWeights(memory)
        self.plans: dict[Hashable, Plan] = {}  # for the network's present size
        self.pool: list[tuple[int, Storage]] = []  # blocks with their bytes, from the largest down
        self.most_needed = 0  # bytes, by any one plan so far
        self.bound = weakref.WeakSet[Plan]()  # the plans that point into the pool
        # `memory.kept` names tensors, which name `memory`. That cycle would hold the pool after the network has gone,
        # until a garbage collection.
        weakref.finalize(self, setattr, memory, "kept", {})

    def remember(self, key: Hashable, plan: Plan) -> Plan:
        if len(self.plans) >= MAX_PLANS:
            oldest = next(iter(self.plans))
            del self.plans[oldest]
        self.plans[key] = plan
        return plan

    def keep_only(self, plan: Plan) -> None:
        """Free the packed weights of all other plans."""
        self.plans = {key: other for key, other in self.plans.items() if other is plan}
        self.cache.keep_only(plan.packed)

    def unbind(self) -> None:
        """Let go of every reference to the pool's blocks."""
        self.memory.kept = {}
        for plan in self.bound:
            plan.binding = None

    def _fit_pool(self, plan: Plan) -> None:
        """Make the pool's i-th block as large as the plan's i-th. The pool only grows, unless that wastes much."""
        needed = [block.nbytes for block in plan.blocks]
        present = [nbytes for nbytes, _ in self.pool]
        self.most_needed = max(self.most_needed, sum(needed))
        sizes = [max(pair) for pair in itertools.zip_longest(needed, present, fillvalue=0)]
        # Blocks that each served another size could add up to more than the memory check allowed for.
        if len(self.plans) <= 1 and sum(sizes) > min(MAX_WASTE * sum(needed), self.most_needed):
            sizes = needed
        if sizes == present:
            return
        self.unbind()
        unchanged = {i: self.pool[i][1] for i in range(min(len(sizes), len(present))) if sizes[i] == present[i]}
        self.pool = []  # which frees the other blocks before any is allocated
        pool = []
        for i, nbytes in enumerate(sizes):
            storage = unchanged[i] if i in unchanged else self.memory.dev.allocate((ceil_div(nbytes, 4),))
            pool.append((nbytes, storage))
        self.pool = pool

    def _bind(self, plan: Plan) -> Binding:
        self._fit_pool(plan)
        self.bound.add(plan)
        plan.binding = Binding(plan, [storage for _, storage in self.pool])
        return plan.binding

    def _link(self, plan: Plan, binding: Binding, ops: list[Op], by_layer: bool) -> list[Segment]:
        """Cut the list at each eager operation, and `by_layer` between layers too. Each piece becomes one program."""

        def segment_key(op: Op) -> Hashable:
            if op.kernel == EAGER:
                return op
            return op.layer if by_layer else None

        def storage(tensor: Tensor) -> Storage:
            return binding.storage[tensor] if tensor.transient else tensor.storage

        segments = []
        for _, group in itertools.groupby(ops, segment_key):
            piece = list(group)
            program = None
            if piece[0].kernel != EAGER:
                launches = [launch for op in piece for launch in plan.recordings[op].launches]
                program = self.memory.dev.link(launches, storage)
            segments.append(Segment(piece[-1], program))
        return segments

    def _run_eager(self, binding: Binding, op: Op) -> None:
        try:
            self.memory.kept = {tensor: binding.storage[tensor] for tensor in op.tensors if tensor.transient}
            run_eagerly(self.memory, op)
            self.memory.kept = {}  # not in a `finally`, which Ctrl-C could cut short
        except BaseException:
            self.memory.kept = {}
            raise

    def _run(self, plan: Plan, binding: Binding, stages: tuple[str, ...], after: Observer | None) -> None:
        by_layer = after is not None
        if (stages, by_layer) not in binding.segments:
            ops = [op for name in stages for op in plan.stages[name]]
            binding.segments[stages, by_layer] = self._link(plan, binding, ops, by_layer)
        for name in stages:
            for tensor in plan.written[name]:
                tensor.touch()
        for op, program in binding.segments[stages, by_layer]:
            if program:
                program()
            else:
                self._run_eager(binding, op)
            if after:
                after(op.layer)

    def _refresh(self, plan: Plan, binding: Binding) -> None:
        latest = latest_change()
        if plan.watched_versions != sum(map(_version, plan.watched)):
            self._run(plan, binding, (CONSTANTS,), None)
            for entry in plan.packed:
                self.cache.refresh(entry)
            plan.watched_versions = sum(map(_version, plan.watched))
        plan.checked_at = latest

    def run(self, plan: Plan, *stages: str, after: Observer | None = None) -> None:
        """Run these stages, after bringing the constants and the packed weights up to date."""
        binding = plan.binding or self._bind(plan)
        kept_before = self.memory.kept
        self.memory.kept = {}
        if plan.checked_at is not latest_change():
            self._refresh(plan, binding)
        self._run(plan, binding, stages, after)
        # An update computes no outputs, so by itself it leaves readable only what this plan had computed before.
        if stages[0] != UPDATE:
            self.memory.kept = binding.kept[stages[-1]]
        elif any(kept_before is kept for kept in binding.kept.values()):
            self.memory.kept = dict(kept_before)
