"""Models by name, from a folder and from a server on this machine."""

import hashlib
import http.server
import json
import socket
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.cli.models import imply_pretrained
from darknet_py.conversion import published
from tests.support.caffe_models import random_caffemodel
from tests.support.checks import SHARED
from tests.support.published import CLASSES, NAME, publish


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Serves the model. It drops the connection after `limit` bytes of a file."""
    state = SimpleNamespace(requests=[], limit=None)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            path = state.folder / self.path.rpartition("/")[2]
            if not path.is_file():
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(path.stat().st_size))
            self.end_headers()
            self.wfile.write(path.read_bytes()[: state.limit])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}"
        state.folder = publish(tmp_path / "host", monkeypatch, state.url)
        Image.new("RGB", (50, 40), "red").save(tmp_path / "photo.jpg")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield state
        server.shutdown()


def outputs(*model):
    return dn.network_predict(dn.load_network(*model, gpu=False), np.ones((1, 3, 32, 32)))[0]


def test_a_model_is_downloaded_once_and_knows_its_classes(host, run, tmp_path):
    assert "Downloading" in run("detect", NAME, "photo.jpg").err
    assert (tmp_path / "predictions.jpg").exists()
    found = json.loads(run("detect", NAME, "photo.jpg", "--json", "--thresh", 0.001).out)["detections"]
    assert found and all(d["name"] == CLASSES[d["class_id"]] for d in found)
    expected = outputs(host.folder / f"{NAME}.cfg", host.folder / f"{NAME}.weights")
    assert np.array_equal(outputs(NAME, "pretrained"), expected)
    assert not np.array_equal(outputs(NAME), expected)
    assert host.requests == [f"/{NAME}.cfg", f"/{NAME}.weights"]


def test_pretrained_works_in_other_verbs_and_with_other_cfgs(host, run, tmp_path):
    text = (host.folder / f"{NAME}.cfg").read_text()
    (tmp_path / "plain.cfg").write_text(text)
    (tmp_path / "keyed.cfg").write_text(text.replace("[net]", f"[net]\npretrained={NAME}"))
    for model in ("plain.cfg", NAME), ("keyed.cfg", "pretrained"), (host.folder / f"{NAME}.cfg", "pretrained"):
        assert np.array_equal(outputs(*model), outputs(NAME, "pretrained"))
    assert "has no pretrained weights" in run("detect", "plain.cfg", "pretrained", "photo.jpg", status=2).err
    assert "yolo" in run("summary", NAME).out
    run("partial", NAME, "pretrained", "first.weights", 1)
    run("convert", NAME, "pretrained", "--out", "net.onnx")
    assert json.dumps(CLASSES).encode() in (tmp_path / "net.onnx").read_bytes()


@pytest.mark.parametrize("fault", ["dropped", "short", "wrong", "missing"])
def test_a_bad_download_leaves_nothing_behind(host, fault, tmp_path):
    weights = host.folder / f"{NAME}.weights"
    whole = weights.read_bytes()
    dn.load_network(NAME)
    if fault == "dropped":
        host.limit = 100
    elif fault == "missing":
        weights.unlink()
    else:
        weights.write_bytes(whole[:-4] if fault == "short" else whole[:-4] + bytes(4))
    with pytest.raises(dn.DarknetError, match={"dropped": "broke|cut off", "missing": "404"}.get(fault, "checksum")):
        dn.load_network(NAME, "pretrained")
    assert [path.name for path in (tmp_path / "cache/published").iterdir()] == [f"{NAME}.cfg"]
    host.limit = None
    weights.write_bytes(whole)
    assert dn.load_network(NAME, "pretrained").names == list(CLASSES)


def test_a_damaged_copy_is_downloaded_again_from_the_mirror(host, tmp_path, monkeypatch):
    expected = outputs(NAME, "pretrained")
    (tmp_path / f"cache/published/{NAME}.weights").write_bytes(b"<html>")
    monkeypatch.setenv("DARKNET_PY_MODELS", f"{host.url}/mirror/")
    assert np.array_equal(outputs(NAME, "pretrained"), expected)
    assert host.requests[2:] == [f"/mirror/{NAME}.weights"]


def test_a_folder_takes_the_place_of_the_host(host, monkeypatch):
    monkeypatch.setenv("DARKNET_PY_MODELS", str(host.folder))
    assert dn.load_network(NAME, "pretrained").names == list(CLASSES)
    weights = host.folder / f"{NAME}.weights"
    weights.write_bytes(b"mine")
    with pytest.raises(dn.DarknetError, match="checksum is wrong"):
        dn.load_network(NAME, "pretrained")
    assert weights.read_bytes() == b"mine"
    weights.unlink()
    with pytest.raises(dn.DarknetError, match=f"has no {NAME}.weights. Save {host.url}/{NAME}.weights there"):
        dn.load_network(NAME, "pretrained")
    assert not host.requests


def test_a_names_file_in_the_folder_is_not_taken_for_the_models(host, run, monkeypatch):
    monkeypatch.setenv("DARKNET_PY_MODELS", str(host.folder))
    (host.folder / "other.names").write_text("v\nw\nx\ny\nz\n")
    output = run("detect", NAME, "photo.jpg", "--json", "--thresh", 0)
    assert "other.names" not in output.err
    assert {found["name"] for found in json.loads(output.out)["detections"]} == set(CLASSES)


def test_offline_the_message_says_which_file_to_put_where(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        folder = publish(tmp_path / "host", monkeypatch, url)
        for name in f"{NAME}.cfg", f"{NAME}.weights":
            place = tmp_path / "cache/published" / name
            with pytest.raises(dn.DarknetError, match="no connection") as error:
                dn.load_network(NAME, "pretrained")
            assert f"save {url}/{name} as {place}" in str(error.value)
            place.write_bytes((folder / name).read_bytes())
        assert dn.load_network(NAME, "pretrained").names == list(CLASSES)


@pytest.mark.parametrize(
    ("command", "meant"),
    [
        ("detect yolov4 a.jpg b.jpg", "detect yolov4 pretrained a.jpg b.jpg"),
        ("detect --thresh .1 yolov4 photos", "detect --thresh .1 yolov4 pretrained photos"),
        ("detect yolov4 a.list", "detect yolov4 pretrained a.list"),
        ("valid yolov4 --data d", "valid yolov4 pretrained --data d"),
        ("classify hf:timm/x a.jpg", "classify hf:timm/x pretrained a.jpg"),
        ("classify hf:timm/x hf:timm/y a.jpg", None),
        ("detect yolov4-tiny mine.backup a.jpg", None),
        ("detect yolov4-tiny --json mine.weights a.jpg", None),
        ("detect --out yolov4 mine.cfg mine.weights a.jpg", None),
        ("detect yolov3 mine.backup a.jpg", None),
        ("train yolov4-tiny --data d", None),
    ],
)
def test_weights_that_are_given_are_kept(command, meant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "mine.backup", "a.jpg", "a.list":
        (tmp_path / name).touch()
    assert imply_pretrained(command.split()) == (meant or command).split()


def test_a_caffe_model_is_converted_once_with_its_mean_and_names(host, tmp_path):
    prototxt = host.folder / "deploy.prototxt"
    prototxt.write_text(
        'input: "data" input_shape { dim: 1 dim: 3 dim: 8 dim: 8 } layer { name: "scores" type: "InnerProduct" '
        'bottom: "data" top: "scores" inner_product_param { num_output: 2 } }'
    )
    weights = random_caffemodel(prototxt, host.folder / "net.caffemodel", (3, 8, 8))
    files = [
        published.Download(f"{host.url}/{path.name}", f"sha1:{hashlib.sha1(path.read_bytes()).hexdigest()}")
        for path in (prototxt, weights)
    ]
    published.MODELS[NAME] = published.Model(*files, ("no", "yes"), "a test", "none", caffe_mean=(10, 20, 30))
    expected = dn.classify(dn.load_network(prototxt, weights, mean=(10, 20, 30)), tmp_path / "photo.jpg")
    for _ in range(2):
        found = dn.classify(dn.load_network(NAME, "pretrained"), tmp_path / "photo.jpg")
        assert [(p.name, p.score) for p in found] == [(("no", "yes")[p.class_id], p.score) for p in expected]
    assert len(host.requests) == 2


def test_the_list_of_models(run):
    records = [json.loads(line) for line in run("models", "--json").out.splitlines()]
    table = run("models").out
    assert all(record["name"] in table and record["licence"] in table for record in records)
    files = [file["url"].rpartition("/")[2] for record in records for file in record["files"]]
    assert len(set(files)) == len(files)  # they share a folder


@pytest.mark.skipif(not SHARED.exists(), reason="needs the published files")
def test_the_published_files_match(monkeypatch):
    folder = SHARED / "real/pretrained"
    monkeypatch.setenv("DARKNET_PY_MODELS", str(SHARED / "stock-cfg/alexeyab"))
    assert all(published.fetch(published.MODELS[name].cfg).exists() for name in ("yolov3", "yolov4"))
    monkeypatch.setenv("DARKNET_PY_MODELS", str(folder / "yolo-fastest"))
    for name in "yolo-fastest-1.1", "yolo-fastest-1.1-xl":
        net = dn.load_network(name, "pretrained", gpu=False)
        assert net.names == (folder / "yolo-fastest/coco.names").read_text().splitlines()
    assert [d.name for d in dn.detect(net, folder / "photos/dog.jpg")[:3]] == ["dog", "bicycle", "car"]
