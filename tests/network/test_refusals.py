"""Numbers that are not finite are errors, and calls that are refused or only read change nothing."""

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.inference import predict
from tests.support.small_networks import (
    CFGS,
    CONV,
    IMAGES,
    PICTURE,
    TEXT,
    all_weights,
    behaviour,
    loader,
    some_input,
    some_truth,
    train_once,
)


def used(load):
    """A network with gradients and, if it is recurrent, a state."""
    net = load()
    train_once(net)
    dn.network_predict(net, some_input(net))
    return net


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e39])
@pytest.mark.parametrize("kind", ["classifier", "subdivided", "text"])
def test_a_refused_batch_is_named_and_changes_nothing(kind, value, write, gpu):
    load = loader(write, CFGS[kind], gpu)
    net = used(load)
    x = some_input(net, rows=6).astype(float)
    x[5, 2, 0, 0] = value
    with pytest.raises(dn.DarknetError, match=r"the input must be finite .* at \(5, 2, 0, 0\)"):
        dn.train_batch(net, x, some_truth(net, rows=6))
    assert behaviour(net) == behaviour(used(load))


def test_a_loss_that_overflows_changes_nothing(write, gpu):
    load = loader(write, f"{IMAGES} subdivisions=2 {CONV} batch_normalize=1 [avgpool] [cost]", gpu)
    net, untouched = load(), load()
    x = some_input(net)
    with pytest.raises(dn.DarknetError, match="the loss became inf"):
        dn.train_batch(net, x, np.full((4, 6), 1e30))
    for network in (net, untouched):
        dn.train_batch(network, x, np.ones((4, 6)))
    assert all_weights(net) == all_weights(untouched)


def test_random_weights_stay_refused_after_a_refused_batch(write):
    net = dn.load_network(write(CFGS["subdivided"]), train=True)
    with pytest.raises(dn.DarknetError, match="finite"):
        dn.train_batch(net, some_input(net) * np.nan, some_truth(net))
    with pytest.raises(dn.DarknetError, match="random"):
        dn.classify(net, PICTURE)


def test_a_bad_row_is_named_in_the_whole_input(write, gpu, monkeypatch):
    monkeypatch.setattr(predict, "batch_for", lambda net, rows: 2)
    net = loader(write, CFGS["classifier"], gpu)()
    x = some_input(net, rows=5)
    x[3, 0, 1, 2] = np.nan
    with pytest.raises(dn.DarknetError, match=r"holds nan at \(3, 0, 1, 2\)"):
        dn.network_predict(net, x)


@pytest.mark.parametrize(("verb", "kind"), [("classify", "classifier"), ("detect", "detector")])
def test_an_output_that_is_not_finite_names_its_layer(verb, kind, write, run, gpu):
    net = loader(write, CFGS[kind], gpu)()
    dn.set_weights(net, 0, biases=np.full(6, 100))
    dn.set_weights(net, 1, weights=np.full((6, 6, 3, 3), 3e38))
    with pytest.raises(dn.DarknetError, match=r"layer 1, \[conv\w*\], put out NaN or infinity"):
        dn.network_predict(net, some_input(net))
    dn.save_weights(net, "huge.weights")
    Image.fromarray(PICTURE).save("a.png")
    result = run(verb, net.section.path, "huge.weights", "a.png", "--json", "--gpu" if gpu else "--cpu", status=2)
    assert "layer 1," in result.err
    assert "NaN" not in result.out and "Infinity" not in result.out


def test_ragged_lists_are_refused(write):
    net = loader(write, CFGS["classifier"], False)()
    with pytest.raises(dn.DarknetError, match="the input must be an array"):
        dn.network_predict(net, [[1.0], [1.0, 2.0]])
    with pytest.raises(dn.DarknetError, match="the truth must be an array"):
        dn.train_batch(net, some_input(net, rows=2), [[1], [1, 2]])


def test_the_advice_for_integers_suits_any_preprocessing(write):
    net = loader(write, CFGS["classifier"], False)()
    with pytest.raises(dn.DarknetError, match=r"prepare\(net, images\)") as error:
        dn.network_predict(net, np.zeros((1, 3, 8, 8), np.uint8))
    assert "255" not in str(error.value)


READS = {
    "detect": ("video", lambda net: dn.detect(net, PICTURE)),
    "detect_many": ("video", lambda net: list(dn.detect_many(net, [PICTURE] * 3))),
    "detect_video": ("video", lambda net: list(dn.detect_many(net, [PICTURE] * 3, video=True))),
    "prepare": ("video", lambda net: dn.prepare(net, PICTURE)),
    "generate": ("text", lambda net: dn.generate(net, "ab", 3)),
    "validate_text": ("text", lambda net: dn.validate(net, net.section.path.with_name("text.txt"))),
    "save_weights": ("text", lambda net: dn.save_weights(net, net.section.path.with_name("saved.weights"))),
    "classify": ("subdivided", lambda net: dn.classify(net, PICTURE)),
    "validate": ("cropping", lambda net: dn.validate(net, net.section.path.with_name("colours"))),
    "network_predict": ("cropping", lambda net: dn.network_predict(net, some_input(net, rows=7), [0, -1])),
}


@pytest.mark.parametrize("name", READS)
def test_a_call_that_reads_changes_nothing(name, write, gpu, colours):
    kind, read = READS[name]
    write("the cat sat on the mat", "text.txt")
    load = loader(write, CFGS[kind], gpu)
    net = used(load)
    read(net)
    assert behaviour(net) == behaviour(used(load))


def read_text_model(net, update):
    dn.generate(net, "t", 2)
    dn.network_predict(net, some_input(net, rows=net.shape.n))


def read_classifier(net, update):
    dn.classify(net, PICTURE)
    dn.network_predict(net, some_input(net, rows=3))
    dn.validate(net, net.section.path.with_name("colours"))


CALLBACKS = {
    "text": (CFGS["text"], "text.txt", read_text_model),
    "frozen_lstm": (CFGS["text"].replace("output=5", "output=5 stopbackward=1"), "text.txt", read_text_model),
    "classifier": (CFGS["cropping"], "colours", read_classifier),
}


@pytest.mark.parametrize("name", CALLBACKS)
def test_a_callback_that_reads_leaves_the_trained_weights_alone(name, write, gpu, colours, tmp_path):
    text, data, read = CALLBACKS[name]
    write("the cat sat on the mat " * 20, "text.txt")
    weights = []
    for callback in (None, read):
        out = tmp_path / f"run{len(weights)}"
        result = dn.train(write(text), data=tmp_path / data, out=out, max_batches=3, gpu=gpu, callback=callback)
        weights.append(result.weights.read_bytes())
    assert weights[0] == weights[1]


def test_a_frozen_recurrent_layer_starts_each_training_pass_from_zero(write, gpu):
    net = loader(write, f"{TEXT} [gru] output=5 stopbackward=1 [connected] output=3", gpu)()
    x = some_input(net)
    (first,) = dn.network_predict(net, x)
    for _ in range(2):
        assert np.allclose(dn.forward(net, x)[0], first, rtol=1e-5, atol=0)


def test_sharing_a_frozen_batch_norm_leaves_it_as_its_file_has_it(write, gpu, run, colours):
    conv = "[conv] filters=3 size=3 pad=1 batch_normalize=1 activation=leaky"
    layers = f"{conv} stopbackward=1 [conv] filters=3 {conv} share_index=0 [avgpool] [softmax]"
    start = loader(write, f"{IMAGES} {layers}", gpu)()
    cfg = start.section.path
    flag = "--gpu" if gpu else "--cpu"
    run("train", cfg, cfg.with_suffix(".weights"), "--data", colours, "--max-batches", 3, "--out", "run", flag)
    trained = dn.load_network(cfg, "run/net_final.weights", gpu, train=True)
    train_once(trained)
    for name, array in dn.get_weights(start, 0).items():
        assert (dn.get_weights(trained, 2)[name] == array).all()
    assert (dn.get_weights(trained, 1)["weights"] != dn.get_weights(start, 1)["weights"]).any()
    dn.save_weights(trained, "live.weights")
    saved = dn.load_network(cfg, "live.weights", gpu)
    x = some_input(saved)
    assert (dn.network_predict(saved, x)[0] == dn.network_predict(trained, x)[0]).all()
