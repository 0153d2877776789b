"""Published detectors by name: where their files are, and downloading those once."""

import hashlib
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

from darknet_py.conversion import output
from darknet_py.errors import DarknetError, log
from darknet_py.files import reporting

MIRROR = "DARKNET_PY_MODELS"  # the environment variable: a folder or URL to use in place of the hosts


class Download(NamedTuple):
    url: str
    checksum: str  # algorithm:digest

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class Model(NamedTuple):
    cfg: Download | None  # None if the shipped cfg of the model's name fits its weights
    weights: Download
    names: tuple[str, ...]  # of the classes
    description: str
    licence: str
    caffe_mean: tuple[float, ...] = ()  # if the files are a prototxt and a caffemodel: the mean pixel, blue first


# COCO's classes, in the order and the spelling of Darknet's models.
COCO = (
    "person", "bicycle", "car", "motorbike", "aeroplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow", "elephant",
    "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard",
    "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange", "broccoli",
    "carrot", "hot dog", "pizza", "donut", "cake", "chair", "sofa", "pottedplant", "bed", "diningtable", "toilet",
    "tvmonitor", "laptop", "mouse", "remote", "keyboard", "cell phone", "microwave", "oven", "toaster", "sink",
    "refrigerator", "book", "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip
YOLO_LICENCE = "YOLO licence (public domain)"

# Each SHA-256 is that of the file in the commit that its address names. Each SHA-1, with its address, is from
# testdata/dnn/download_models.py in OpenCV's opencv_extra repository.
RAW = "https://raw.githubusercontent.com"
FASTEST = f"{RAW}/dog-qiuqiu/Yolo-Fastest/96a2900d163196c396e73f3fdab04ca4dd9a2f70/ModelZoo/yolo-fastest-1.1_coco"
DARKNET_CFGS = f"{RAW}/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f/cfg"
DARKNET_RELEASE = "https://github.com/AlexeyAB/darknet/releases/download/yolov4"
OPENCV_FACE = "https://github.com/opencv/opencv_3rdparty/raw/dnn_samples_face_detector_20170830"
# A copy of OpenCV's prototxt, from a project under the MIT licence.
FACE = f"{RAW}/chandrikadeb7/Face-Mask-Detection/7e500749401bad4bb338790fbdb89b58e41ef2d9/face_detector"

MODELS = {
    "yolo-fastest-1.1": Model(
        Download(
            f"{FASTEST}/yolo-fastest-1.1.cfg", "sha256:f6df5775c1e862998cf69046eba9265be3ae84dfe8b2caab7529823f0795bf70"
        ),
        Download(
            f"{FASTEST}/yolo-fastest-1.1.weights",
            "sha256:1c445c42bbd6df63edea2cc69f99667b5650d663ca11e34b116240740cd42890",
        ),
        COCO,
        "COCO at 320x320, by dog-qiuqiu",
        YOLO_LICENCE,
    ),
    "yolo-fastest-1.1-xl": Model(
        Download(
            f"{FASTEST}/yolo-fastest-1.1-xl.cfg",
            "sha256:c458427acc4fbeabceff4528ef7b65b066c0308ce599460f8ba299eba63abad3",
        ),
        Download(
            f"{FASTEST}/yolo-fastest-1.1-xl.weights",
            "sha256:fac5fb41786c1f38f04972a658443b189f48720d7d117f9a044100e98a35b0c5",
        ),
        COCO,
        "COCO at 320x320, by dog-qiuqiu",
        YOLO_LICENCE,
    ),
    "yolov4-tiny": Model(
        None,
        Download(f"{DARKNET_RELEASE}/yolov4-tiny.weights", "sha1:451caaab22fb9831aa1a5ee9b5ba74a35ffa5dcb"),
        COCO,
        "COCO at 416x416, by Alexey Bochkovskiy",
        YOLO_LICENCE,
    ),
    "yolov4": Model(
        Download(
            f"{DARKNET_CFGS}/yolov4.cfg", "sha256:a6d0f8e5c62cc8378384f75a8159b95fa2964d4162e33351b00ac82e0fc46a34"
        ),
        Download(f"{DARKNET_RELEASE}/yolov4.weights", "sha1:0143deb6c46fcc7f74dd35bf3c14edc3784e99ee"),
        COCO,
        "COCO at 608x608, by Alexey Bochkovskiy",
        YOLO_LICENCE,
    ),
    "yolov3": Model(
        Download(
            f"{DARKNET_CFGS}/yolov3.cfg", "sha256:370c7b08d2350fd105a79af9b106c02217d659cd2a5c1e8319a65fa4ced610fa"
        ),
        Download("https://pjreddie.com/media/files/yolov3.weights", "sha1:520878f12e97cf820529daea502acca380f1cb8e"),
        COCO,
        "COCO at 416x416, by Joseph Redmon",
        YOLO_LICENCE,
    ),
    "opencv-face": Model(
        Download(f"{FACE}/deploy.prototxt", "sha256:f62621cac923d6f37bd669298c428bb7ee72233b5f8c3389bb893e35ebbcf795"),
        Download(
            f"{OPENCV_FACE}/res10_300x300_ssd_iter_140000.caffemodel", "sha1:15aa726b4d46d9f023526d85537db81cbc8dd566"
        ),
        ("background", "face"),
        "Faces at 300x300, by OpenCV",
        "None stated for the weights",
        caffe_mean=(104, 177, 123),
    ),
}


def _is_intact(path: Path, file: Download) -> bool:
    algorithm, _, digest = file.checksum.partition(":")
    with reporting(path), path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest() == digest


def _from_folder(folder: Path, file: Download) -> Path:
    """The file is used where it lies, so the folder may be read-only."""
    path = folder / file.name
    if not path.is_file():
        raise DarknetError(f"{MIRROR} is {folder}, which has no {file.name}. Save {file.url} there")
    if not _is_intact(path, file):
        raise DarknetError(f"{path} is cut off or is another file: its checksum is wrong. Save {file.url} in its place")
    return path


def _download(url: str, file: Download, path: Path) -> None:
    """Only a whole file with the right checksum ever gets the name `path`."""
    import pooch
    import requests

    advice = f"Try again, or save {file.url} as {path}, or in a folder that {MIRROR} names"
    log.info("Downloading %s, once.", url)
    pooch.get_logger().setLevel(logging.WARNING)
    with reporting(path, "write"):
        try:
            pooch.retrieve(url, file.checksum, path.name, path.parent, progressbar=sys.stderr.isatty())
        except requests.HTTPError as error:
            raise DarknetError(f"cannot download {url}: {error}. {advice}") from None
        except requests.RequestException:
            raise DarknetError(f"cannot download {url}: there is no connection, or it broke. {advice}") from None
        except ValueError:
            raise DarknetError(f"{url} is cut off or is another file: its checksum is wrong. {advice}") from None


def fetch(file: Download) -> Path:
    """A checked copy of a published file."""
    mirror = os.environ.get(MIRROR, "")
    if mirror and not mirror.lower().startswith(("http://", "https://")):
        return _from_folder(Path(mirror).expanduser(), file)
    path = output.cache_folder() / "published" / file.name
    if not (path.is_file() and _is_intact(path, file)):
        _download(f"{mirror.rstrip('/')}/{file.name}" if mirror else file.url, file, path)
    return path
