"""Caffe's files, read by the protobuf library."""

import functools
import math
import re
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.caffe_schema import MESSAGES
from darknet_py.errors import DarknetError, extra
from darknet_py.files import read_text, reporting

MAX_TEXT = 16 << 20  # bytes
MAX_BINARY = 2**31 - 1  # protobuf's own limit
FIELD = re.compile(r"(?P<name>\w+):(?:(?P<number>\d+):)?(?P<type>[\w|]+)(?P<repeats>\*?)=?(?P<default>\S*)")
FIRST_TEXT_NUMBER = 2000  # for the fields that are only read from text: past any that a binary file uses
RAW_TYPES = ("<f8", "<f4", "<f2")  # NVCaffe's raw_data_type


def _protobuf(module: str) -> Any:
    return extra(f"google.protobuf.{module}", "caffe")


def _add_field(message: Any, spec: re.Match[str]) -> None:
    field = message.field.add(name=spec["name"])
    field.number = int(spec["number"] or FIRST_TEXT_NUMBER + len(message.field))
    field.label = field.LABEL_REPEATED if spec["repeats"] else field.LABEL_OPTIONAL
    if "|" in spec["type"]:
        enum = message.enum_type.add(name=spec["name"].title())
        for number, value in enumerate(spec["type"].split("|")):
            if value:
                enum.value.add(name=value, number=number)
        field.type = field.TYPE_ENUM
        field.type_name = f".caffe.{message.name}.{enum.name}"
    elif spec["type"] in MESSAGES:
        field.type = field.TYPE_MESSAGE
        field.type_name = f".caffe.{spec['type']}"
    else:
        field.type = getattr(field, f"TYPE_{spec['type'].upper()}")
    if spec["default"]:
        field.default_value = spec["default"]


@functools.cache
def _descriptors() -> Any:
    file = _protobuf("descriptor_pb2").FileDescriptorProto(name="caffe.proto", package="caffe")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for spec in FIELD.finditer(fields):
            _add_field(message, spec)
    pool = _protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file)
    return pool


@functools.cache
def _message_class(kind: str) -> Any:
    return _protobuf("message_factory").GetMessageClass(_descriptors().FindMessageTypeByName(f"caffe.{kind}"))


def new_message(kind: str, **fields: Any) -> Any:
    return _message_class(kind)(**fields)


def read_prototxt(path: Path, kind: str, lenient: bool = False) -> Any:
    """If `lenient`, fields that the schema lacks are skipped."""
    text_format = _protobuf("text_format")
    try:
        return text_format.Merge(read_text(path, MAX_TEXT), new_message(kind), allow_unknown_field=lenient)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise DarknetError(f"{path}:{str(error)[:300]}") from None


def parse_binary(data: bytes, kind: str, source: object) -> Any:
    try:
        return _message_class(kind).FromString(data)
    except _protobuf("message").DecodeError:
        raise DarknetError(f"{source} is cut off, or is not one of Caffe's binary files") from None


def read_binary(path: Path, kind: str) -> Any:
    with reporting(path):
        if path.stat().st_size > MAX_BINARY:
            raise DarknetError(f"{path} is over protobuf's limit of 2 GB")
        return parse_binary(path.read_bytes(), kind, path)


def blob_array(blob: Any, source: object) -> Host:
    if blob.raw_data and blob.raw_data_type < len(RAW_TYPES):
        data, dtype = blob.raw_data, RAW_TYPES[blob.raw_data_type]
    elif blob.double_data:
        data, dtype = b"".join(blob.double_data), "<f8"
    else:
        data, dtype = b"".join(blob.data), "<f4"
    shape = list(blob.shape.dim) if blob.HasField("shape") else [blob.num, blob.channels, blob.height, blob.width]
    if not any(shape):  # a scalar's shape has no axes, and Caffe then writes none
        shape = [1]
    if len(shape) > 4 or min(shape) < 1 or math.prod(shape) * np.dtype(dtype).itemsize != len(data):
        raise DarknetError(f"{source} is damaged: an array of shape {shape[:8]} has {len(data)} bytes")
    return np.frombuffer(data, dtype).reshape(shape)


def read_array(path: Path) -> Host:
    """A .binaryproto, or a .npy file of numbers, which is never unpickled."""
    if path.suffix.lower() != ".npy":
        array = blob_array(read_binary(path, "Blob"), path)
    else:
        with reporting(path):
            try:
                array = np.array(np.lib.format.open_memmap(path, mode="r"))  # so no header can ask for more memory
            except (ValueError, OverflowError, SyntaxError, TokenError):
                raise DarknetError(f"{path} is cut off, or is not a .npy file of numbers") from None
    if array.dtype.kind not in "fiu" or not array.size or not np.isfinite(array).all():
        raise DarknetError(f"{path} must hold finite numbers")
    return array


def read_mean(path: Path) -> Host:
    """A mean image as (C, H, W). A file with a number for each channel gives (C, 1, 1)."""
    mean = read_array(path)
    if mean.ndim == 4:
        mean = mean[0]  # Caffe reads only the first image
    elif mean.ndim == 2:
        mean = mean[None]
    elif mean.ndim < 2:
        mean = mean.reshape(-1, 1, 1)
    if mean.ndim != 3:
        raise DarknetError(f"{path} must hold a mean of (channels, height, width), not {mean.shape}")
    return mean
