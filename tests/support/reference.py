"""Darknet's forward pass in plain float64 NumPy, in (N, C, H, W) order. It shares no code with the package."""

import struct

import numpy as np

from tests.support.caffe_reference import CaffeLayers
from tests.support.formulas import ACTIVATIONS, cells, convolve, convolve_exactly, deconvolve, logistic


class Section(dict):
    def __call__(self, key, default=None):
        return type(default)(self.get(key, default)) if default is not None else int(self[key])


class Model(CaffeLayers):
    """A cfg, given as words. Its arrays are drawn as the first pass asks for them, which is in the file's order."""

    def __init__(self, text, seed=0):
        self.sections, self.arrays, self.rng = [], {}, np.random.default_rng(seed)
        for word in text.split():
            if word[0] == "[":
                self.sections.append(Section(name=word[1:-1]))
            else:
                self.sections[-1].update([word.split("=")])
        self.net = self.sections.pop(0)

    def array(self, name, *shape):
        key = f"{self.owner}.{name}"
        if key not in self.arrays:
            values = self.rng.normal(size=shape) * (np.prod(shape[1:]) ** -0.5 if name.endswith("weights") else 0.3)
            values = np.exp(values) if name.endswith(("scales", "variance", "shares")) else values
            self.arrays[key] = values.astype(np.float32).astype(float)
        return self.arrays[key]

    def save(self, path):
        floats = [array.astype("<f4").tobytes() for array in self.arrays.values()]
        path.write_bytes(struct.pack("<3iQ", 0, 2, 5, 0) + b"".join(floats))
        return path

    def read(self, path):
        """Another file for this cfg, as a dict like `arrays`."""
        ends = np.cumsum([array.size for array in self.arrays.values()])
        parts = np.split(np.fromfile(path, "<f4", offset=20).astype(float), ends[:-1])
        return {key: part.reshape(old.shape) for (key, old), part in zip(self.arrays.items(), parts, strict=True)}

    def forward(self, x, train=False):
        self.outputs, self.train, x = [], train, x.astype(float)
        self.steps, self.image_size = self.net("time_steps", 1), x.shape[2:]
        for index, section in enumerate(self.sections):
            self.owner = section("share_index", index)
            x = getattr(self, section["name"])(section, x)
            self.outputs.append(x)
        return self.outputs

    def loss(self, x, truth):
        """The function whose gradient training follows."""
        y = self.forward(x, train=True)[-1].reshape(truth.shape)
        last = self.sections[-1]
        if last["name"].endswith("_loss"):
            return last("scale", 1.0) * self.caffe_loss(last, self.outputs[-1], truth)
        gaps = np.maximum(0, 1 - np.where(truth > 0.5, y, -y))
        others = {"logistic": np.logaddexp(0, y) - truth * y, "hinge": gaps, "squared_hinge": gaps**2}
        if last["name"] == "softmax" or last.get("type") in others:
            return last("scale", 1.0) * (others[last["type"]] if "type" in last else -truth * np.log(y)).sum()
        d = abs(truth - y) * (truth != -1234 if last.get("type") == "masked" else 1)
        return (
            last("scale", 1.0)
            * (np.where(d > 1, d - 0.5, d * d / 2) if last.get("type") == "smooth" else d * d / 2).sum()
        )

    def statistics(self, channels, name=""):
        return [self.array(name + part, channels)[:, None, None] for part in ("scales", "mean", "variance")]

    def normalize(self, x, scales, mean, variance):
        if self.train:
            mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
        return scales * (x - mean) / np.sqrt(variance + 1e-5)

    def straight_through(self, s, key, value, surrogate):
        """In training: the value of the first pass, with the slope of the surrogate."""
        return surrogate + s.setdefault(key, value - surrogate) if self.train else value

    def antialiased(self, layer, s, x):
        size = 3 if s("antialiasing") == 1 else 2
        x = layer(Section(s, antialiasing=0, stride=1, stride_x=1, stride_y=1), x)
        blur = np.array([[1, 2, 1], [2, 4, 2], [1, 2, 1]]) / 16 if size == 3 else np.full((2, 2), 1 / 4)
        strides = s("stride_y", s("stride", 1)), s("stride_x", s("stride", 1))
        return convolve(x, np.tile(blur, (x.shape[1], 1, 1, 1)), strides, size - 2, groups=x.shape[1])

    def convolutional(self, s, x, name=""):
        if s("antialiasing", 0):
            return self.antialiased(self.convolutional, s, x)
        filters, size, groups, stride = s("filters", 1), s("size", 1), s("groups", 1), s("stride", 1)
        biases = self.array(name + "biases", filters)[:, None, None]
        statistics = s("batch_normalize", 0) and self.statistics(filters, name)
        sides, strides = (s("size_y", size), s("size_x", size)), (s("stride_y", stride), s("stride_x", stride))
        padding, dilation = size // 2 if s("pad", 0) else s("padding", 0), s("dilation", 1) if max(sides) > 1 else 1
        pads = s("padding_y", padding), s("padding_x", padding)
        if s["name"] == "deconvolutional":
            w = self.array("weights", x.shape[1], filters // groups, *sides)
            x = deconvolve(x, w, strides, pads, dilation, groups)
        elif "size_x" in s:
            w = self.array("weights", filters, x.shape[1] // groups, *sides)
            x = convolve_exactly(x, w, strides, pads, dilation, groups)
        else:
            w = self.array(name + "weights", filters, x.shape[1] // groups, size, size)
            if s("xnor", 0):
                x = self.straight_through(s, "signs", np.where(x > 0, 1, -1), x.clip(-1, 1))
            if s("xnor", 0) or s("binary", 0):
                w = self.straight_through(s, "w", np.where(w > 0, 1, -1) * abs(w).mean((1, 2, 3), keepdims=True), w)
            x = convolve(x, w, strides, padding, dilation, groups)
        return ACTIVATIONS[s("activation", "logistic")]((self.normalize(x, *statistics) if statistics else x) + biases)

    deconvolutional = convolutional

    def connected(self, s, x, name=""):
        biases = self.array(name + "biases", s("output"))[:, None, None]
        x = (x.reshape(len(x), -1) @ self.array(name + "weights", s("output"), x[0].size).T)[:, :, None, None]
        x = self.normalize(x, *self.statistics(s("output"), name)) if s("batch_normalize", 0) else x
        return ACTIVATIONS[s("activation", "logistic")](x + biases)

    def batchnorm(self, s, x):
        biases = self.array("biases", x.shape[1])[:, None, None]
        if not s("normalize", 1):
            return self.activation(s, x * self.array("scales", x.shape[1])[:, None, None] + biases)
        return self.activation(s, self.normalize(x, *self.statistics(x.shape[1])) + biases)

    def activation(self, s, x):
        name = s("activation", "linear")
        formulas = {"exp": np.exp, "log": np.log, "abs": abs, "step": lambda z: 1.0 * (z > 0)}
        formulas |= {"power": lambda z: z ** s("power", 1.0), "softplus": lambda z: np.logaddexp(0, z)}
        if name in formulas:
            return s("factor", 1.0) * formulas[name](s("scale", 1.0) * x + s("shift", 0.0))
        if name == "prelu":
            return np.where(x > 0, x, x * self.array("slopes", 1 if s("shared", 0) else x.shape[1])[:, None, None])
        return np.where(x > 0, x, x * s("slope", 0.0)) if "slope" in s else ACTIVATIONS[name](x)

    def layernorm(self, s, x):
        biases, scales = (self.array(name, x.shape[1])[:, None, None] for name in ("biases", "scales"))
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + s("eps", 1e-5))
        return self.activation(s, x * scales + biases)

    def mvn(self, s, x):
        axes = (1, 2, 3) if s("across_channels", 0) else (2, 3)
        x = x - x.mean(axes, keepdims=True)
        return x / (x.std(axes, keepdims=True) + 1e-9) if s("normalize_variance", 1) else x

    def windows(self, s, x, fill):
        size = s("size", s("stride", 1))
        padding, stride = s("padding", size - 1), (s("stride_y", s("stride", 1)), s("stride_x", s("stride", 1)))
        out = [(side + padding - size) // step + 1 for side, step in zip(x.shape[2:], stride, strict=True)]
        if s("ceil", 0):
            out = [-((side + padding - size) // -step) + 1 for side, step in zip(x.shape[2:], stride, strict=True)]
            out = [
                n - ((n - 1) * step >= side + padding // 2)
                for n, step, side in zip(out, stride, x.shape[2:], strict=True)
            ]
        if s("count_padding", 0):
            x, padding = np.pad(x, [(0, 0)] * 2 + [(padding // 2,) * 2] * 2), 0
        return list(cells(x, size, stride, padding // 2, out, fill=fill).values())

    def maxpool(self, s, x):
        if s("antialiasing", 0):
            return self.antialiased(self.maxpool, Section(s, size=s("size", s("stride", 1))), x)
        if "," in s("stride", ""):
            down, across = s["stride"].split(",")
            s = Section(s, stride=down, stride_y=down, stride_x=across)
        return np.max(self.windows(s, x, -np.inf), 0)

    def avgpool(self, s, x):
        return x.mean((2, 3), keepdims=True)

    def dropout(self, s, x):
        return x

    def crop(self, s, x):
        if "like" in s:
            h, w = self.outputs[s("like")].shape[2:]
            return x[:, :, s("top", 0) :, s("left", 0) :][:, :, :h, :w]
        h, w = s("crop_height"), s("crop_width")
        x = x[:, :, (x.shape[2] - h) // 2 :, (x.shape[3] - w) // 2 :][:, :, :h, :w]
        return x if s("noadjust", 0) else 2 * x - 1

    def lrn(self, s, x):
        """Darknet's gradient holds the divisor constant, so training keeps that of the first pass."""
        size, k = s("size", 5), np.arange(x.shape[1])
        if "region" in s:
            sides = (1, size, size) if s["region"] == "within" else (size, 1, 1)
            squares = np.pad(x * x, [(0, 0), *((side // 2,) * 2 for side in sides)])
            means = np.lib.stride_tricks.sliding_window_view(squares, sides, (1, 2, 3)).mean((4, 5, 6))
            return x * (s("kappa", 1.0) + s("alpha", 1e-4) * means) ** -s("beta", 0.75)
        near = (k >= k[:, None] - (size - 1) // 2) * (k <= k[:, None] + size // 2) - 1.0 * (k == size // 2)
        factor = (s("kappa", 1.0) + s("alpha", 1e-4) * np.einsum("kj,njhw->nkhw", near, x * x)) ** -s("beta", 0.75)
        return x * (s.setdefault("factor", factor) if self.train else factor)

    def sources(self, text):
        return [self.outputs[int(index)] for index in text.split(",")]

    def route(self, s, x):
        parts = [np.split(y, s("groups", 1), 1)[s("group_id", 0)] for y in self.sources(s["layers"])]
        return np.concatenate([y[:, s("first_channel", 0) :][:, : s("channels", 10**9)] for y in parts], 1)

    def shortcut(self, s, x):
        terms = [s("alpha", 1.0) * x]
        for y in self.sources(s["from"]):
            skip, spread, term = max(1, y.shape[3] // x.shape[3]), max(1, x.shape[3] // y.shape[3]), np.zeros_like(x)
            part = np.s_[:, *(slice(side) for side in map(min, x.shape[1:], y.shape[1:]))]
            term[:, :, ::spread, ::spread][part] = s("beta", 1.0) * y[:, :, ::skip, ::skip][part]
            terms.append(term)
        if "weights_type" in s:
            w = self.array("shares", len(terms), x.shape[1] if s["weights_type"] == "per_channel" else 1)
            if "weights_normalization" in s:
                w = np.maximum(w, 0) if s["weights_normalization"] == "relu" else np.exp(w - w.max(0))
                w = w / (w.sum(0) + 1e-4)
            terms = [term * share[:, None, None] for term, share in zip(terms, w, strict=True)]
        return self.activation(s, sum(terms))

    def upsample(self, s, x):
        stride, (n, c, h, w) = s("stride", 2), x.shape
        if stride > 0:
            return s("scale", 1.0) * x.repeat(stride, 2).repeat(stride, 3)
        h, w, k = h // -stride, w // -stride, -stride
        return s("scale", 1.0) * x[:, :, : h * k, : w * k].reshape(n, c, h, k, w, k).sum((3, 5))

    def reorg(self, s, x):
        k, (n, c, h, w) = s("stride", 1), x.shape
        if "shape" in s:
            return x.reshape(n, *(int(side) or old for side, old in zip(s["shape"].split(","), (c, h, w), strict=True)))
        if s("extra", 0):
            return np.pad(x.reshape(n, -1), [(0, 0), (0, s("extra"))])[:, :, None, None]
        return x.reshape(n, c // k**2, h, k, w, k).transpose(0, 3, 5, 1, 2, 4).reshape(n, -1, h // k, w // k)

    def reorg3d(self, s, x):
        k = s("stride")
        corners = [corner[::-1] if s("columns_first", 0) else corner for corner in np.ndindex(k, k)]
        return np.concatenate([x[:, :, i::k, j::k] for i, j in corners], 1)

    def depthwise(self, s, x):
        return self.convolutional(Section(s, groups=x.shape[1]), x)

    def route_lhalf(self, s, x):
        return np.concatenate([y[:, : y.shape[1] // 2] for y in self.sources(s["layers"])], 1)

    def se(self, s, x):
        channels, hidden = x.shape[1], x.shape[1] // s("reduction", 4)
        z = np.maximum(x.mean((2, 3)) @ self.array("squeeze_weights", hidden, channels).T, 0)
        return x * np.clip(z @ self.array("excite_weights", channels, hidden).T + 3, 0, 6)[:, :, None, None] / 6

    def implicit_add(self, s, x):
        return np.tile(self.array("implicit", s("filters"))[:, None, None], (len(x), 1, 1, 1))

    implicit_mul = implicit_add

    def shift_channels(self, s, x):
        return self.activation(s, x + self.sources(s["from"])[0])

    def control_channels(self, s, x):
        return self.activation(s, x * self.sources(s["from"])[0])

    def sam(self, s, x):
        return self.activation(s, x * self.sources(s["from"])[0])

    scale_channels = sam

    def local_avgpool(self, s, x):
        return np.nanmean(self.windows(s, x, np.nan), 0)

    def local(self, s, x):
        size, stride, pad, filters = s("size"), s("stride", 1), s("pad", 0), s("filters")
        out = [(side - (1 if pad else size)) // stride + 1 for side in x.shape[2:]]
        biases, w = (
            self.array("biases", filters, *out),
            self.array("weights", np.prod(out) * filters, x.shape[1], size**2),
        )
        patches = np.stack(list(cells(x, size, (stride, stride), pad, out).values()), 2)
        y = np.einsum("nckhw,hwfck->nfhw", patches, w.reshape(*out, filters, *w.shape[1:]))
        return ACTIVATIONS[s("activation", "logistic")](y + biases)

    def rows(self, s, x):
        self.steps = x.shape[2]
        return x.transpose(2, 0, 3, 1).reshape(len(x) * self.steps, -1, 1, 1)

    def timepool(self, s, x):
        sequences, self.steps = x.reshape(self.steps, -1, *x.shape[1:]), 1
        return sequences[-1] if s("type", "mean") == "last" else sequences.mean(0)

    def directions(self, s, x, run):
        """`run` maps a name and a list of steps to the outputs of the steps."""
        steps = np.split(x, self.steps)
        outputs = [run("forward", steps)] + [run("back", steps[::-1])[::-1] for _ in range(s("bidirectional", 0))]
        return np.concatenate([np.concatenate(ys) for ys in outputs], 1)

    def rnn(self, s, x):
        layer, hidden = self.convolutional if s["name"] == "crnn" else self.connected, s("hidden", s("output"))

        def block(name, x, size, **more):
            return layer(Section(s, output=size, filters=size, size=s("size", 3), **more), x, name)

        def run(name, steps):
            inputs = np.split(block(name + "input", np.concatenate(steps), hidden), len(steps))
            states, own = [0 * inputs[0]], {"activation": "logistic"} if s("logistic", 0) else {}
            for u in inputs:
                states.append(u + block(name + "self", states[-1], hidden, **own) + s("shortcut", 0) * states[-1])
            return np.split(block(name + "output", np.concatenate(states[1:]), s("output")), len(steps))

        return self.directions(s, x, run)

    crnn = rnn

    def lstm(self, s, x):
        linear = Section(s, activation="linear")

        def run(name, steps):
            h = c = np.zeros((len(steps[0]), s("output"), 1, 1))
            for gate in "figo":  # the file has the state's blocks first
                self.connected(linear, h, f"{name}W{gate}")
            u, hs = (
                [np.split(self.connected(linear, np.concatenate(steps), f"{name}U{k}"), len(steps)) for k in "figo"],
                [],
            )
            for inputs in zip(*u, strict=True):
                f, i, g, o = (x + self.connected(linear, h, f"{name}W{k}") for x, k in zip(inputs, "figo", strict=True))
                c = logistic(f) * c + logistic(i) * np.tanh(g)
                hs.append(h := logistic(o) * np.tanh(c))
            return hs

        return self.directions(s, x, run)

    def gru(self, s, x):
        linear, squash = Section(s, activation="linear"), np.tanh if s("tanh", 0) else logistic

        def run(name, steps):
            h, hs = np.zeros((len(steps[0]), s("output"), 1, 1)), []
            u = [np.split(self.connected(linear, np.concatenate(steps), f"{name}U{k}"), len(steps)) for k in "zrh"]
            for uz, ur, uh in zip(*u, strict=True):
                z, r = (
                    logistic(uz + self.connected(linear, h, name + "Wz")),
                    logistic(ur + self.connected(linear, h, name + "Wr")),
                )
                hs.append(h := z * h + (1 - z) * squash(uh + self.connected(linear, r * h, name + "Wh")))
            return hs

        return self.directions(s, x, run)

    def softmax(self, s, x):
        if s("spatial", 0):
            return np.exp(x) / np.exp(x).sum(1, keepdims=True)
        z = x.reshape(len(x), s("groups", 1), -1) / s("temperature", 1.0)
        e = np.exp(z - z.max(2, keepdims=True))
        return (e / e.sum(2, keepdims=True)).reshape(len(x), -1, 1, 1)

    def cost(self, s, x):
        return x.reshape(len(x), -1, 1, 1)
