"""The heads' losses that have no golden case, and the arithmetic of boxes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darknet_py as dn
from darknet_py.boxes import iou_table
from darknet_py.device.cpu import nms

TRUTH = np.array([0.3, 0.6, 0.4, 0.5, 1])


def step(write, gpu, size, layers, truth=(TRUTH,)):
    """One pass through a head. Returns its output and delta, as [h][w][entries], and the loss."""
    text = f"[net] width={size} height={size} channels=2 learning_rate=0 {layers}"
    net = dn.load_network(write(text), gpu=gpu, train=True)
    first, l = net.layers[-2:]
    first.weights[...] = np.random.default_rng(0).normal(size=first.weights.shape) / first.weights[..., 0].size ** 0.5
    loss = dn.train_batch(net, np.random.default_rng(1).random((1, 2, size, size)), [truth])
    return np.asarray(l.output)[0].astype(float), np.asarray(first.delta)[0], loss


def slopes(function, x):
    return np.array([(function(x + h) - function(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))])


def overlap(box):
    """The IoU, the squared distance of the centres, and the squared diagonal of the enclosing box."""
    low, high = (
        np.minimum(box[:2] - box[2:] / 2, TRUTH[:2] - TRUTH[2:4] / 2),
        np.maximum(box[:2] + box[2:] / 2, TRUTH[:2] + TRUTH[2:4] / 2),
    )
    return iou_table(box[None], TRUTH[None])[0, 0], np.square(box[:2] - TRUTH[:2]).sum(), np.square(high - low).sum()


@pytest.mark.parametrize("kind", ["iou", "diou"])
def test_iou_deltas_follow_the_gradient(kind, write, gpu):
    head = f"[conv] filters=7 activation=linear [yolo] classes=2 anchors=1,1.5 iou_loss={kind} iou_normalizer=1"
    output, delta, _ = step(write, gpu, 2, head)
    o = output[1, 0]
    box = np.array([o[0] / 2, (1 + o[1]) / 2, *np.exp(o[2:4]) * [0.5, 0.75]])
    (_, apart, diagonal), (ratio, d_apart, d_diagonal) = overlap(box), slopes(lambda b: np.array(overlap(b)), box).T
    # Darknet does not halve the IoU's slope for w and h, and turns the diagonal's round for x and y.
    distance = -d_apart / diagonal + apart * d_diagonal / diagonal**2 * [-1, -1, 1, 1]
    expected = (ratio * [1, 1, 2, 2] + distance * (kind == "diou")) * [1, 1, *np.exp(o[2:4])]
    np.testing.assert_allclose(delta[1, 0, :4], expected, 1e-4, 1e-6)
    assert not delta[0, :, :4].any()


def test_gaussian_deltas_follow_the_likelihood(write, gpu):
    head = "[conv] filters=11 activation=linear [Gaussian_yolo] classes=2 anchors=1,1 iou_normalizer=1"
    output, delta, loss = step(write, gpu, 2, head)
    target = np.array([0.6, 0.2, *np.log(TRUTH[2:4] / 0.5)])

    def likelihood(o):
        return (-(((target - o[::2]) / o[1::2]) ** 2) / 2 - np.log(o[1::2] + 0.3)).sum() * (2 - 0.2) / 2

    np.testing.assert_allclose(delta[1, 0, :8], slopes(likelihood, output[1, 0, :8]), 1e-3)
    np.testing.assert_allclose(delta[1, 0, 8:], [1, 0, 1] - output[1, 0, 8:], 1e-5)
    assert loss == pytest.approx(np.square(delta).sum())


def test_detection_deltas(write, gpu):
    head = "[detection] side=2 num=2 classes=3 sqrt=1 rescore=1 coord_scale=5 noobject_scale=0.5"
    output, delta, loss = step(write, gpu, 3, f"[connected] output=52 {head}", [TRUTH, [0.4, 0.7, 0.1, 0.1, 0]])
    (classes, sure, boxes), expected = np.split(output.ravel(), [12, 20]), np.zeros(52)
    mine = boxes.reshape(4, 2, 4)[2]
    ious = iou_table(np.column_stack([(mine[:, :2] + [0, 1]) / 2, mine[:, 2:] ** 2]), TRUTH[None])[:, 0]
    best = ious.argmax()
    expected[6:9], expected[12:20], expected[16 + best] = (
        [0, 1, 0] - classes[6:9],
        -sure / 2,
        ious[best] - sure[4 + best],
    )
    expected[36 + 4 * best :][:4] = 5 * ([0.6, 0.2, *np.sqrt(TRUTH[2:4])] - mine[best])
    assert loss == pytest.approx(np.square(expected).sum())
    np.testing.assert_allclose(delta.ravel(), expected * output.ravel() * (1 - output.ravel()), 1e-4, 1e-7)


def test_a_region_tree_trains_the_path_and_names_the_deepest_likely_class(write, gpu, tmp_path):
    (tmp_path / "t.tree").write_text("animal -1\nplant -1\ncat 0\ndog 0\noak 1\n")
    layers = "[conv] filters=10 activation=linear [region] classes=5 anchors=1,1 tree=t.tree"
    output, delta, _ = step(write, gpu, 1, layers, [[*TRUTH[:4], 3]])
    np.testing.assert_allclose(np.add.reduceat(output[0, 0, 5:], [0, 2, 4]), 1, 1e-6)
    np.testing.assert_allclose(delta[0, 0, 5:], [1, 0, 0, 1, 1] - output[0, 0, 5:], 1e-5, 1e-7)
    l = dn.load_network(tmp_path / "net.cfg").layers[-1]
    for dog, winner in ((0.9, 3), (0.6, 0)):
        scores = l.decode(l, np.float32([0.5, 0.5, 0, 0, 0.8, 0.7, 0.3, 1 - dog, dog, 1]), 0.1)[1]
        np.testing.assert_allclose(scores, 0.8 * np.eye(5)[[winner]])


def test_counters_weigh_the_rare_class(write):
    head = "[conv] filters=7 activation=linear [yolo] classes=2 anchors=1,1"
    plain, weighted = (step(write, False, 2, head + more)[1][1, 0] for more in ("", " counters_per_class=30,10"))
    np.testing.assert_allclose(weighted, plain * [3, 3, 3, 3, 3, 1, 3], 1e-5)


@pytest.mark.parametrize("head", ["[yolo] iou_loss=ciou", "[region]"])
def test_no_objects_and_objects_on_the_edge(head, write, gpu):
    layers = f"[conv] filters=7 activation=linear {head} classes=2 anchors=1,1"
    _, delta, loss = step(write, gpu, 3, layers, [])
    assert np.isfinite(loss) and (delta[..., 4] < 0).all()
    delta = step(write, gpu, 3, layers, [[0, 0, 0.1, 0.1, 0], [1, 1, 0.1, 0.1, 1]])[1]
    assert delta[0, 0, 5] > 0 and delta[2, 2, 6] > 0


@pytest.mark.parametrize(
    "box", [[0.5, 0.5, 0.1, 0.1, 2], [9, 0.5, 0.1, 0.1, 0], [np.nan, 0.5, 0.1, 0.1, 0], [0.5, 0.5]]
)
def test_bad_truths_never_reach_a_kernel(box, write):
    with pytest.raises(dn.DarknetError, match="rows of"):
        step(write, False, 2, "[conv] filters=7 [yolo] classes=2", [box])


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("[conv] filters=13 [yolo] classes=5 num=3", r"net.cfg:7: filters=13 .* Set filters=30"),
        ("[conv] filters=7 [yolo] classes=2 mask=1 anchors=1,1", "past the 1"),
        ("[conv] filters=14 [yolo] classes=2 num=2 anchors=1,1", "needs 4"),
        ("[conv] filters=7 [yolo] classes=2 classfix=1", "not supported"),
        ("[conv] filters=7 [yolo] classes=2 truth_thresh=.9", "not supported"),
    ],
)
def test_cfg_mistakes(layers, words, write):
    with pytest.raises(dn.DarknetError, match=words):
        step(write, False, 2, layers)


@given(st.integers(0, 60), st.floats(0.1, 0.9), st.integers(0, 1000))
def test_suppression_keeps_exactly_the_boxes_that_no_kept_one_beats(count, limit, seed):
    rng = np.random.default_rng(seed)
    boxes, classes, scores = rng.random((count, 4)), rng.integers(3, size=count), rng.random(count)
    kept = nms(boxes, classes, scores, limit, 0.0)
    beats = (iou_table(boxes, boxes) > limit) & (classes == classes[:, None]) & (scores < scores[:, None])
    assert sorted(kept) == np.flatnonzero(~beats[kept].any(0)).tolist() and (np.diff(scores[kept]) <= 0).all()
