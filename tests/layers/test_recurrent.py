"""Recurrent layers, sequences of different lengths, and text models."""

import json
from pathlib import Path

import numpy as np
import pytest

import darknet_py as dn
from tests.support.checks import check_forward, check_gradients, close, open_both

STEM = "[convolutional] filters=3 activation=tanh"
CELLS = {
    "rnn": "[rnn] output=5 hidden=11 activation=tanh",
    "rnn_options": "[rnn] output=5 activation=leaky logistic=1 shortcut=1",
    "crnn": "[crnn] output=4 hidden=3 pad=1 activation=elu",
    "lstm": "[lstm] output=11",
    "gru": "[gru] output=9",
    "gru_tanh": "[gru] output=3 tanh=1",
}
STEPS, STREAMS = 4, 6


def open_cell(write, gpu, layers, steps=STEPS, streams=STREAMS):
    return open_both(write, f"{STEM} {layers} [cost]", (steps * streams, 2, 3, 2), gpu, f"time_steps={steps}")


@pytest.mark.parametrize("options", ["", "bidirectional=1", "batch_normalize=1", "[timepool] type=last"])
@pytest.mark.parametrize("cell", CELLS)
def test_forward_and_backward(cell, options, write, gpu):
    model, net, x = open_cell(write, gpu, f"{CELLS[cell]} {options}")
    check_forward(model, net, x)
    check_gradients(model, net, x)


def test_rows_of_images(write, gpu):
    layers = f"{STEM} [rows] [lstm] output=5 bidirectional=1 [gru] output=4 [timepool] [softmax]"
    model, net, x = open_both(write, layers, (3, 2, 5, 4), gpu)
    for _ in range(2):  # nothing carries over from one image to the next
        check_forward(model, net, x)
    dn.resize_network(net, height=9)
    check_forward(model, net, np.ones((2, 2, 9, 4), np.float32))
    dn.resize_network(net, height=5)
    check_gradients(model, net, x)


@pytest.mark.parametrize("cell", CELLS)
def test_the_state_carries_over_until_it_is_reset(cell, write, gpu):
    model, net, x = open_cell(write, gpu, CELLS[cell])
    dn.resize_network(net, time_steps=1)
    for _ in range(2):
        close(np.concatenate([dn.network_predict(net, step)[0] for step in np.split(x, STEPS)]), model.forward(x)[-2])
        dn.reset_state(net)


@pytest.mark.parametrize("tail", ["", "[timepool]", "[timepool] type=last"])
@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_padded_sequences_give_what_each_gives_alone(cell, tail, write, gpu):
    layers, lengths = f"{CELLS[cell]} bidirectional=1 {tail}", [2, 4, 1]
    model, net, x = open_cell(write, gpu, layers, streams=3)
    (y,) = dn.network_predict(net, x, lengths=lengths)
    truth = np.random.default_rng(0).normal(size=y.shape)
    loss, path = dn.train_batch(net, x, truth, lengths=lengths), net.section.path.with_name("after")
    dn.save_weights(net, path)
    together, alone = np.fromfile(path, "<f4", offset=20), []
    for i, length in enumerate(lengths):
        model, net, _ = open_cell(write, gpu, layers, length, 1)
        close(y[i::3][:length], model.forward(x[i::3][:length])[-2])
        loss -= dn.train_batch(net, x[i::3][:length], truth[i::3][:length])
        dn.save_weights(net, path)
        alone.append(np.fromfile(path, "<f4", offset=20))
    assert abs(loss) < 1e-3
    close(together, np.average(alone, 0, None if tail else lengths))


def test_mistakes_with_sequences(write):
    _, net, x = open_cell(write, False, "[lstm] output=2 batch_normalize=1")
    for rows, lengths, words in [(5, None, "whole sequences"), (8, [4], "2 whole numbers"), (8, [4, 5], "from 1 to")]:
        with pytest.raises(dn.DarknetError, match=words):
            dn.network_predict(net, x[:rows], lengths=lengths)
    with pytest.raises(dn.DarknetError, match="padding"):
        dn.train_batch(net, x, np.zeros((len(x), 2)), lengths=[1] * STREAMS)
    with pytest.raises(dn.DarknetError, match="pad=1"):
        dn.load_network(write("[net] width=9 height=9 channels=1 [crnn] output=2"))


def test_weights_order_overrides_the_header(tmp_path):
    golden = Path(__file__).parents[1] / "golden/lstm_alexeyab_order"
    (tmp_path / "net.cfg").write_text((golden / "net.cfg").read_text() + "\nweights_order=alexeyab\n")
    data = (golden / "net.weights").read_bytes()
    (tmp_path / "net.weights").write_bytes(data[:8] + bytes(4) + data[12:])
    x = np.load(golden / "case.npz")["input"]
    ours, theirs = (
        dn.network_predict(dn.load_network(f / "net.cfg", f / "net.weights"), x) for f in (tmp_path, golden)
    )
    assert (ours[0] == theirs[0]).all()


@pytest.mark.slow
def test_a_text_is_learnt_and_written_again(run, write, gpu):
    flag, line = ["--gpu"] * gpu, "the café sells tea\n"
    cfg = write(
        "[net] inputs=256 adam=1 learning_rate=.03 [gru] output=24 tanh=1 [conn] output=256 activation=linear [soft]"
    )
    Path("text.txt").write_text(line * 100, "utf-16", newline="\r\n")
    error = run("train", cfg, "--data", "text.txt", "--batch", 2, "--max-batches", 70, *flag).err
    assert "time_steps=1 is for generating" in error and "1800 bytes to train on" in error
    scores = json.loads(run("valid", cfg, "backup/net_best.weights", "--data", "text.txt", "--json", *flag).out)
    entropy = -np.mean([np.log(line.encode().count(byte) / 20) for byte in line.encode()])
    assert scores["loss"] < entropy / 5 and scores["unigram"] == pytest.approx(entropy)
    words = "--prompt", "the c", "--length", 35, "--temperature", 0
    assert run("generate", cfg, "backup/net_best.weights", *words, *flag).out == 2 * line + "\n"
    darknets = "-seed", "the c", "-len", 35, "-temp", 0.01, "-srand", 1
    assert run("rnn", "generate", cfg, "backup/net_best.weights", *darknets).out == 2 * line + "\n"
    net = dn.load_network(cfg, "backup/net_best.weights")
    texts = [dn.generate(net, length=50, temperature=3, seed=seed) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    assert "for `generate`" in run("classify", cfg, "backup/net_best.weights", "a.png", status=2).err


@pytest.mark.parametrize(("cfg", "key", "bound"), [("rows-lstm", "top1", 0.45), ("autoencoder", "mse", 0.05)])
def test_shipped_networks_learn_the_sample(cfg, key, bound, run):
    result = json.loads(run("train", cfg, "--max-batches", 80, "--batch", 32, "--json").out)
    assert result[key] > bound if key == "top1" else result[key] < bound
    assert json.loads(run("valid", cfg, result["weights"], "--json").out)[key] == pytest.approx(result[key], abs=2e-3)
