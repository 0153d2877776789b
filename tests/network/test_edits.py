"""The structs tell the truth: edits take effect or raise, and fields hold their own values or say that they do not."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import darknet_py as dn
from tests.support.checks import close, open_both
from tests.support.layer_cases import LAYERS, SHAPE, STEM
from tests.support.reference import Model
from tests.support.small_networks import CFGS, PICTURE, all_weights, behaviour, loader, some_input, train_once

CONV = "[convolutional] filters=8 size=3 pad=1 activation=leaky"
TEXT = (
    f"[net] batch=4 width=8 height=8 channels=3 learning_rate=0.001 {CONV} batch_normalize=1 {CONV} [shortcut] from=0 "
    f"{CONV} [route] layers=2,3 {CONV} [maxpool] size=2 stride=2 [avgpool] [connected] output=3 activation=linear "
    "[softmax]"
)
WEIGHTED = st.sampled_from([0, 1, 3, 5, 8])
SEEDS = st.integers(0, 9)


def assign_field(net, l, values):
    l.weights = values


def assign_slice(net, l, values):
    l.weights[...] = values


def assign_through_param(net, l, values):
    next(p for p in l.params if p.name == "weights")[...] = values


def add_in_place(net, l, values):
    l.weights *= 0
    l.weights += values


def use_out(net, l, values):
    np.add(values, 0, out=l.weights)


def assign_live_half(net, l, values):
    (l.weights_gpu if net.gpu else l.weights)[...] = values


def use_set_weights(net, l, values):
    dn.set_weights(net, l.index, weights=values.transpose(3, 2, 0, 1).ravel())


EDITS = [assign_field, assign_slice, assign_through_param, add_in_place, use_out, assign_live_half, use_set_weights]
VIEW_EDITS = [
    lambda weights: weights[0].__setitem__(..., 0),
    lambda weights: weights.reshape(-1).fill(0),
    lambda weights: weights.T.__imul__(2),
    lambda weights: weights.fill(0),
    lambda weights: np.asarray(weights).fill(0),
    lambda weights: np.copyto(weights, 0),
    lambda weights: next(iter(weights)).fill(0),
]


class Session(RuleBasedStateMachine):
    """The reference takes its weights from the network's saved file, so the two are compared at every step."""

    def __init__(self, write, gpu):
        super().__init__()
        self.model = Model(TEXT)
        self.model.forward(np.zeros((1, 3, 8, 8)))
        cfg = write(TEXT)
        self.path = self.model.save(cfg.with_suffix(".weights"))
        self.net = dn.load_network(cfg, self.path, gpu, train=True)
        self.outputs = None  # of each layer in the latest pass

    def expect(self, x, train=False):
        dn.save_weights(self.net, self.path)
        self.model.arrays = self.model.read(self.path)
        self.outputs = self.model.forward(x, train)

    @rule(index=WEIGHTED, edit=st.sampled_from(EDITS), seed=SEEDS)
    def edit_weights(self, index, edit, seed):
        l = self.net.layers[index]
        values = np.random.default_rng(seed).normal(0, 0.2, l.weights.shape).astype(np.float32)
        edit(self.net, l, values)
        assert (dn.get_weights(self.net, index)["weights"].ravel() == values.transpose(3, 2, 0, 1).ravel()).all()

    @rule(name=st.sampled_from(["biases", "scales", "rolling_mean", "rolling_variance"]), seed=SEEDS)
    def edit_batch_norm(self, name, seed):
        values = np.random.default_rng(seed).uniform(0.5, 1.5, 8).astype(np.float32)
        l = self.net.layers[0]
        setattr(l, name, values / 2)
        param = getattr(l, name)
        param *= 2
        assert param.shape == (8,) and (param == values).all()
        assert (dn.get_weights(self.net, 0)[name] == values).all()

    @rule(index=WEIGHTED, edit=st.sampled_from(VIEW_EDITS))
    def edit_a_view(self, index, edit):
        with pytest.raises(ValueError, match="read-only"):
            edit(self.net.layers[index].weights)

    @rule(rows=st.sampled_from([1, 4]), layer=st.integers(0, 9), seed=SEEDS)
    def predict(self, rows, layer, seed):
        x = some_input(self.net, rows, seed)
        self.expect(x)
        close(dn.network_predict(self.net, x, [layer])[0], self.outputs[layer])

    @rule()
    def classify(self):
        self.expect(dn.prepare(self.net, PICTURE))
        assert dn.classify(self.net, PICTURE)[0].score == pytest.approx(self.outputs[-1].max(), rel=1e-4)

    @rule(seed=SEEDS)
    def train(self, seed):
        self.expect(some_input(self.net, seed=seed), train=True)
        train_once(self.net, seed=seed)

    @rule(seed=SEEDS)
    def forward_and_backward(self, seed):
        x = some_input(self.net, seed=seed)
        self.expect(x, train=True)
        dn.backward(self.net, dn.forward(self.net, x))

    @rule()
    def update(self):
        if self.net.pending_rows:
            dn.update(self.net)

    @rule(side=st.sampled_from([6, 8]))
    def resize(self, side):
        dn.resize_network(self.net, side, side)

    @rule(how=st.sampled_from([copy.copy, lambda net: pickle.loads(pickle.dumps(net))]))
    def go_on_with_a_copy(self, how):
        self.net = how(self.net)

    @invariant()
    def outputs_are_their_own_or_not_kept(self):
        for l in self.net.layers:
            if l.output.kept:
                close(np.asarray(l.output).transpose(0, 3, 1, 2), self.outputs[l.index])
            else:
                with pytest.raises(dn.DarknetError, match="not kept"):
                    np.asarray(l.output)

    def teardown(self):
        self.predict(rows=4, layer=9, seed=0)


@pytest.mark.slow
def test_any_sequence_of_calls_and_edits(write, gpu):
    limits = settings(max_examples=6 if gpu else 25, stateful_step_count=20)
    run_state_machine_as_test(lambda: Session(write, gpu), settings=limits)


def test_an_update_after_another_pass_shows_no_stale_outputs(write, gpu):
    session = Session(write, gpu)
    session.forward_and_backward(seed=0)
    session.predict(rows=4, layer=9, seed=1)
    session.update()
    session.outputs_are_their_own_or_not_kept()


def test_edits_of_other_fields_take_effect_also_in_a_copy(write, gpu):
    text = CFGS["detector"].replace("anchors=4,4", "num=2 mask=0 anchors=4,4,2,6")
    expected = behaviour(loader(write, text.replace("mask=0", "mask=1").replace("2,6", "3,5"), gpu)())
    net = loader(write, text, gpu)()
    dn.detect(net, PICTURE)
    for network in (net, copy.copy(net)):
        with pytest.raises(ValueError, match="read-only"):
            network.layers[-1].anchors[0] = 1
    net.layers[-1].anchors = [[4, 4], [3, 5]]
    net.layers[-1].mask = [1]
    assert behaviour(copy.copy(net)) == behaviour(net) == expected


@pytest.mark.parametrize("attribute", ["flat", "real"])
def test_numpys_setters_are_not_ignored(attribute, write):
    l = loader(write, CFGS["classifier"], False)().layers[0]
    assert getattr(l.weights, attribute)[0].shape == getattr(np.asarray(l.weights), attribute)[0].shape
    with pytest.raises(AttributeError):
        setattr(l.weights, attribute, 0)


def test_a_tensor_assigned_to_a_gradient_gives_its_values(write, gpu):
    net, other = (loader(write, CFGS["classifier"], gpu)() for _ in range(2))
    train_once(other)
    net.layers[0].weight_updates = other.layers[0].weight_updates
    saved = copy.copy(other.layers[0].weight_updates)
    train_once(other)
    assert saved.any() and (net.layers[0].params[-1].updates == saved).all()


RECURRENT = {
    "rnn": "[rnn] output=5 hidden=4 batch_normalize=1 bidirectional=1",
    "crnn": "[crnn] output=4 hidden=3 pad=1",
    "lstm": "[lstm] output=3 batch_normalize=1 bidirectional=1",
    "gru": "[gru] output=3",
    "local": "[local] filters=2 size=3 stride=2",
}


def in_file_order(arrays):
    """An [lstm]'s state blocks come first in AlexeyAB's files, within each direction."""
    if "wo.weights" not in arrays:
        return arrays
    names = sorted(arrays, key=lambda name: (name.startswith("reverse."), name.split(".")[-2][0] == "u"))
    return {name: arrays[name] for name in names}


@pytest.mark.parametrize("name", LAYERS | RECURRENT)
def test_get_and_set_weights_follow_the_file(name, write):
    model, net, _ = open_both(write, f"{STEM} {(LAYERS | RECURRENT)[name]}", SHAPE, False)
    blank = dn.load_network(net.section.path)
    ours = []
    for l in net.layers:
        arrays = dn.get_weights(net, l.index)
        dn.set_weights(blank, l.index, **arrays)
        if l.params:  # or else it shares those of another layer
            ours += in_file_order(arrays).values()
    assert all_weights(blank) == all_weights(net)
    for array, stored in zip(ours, model.arrays.values(), strict=True):
        assert (array.ravel() == stored.ravel()).all()
        assert array.squeeze().shape == stored.squeeze().shape or stored.ndim not in (2, 4)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"weigths": 0}, "has no array"),
        ({"weights": np.zeros((3, 3, 3, 6))}, r"shape \(6, 3, 3, 3\)"),
        ({"scales": np.full(6, 1e39)}, "NaN or infinity"),
        ({"rolling_variance": np.full(6, -1)}, "negative"),
    ],
)
def test_refused_weights_change_nothing(arrays, message, write):
    net = loader(write, CFGS["classifier"], False)()
    before = all_weights(net)
    with pytest.raises(dn.DarknetError, match=message):
        dn.set_weights(net, 0, biases=np.ones(6), **arrays)
    assert all_weights(net) == before


@pytest.mark.parametrize("kind", CFGS)
def test_copies_go_on_as_the_original_does_and_share_nothing(kind, write, gpu):
    net = loader(write, CFGS[kind], gpu)()
    train_once(net)
    dn.network_predict(net, some_input(net))
    copies = [copy.copy(net), copy.deepcopy(net), pickle.loads(pickle.dumps(net))]
    expected = behaviour(net)
    assert all(behaviour(other) == expected for other in copies)


@pytest.mark.slow
def test_a_spawned_worker_takes_a_network(write, gpu):
    net = loader(write, CFGS["classifier"], gpu)()
    train_once(net)
    x = some_input(net)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        (theirs,) = pool.submit(dn.network_predict, net, x).result()
    close(theirs, dn.network_predict(net, x)[0])
