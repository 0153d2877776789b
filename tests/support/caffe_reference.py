"""Caffe's own layers in plain float64 NumPy, for `reference.Model`. It shares no code with the package."""

import math

import numpy as np


def caffe_pool(x, kind, size, stride, pad, ceil=True):
    """Window by window. size, stride and pad are each (down, across)."""
    counts = []
    for extent, k, step, p in zip(x.shape[2:], size, stride, pad, strict=True):
        count = (math.ceil if ceil else math.floor)((extent + 2 * p - k) / step) + 1
        counts.append(count - 1 if any(pad) and (count - 1) * step >= extent + p else count)
    y = np.empty((*x.shape[:2], *counts))
    for i, j in np.ndindex(*counts):
        top, left = i * stride[0] - pad[0], j * stride[1] - pad[1]
        bottom, right = min(top + size[0], x.shape[2] + pad[0]), min(left + size[1], x.shape[3] + pad[1])
        window = x[:, :, max(top, 0) : bottom, max(left, 0) : right]
        if kind == "max":
            y[:, :, i, j] = window.max((2, 3), initial=np.finfo(np.float32).min)
        else:
            y[:, :, i, j] = window.sum((2, 3)) / max((bottom - top) * (right - left), 1)
    return y


def pyramid_pool(x, kind, bins):
    size = [math.ceil(side / bins) for side in x.shape[2:]]
    return caffe_pool(
        x, kind, size, size, [(k * bins - side + 1) // 2 for k, side in zip(size, x.shape[2:], strict=True)]
    )


def unpool(x, before, size, stride):
    y = np.zeros_like(before)
    for i, j in np.ndindex(x.shape[2:]):
        place = np.s_[:, :, i * stride : i * stride + size, j * stride : j * stride + size]
        window = before[place]
        winner = window.reshape(*window.shape[:2], -1).argmax(2)
        y[place] = (np.eye(window[0, 0].size)[winner] * x[:, :, i, j, None]).reshape(window.shape)
    return y


def top_indexes(x, axis, count):
    """The last of equal values comes first."""
    return np.flip(np.argsort(x, axis, kind="stable"), axis).take(range(count), axis)


def numbers(s, key):
    return [float(word) for word in s[key].split(",")] if key in s else []


class CaffeLayers:
    def permute(self, s, x):
        return x.transpose([int(axis) for axis in s["order"].split(",")])

    def shuffle(self, s, x):
        return x[:, np.arange(x.shape[1]).reshape(s("groups"), -1).T.ravel()]

    def l2_normalize(self, s, x):
        axes = (1, 2, 3) if s("across_spatial", 0) else 1
        return x / np.sqrt((x * x).sum(axes, keepdims=True) + s("eps", 1e-10))

    def priorbox(self, s, x):
        height, width, rows = s("image_height", self.image_size[0]), s("image_width", self.image_size[1]), []
        for i, j in np.ndindex(x.shape[2:]):
            cx, cy = (j + 0.5) * s("step_x", width / x.shape[3]), (i + 0.5) * s("step_y", height / x.shape[2])
            for small, large in zip(numbers(s, "min_size"), numbers(s, "max_size"), strict=True):
                shapes = [(small, 1), (math.sqrt(small * large), 1)]
                shapes += [(small, r) for ratio in numbers(s, "aspect_ratio") for r in (ratio, 1 / ratio)]
                for side, ratio in shapes:
                    dx, dy = side * ratio**0.5 / 2, side / ratio**0.5 / 2
                    rows += [(cx - dx) / width, (cy - dy) / height, (cx + dx) / width, (cy + dy) / height]
        table = np.stack([np.clip(rows, 0, 1) if s("clip", 0) else rows, np.resize(numbers(s, "variance"), len(rows))])
        return np.repeat(table[None, :, :, None], len(x), 0)

    def pooling(self, s, x):
        if "bins" in s:
            return pyramid_pool(x, s("type", "max"), s("bins"))
        sides = [(s(f"{key}_y", d), s(f"{key}_x", d)) for key, d in (("size", 1), ("stride", 1), ("padding", 0))]
        return caffe_pool(x, s("type", "max"), *sides, s("ceil", 1))

    def interp(self, s, x):
        for axis, key in ((2, "height"), (3, "width")):
            old = x.shape[axis]
            new = s(key, (old - 1) // s("shrink", 1) * s("zoom", 1) + 1)
            new = self.outputs[s("like")].shape[axis] if "like" in s else new
            places = np.arange(new) * (old - 1) / max(new - 1, 1)
            x = np.apply_along_axis(lambda line, places=places: np.interp(places, range(len(line)), line), axis, x)
        return x

    def unpool(self, s, x):
        pool = self.sections[s("pool")]
        return unpool(x, self.outputs[s("pool") - 1], pool("size"), pool("stride"))

    def argmax(self, s, x):
        """Caffe gives it no gradient, so training keeps the result of its first pass."""
        indexes = top_indexes(x, 1, s("top_k", 1))
        y = np.take_along_axis(x, indexes, 1) if s("values", 0) else indexes.astype(float)
        return s.setdefault("result", y) if self.train else y

    def one_hot(self, s, x):
        return 1.0 * (x == np.arange(s("classes"))[:, None, None])

    def reduction(self, s, x):
        reduce = np.mean if s("mean", 0) else np.sum
        return s("scale", 1.0) * reduce(x, tuple(range(s("axis", 1), 4)), keepdims=True)

    def multinomial_loss(self, s, x):
        return x.reshape(len(x), -1, 1, 1)

    sigmoid_loss = multinomial_loss

    def infogain_loss(self, s, x):
        self.matrix = self.array("matrix_variance", x.shape[1], x.shape[1]) if s("matrix", 0) else np.eye(x.shape[1])
        return x

    def contrastive_loss(self, s, x):
        return np.sqrt(((x - self.sources(s["from"])[0]) ** 2).sum((1, 2, 3), keepdims=True))

    def caffe_loss(self, s, y, truth):
        """Summed over the batch. y is the last layer's (N, C, H, W) output."""
        truth = truth.reshape(y.shape)
        if s["name"] == "multinomial_loss":
            return -(truth * np.log(y)).sum()
        if s["name"] == "contrastive_loss":
            margin = s("margin", 1.0)
            apart = np.maximum(margin - y * y, 0) if s("legacy", 0) else np.maximum(margin - y, 0) ** 2
            return np.where(truth, y * y, apart).sum() / 2
        if s["name"] == "sigmoid_loss":
            counted = truth != s("ignore_label", np.nan)
            divisors = {"valid": counted.sum(), "full": y.size, "batch_size": len(y), "none": 1}
            return len(y) * (np.logaddexp(0, y) - truth * y)[counted].sum() / divisors[s("normalization", "batch_size")]
        labels = truth.argmax(1)
        counted = truth.any(1) & (labels != s("ignore_label", -1))
        terms = -(self.matrix[labels] * np.log(y).transpose(0, 2, 3, 1)).sum(3)
        divisors = {"valid": max(counted.sum(), 1), "full": labels.size, "batch_size": len(y), "none": 1}
        return len(y) * terms[counted].sum() / divisors[s("normalization", "valid")]
