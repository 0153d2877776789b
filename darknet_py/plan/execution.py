"""Running lists of operations.

A Plan lowers each operation to its device's launches, and plans their memory, without allocating any. The Executor
binds plans to memory and runs them. From then on a pass is one call into native code or the driver's queue.
"""

import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Collection, Hashable
from typing import Any

from darknet_py.device.backend import Program, Recording, Storage
from darknet_py.device.tensor import Memory, Tensor
from darknet_py.plan.eager import run_eagerly
from darknet_py.plan.memory import SIMILAR_SIZE, Block, Lifetime, lifetimes, share_blocks, survivors
from darknet_py.plan.operations import EAGER, Op, Uses
from darknet_py.plan.packed import Packed, PackedWeights

CONSTANTS = "constants"  # the stage that runs only when a parameter has changed
UPDATE = "update"  # the optimiser's stage. All others leave the weights as they are
MAX_PLANS = 8  # that are remembered at one size
MAX_WASTE = 4  # times the memory that a plan needs, which may stay allocated after a resize
Observer = Callable[[int], None]  # is called with a layer's index once that layer's launches are queued

_version = operator.attrgetter("version")


class Plan:
    """Stages such as "forward" and "backward", which run in their order. `pinned` tensors get memory of their own."""

    def __init__(self, stages: dict[str, list[Op]], pinned: Collection[Tensor], cache: PackedWeights) -> None:
        self.stages = stages
        ops = [op for stage in stages.values() for op in stage]
        self.packed: dict[Packed, None] = {}  # the cache's entries that it uses, in order
        worth_packing = self._worth_packing()
        self.recordings = {op: self._lower(op, cache, worth_packing) for op in ops if op.kernel != EAGER}

        lives = lifetimes(op.tensors for op in ops)
        own = [Block(tensor.nbytes, tensors=[tensor]) for tensor in pinned if tensor in lives]
        shared = share_blocks({t: life for t, life in lives.items() if t not in pinned}, SIMILAR_SIZE)
        workspaces: dict[Tensor, Lifetime] = lifetimes(r.workspaces for r in self.recordings.values())
        self.blocks = sorted(own + shared + share_blocks(workspaces, 0), key=lambda block: -block.nbytes)
        ends = itertools.accumulate(map(len, stages.values()))
        self.survivors = {name: survivors(own + shared, lives, end) for name, end in zip(stages, ends, strict=True)}

        self.written = {name: _lasting(t for op in stage for t in op.written) for name, stage in stages.items()}
        self.sources = _lasting(t for op in stages[CONSTANTS] for t in op.tensors) + [e.weights for e in self.packed]
        self.source_versions = -1  # their sum when the constants were last computed and the weights packed
        self.binding: Binding | None = None

    def _worth_packing(self) -> set[Tensor]:
        """Weights that outlast a pass unchanged, and those that the steps of a recurrent layer share within one."""
        passes = Uses(op for name, stage in self.stages.items() if name not in (CONSTANTS, UPDATE) for op in stage)
        updated = {tensor for op in self.stages.get(UPDATE, ()) for tensor in op.written}
        return {
            tensor
            for tensor, users in passes.users.items()
            if not tensor.transient and tensor not in passes.writers and (tensor not in updated or len(users) > 2)
        }

    def _lower(self, op: Op, cache: PackedWeights, worth_packing: set[Tensor]) -> Recording:
        def find_packed(key: tuple[Any, ...], floats: int, pack: Callable[[Any], None]) -> Tensor | None:
            entry = cache.find(op.args["weights"], key, floats, pack)
            if entry is None:
                return None
            self.packed[entry] = None
            return entry.packed

        args = op.args
        if "cache" in args and args["weights"] in worth_packing:
            args = args | {"cache": find_packed}
        dev = cache.memory.dev
        return dev.record(functools.partial(getattr(dev, op.kernel), *args.values()))


def _lasting(tensors: Any) -> list[Tensor]:
    return [tensor for tensor in dict.fromkeys(tensors) if not tensor.transient]


class Binding:
    """A plan on actual memory."""

    def __init__(self, plan: Plan, blocks: list[Storage]) -> None:
        pairs = zip(plan.blocks, blocks, strict=False)
        self.storage = {tensor: storage for block, storage in pairs for tensor in block.tensors}
        self.kept = {name: {t: self.storage[t] for t in tensors} for name, tensors in plan.survivors.items()}
        self.programs: dict[Hashable, list[tuple[Op, Program | None]]] = {}


class Executor:
    """One for each network. Its plans take turns at one pool of memory, so only the latest one's values are kept."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.cache = PackedWeights(memory)
        self.plans: dict[Hashable, Plan] = {}  # for the network's present size
        self.pool: list[tuple[int, Storage]] = []  # blocks with their bytes, from the largest down
        self.bound = weakref.WeakSet[Plan]()
        weakref.finalize(self, setattr, memory, "kept", {})  # or a cycle would hold the pool until garbage collection

    def remember(self, key: Hashable, plan: Plan) -> Plan:
        if len(self.plans) >= MAX_PLANS:
            del self.plans[next(iter(self.plans))]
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

    def _bind(self, plan: Plan) -> Binding:
        needed = [block.nbytes for block in plan.blocks]
        have = [nbytes for nbytes, _ in self.pool]
        wasteful = len(self.plans) <= 1 and sum(have) > MAX_WASTE * sum(needed)
        sizes = needed if wasteful else [max(pair) for pair in itertools.zip_longest(needed, have, fillvalue=0)]
        if sizes != have:
            self.unbind()
            # Blocks that are too small are freed before any is allocated.
            reusable = {i: block for i, block in enumerate(self.pool) if i < len(sizes) and block[0] == sizes[i]}
            self.pool = []
            allocate = self.memory.dev.allocate
            self.pool = [reusable.get(i) or (size, allocate((-(-size // 4),))) for i, size in enumerate(sizes)]
        self.bound.add(plan)
        plan.binding = Binding(plan, [storage for _, storage in self.pool])
        return plan.binding

    def _link(self, plan: Plan, binding: Binding, ops: list[Op], by_layer: bool) -> list[tuple[Op, Program | None]]:
        """Runs of operations as one program each, with the last operation of the run. An eager one has no program."""

        def run_of(op: Op) -> Hashable:
            return op if op.kernel == EAGER else op.layer if by_layer else None

        def storage(tensor: Tensor) -> Storage:
            return binding.storage[tensor] if tensor.transient else tensor.storage

        programs: list[tuple[Op, Program | None]] = []
        for _, group in itertools.groupby(ops, run_of):
            run = list(group)
            if run[0].kernel == EAGER:
                programs.append((run[0], None))
            else:
                launches = [launch for op in run for launch in plan.recordings[op].launches]
                programs.append((run[-1], self.memory.dev.link(launches, storage)))
        return programs

    def _run(self, plan: Plan, binding: Binding, stages: tuple[str, ...], after: Observer | None) -> None:
        key = stages, after is None
        if key not in binding.programs:
            ops = [op for name in stages for op in plan.stages[name]]
            binding.programs[key] = self._link(plan, binding, ops, by_layer=after is not None)
        for name in stages:
            for tensor in plan.written[name]:
                tensor.version += 1
        for op, program in binding.programs[key]:
            if program:
                program()
            else:
                self.memory.kept = {tensor: binding.storage[tensor] for tensor in op.tensors if tensor.transient}
                try:
                    run_eagerly(self.memory, op)
                finally:
                    self.memory.kept = {}
            if after:
                after(op.layer)

    def run(self, plan: Plan, *stages: str, after: Observer | None = None) -> None:
        binding = plan.binding or self._bind(plan)
        self.memory.kept = {}
        if plan.source_versions != sum(map(_version, plan.sources)):
            self._run(plan, binding, (CONSTANTS,), None)
            for entry in plan.packed:
                self.cache.refresh(entry)
            plan.source_versions = sum(map(_version, plan.sources))
        self._run(plan, binding, stages, after)
        self.memory.kept = binding.kept[stages[-1]]
