"""Caffe's files, read by the protobuf library from the part of their format that we use."""

import functools
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.errors import DarknetError, extra
from darknet_py.files import read_text, reporting

MAX_TEXT, MAX_BINARY = 16 << 20, 2**31 - 1  # bytes. The second is protobuf's own limit

# A field is `name:number:type`, with `*` if it repeats and `=default`. An enum is its values from 0, with gaps left
# empty. Packed floats are declared as bytes, which NumPy takes whole.
_V1_TYPES = (
    "NONE|ACCURACY|BNLL|CONCAT|CONVOLUTION|DATA|DROPOUT|EUCLIDEAN_LOSS|FLATTEN|HDF5_DATA|HDF5_OUTPUT|IM2COL|IMAGE_DATA|"
    "INFOGAIN_LOSS|INNER_PRODUCT|LRN|MULTINOMIAL_LOGISTIC_LOSS|POOLING|RELU|SIGMOID|SOFTMAX|SOFTMAX_LOSS|SPLIT|TANH|"
    "WINDOW_DATA|ELTWISE|POWER|SIGMOID_CROSS_ENTROPY_LOSS|HINGE_LOSS|MEMORY_DATA|ARGMAX|THRESHOLD|DUMMY_DATA|SLICE|MVN|"
    "ABSVAL|SILENCE|CONTRASTIVE_LOSS|EXP|DECONVOLUTION"
)
_ENGINE, _PHASE, _AXES = "DEFAULT|CAFFE|CUDNN", "TRAIN|TEST", "axis:1:int32=1 num_axes:2:int32=1"
_OLD_TRANSFORM = "scale:2:float=1 mean_file:3:string crop_size:5:uint32 mirror:6:bool"
_BASE = "base:1:float=-1 scale:2:float=1 shift:3:float"
# The options of each type of layer: their field's number in a `layer` and in the older `layers`, and their own fields.
_OPTIONS = {
    "accuracy": (102, 27, "top_k:1:uint32 axis:2:int32 ignore_label:3:int32"),
    "batch_norm": (139, 0, "use_global_stats:1:bool moving_average_fraction:2:float eps:3:float=1e-5"),
    "bias": (141, 0, f"{_AXES} filler:3:Filler"),
    "concat": (104, 9, "concat_dim:1:uint32=1 axis:2:int32=1"),
    "convolution": (106, 10, f"""num_output:1:uint32 bias_term:2:bool=true pad:3:uint32* kernel_size:4:uint32*
        group:5:uint32=1 stride:6:uint32* weight_filler:7:Filler bias_filler:8:Filler pad_h:9:uint32 pad_w:10:uint32
        kernel_h:11:uint32 kernel_w:12:uint32 stride_h:13:uint32 stride_w:14:uint32 engine:15:{_ENGINE} axis:16:int32=1
        force_nd_im2col:17:bool dilation:18:uint32*"""),
    "crop": (144, 0, "axis:1:int32=2 offset:2:uint32*"),
    "data": (107, 11, f"""source:1:string {_OLD_TRANSFORM} batch_size:4:uint32 rand_skip:7:uint32 backend:8:LEVELDB|LMDB
        force_encoded_color:9:bool prefetch:10:uint32"""),
    "dropout": (108, 12, "dropout_ratio:1:float=0.5"),
    "eltwise": (110, 24, "operation:1:PROD|SUM|MAX=SUM coeff:2:float* stable_prod_grad:3:bool"),
    "elu": (140, 0, "alpha:1:float=1"),
    "exp": (111, 41, _BASE),
    "flatten": (135, 0, "axis:1:int32=1 end_axis:2:int32=-1"),
    "hinge_loss": (114, 29, "norm:1:|L1|L2"),
    "image_data": (115, 15, f"""source:1:string {_OLD_TRANSFORM} batch_size:4:uint32=1 rand_skip:7:uint32 shuffle:8:bool
        new_height:9:uint32 new_width:10:uint32 is_color:11:bool=true root_folder:12:string"""),
    "inner_product": (117, 17, """num_output:1:uint32 bias_term:2:bool=true weight_filler:3:Filler bias_filler:4:Filler
        axis:5:int32=1 transpose:6:bool"""),
    "input": (143, 0, "shape:1:Shape*"),
    "log": (134, 0, _BASE),
    "loss": (101, 42, "ignore_label:1:int32 normalize:2:bool normalization:3:FULL|VALID|BATCH_SIZE|NONE=VALID"),
    "lrn": (118, 18, f"""local_size:1:uint32=5 alpha:2:float=1 beta:3:float=0.75
        norm_region:4:ACROSS_CHANNELS|WITHIN_CHANNEL k:5:float=1 engine:6:{_ENGINE}"""),
    "memory_data": (119, 22, "batch_size:1:uint32 channels:2:uint32 height:3:uint32 width:4:uint32"),
    "mvn": (120, 34, "normalize_variance:1:bool=true across_channels:2:bool eps:3:float=1e-9"),
    "pooling": (121, 19, f"""pool:1:MAX|AVE|STOCHASTIC kernel_size:2:uint32 stride:3:uint32=1 pad:4:uint32
        kernel_h:5:uint32 kernel_w:6:uint32 stride_h:7:uint32 stride_w:8:uint32 pad_h:9:uint32 pad_w:10:uint32
        engine:11:{_ENGINE} global_pooling:12:bool round_mode:13:CEIL|FLOOR"""),
    "power": (122, 21, "power:1:float=1 scale:2:float=1 shift:3:float"),
    "prelu": (131, 0, "filler:1:Filler channel_shared:2:bool"),
    "relu": (123, 30, f"negative_slope:1:float engine:2:{_ENGINE}"),
    "reshape": (133, 0, "shape:1:Shape axis:2:int32 num_axes:3:int32=-1"),
    "scale": (142, 0, f"{_AXES} filler:3:Filler bias_term:4:bool bias_filler:5:Filler"),
    "sigmoid": (124, 38, f"engine:1:{_ENGINE}"),
    "slice": (126, 31, "slice_dim:1:uint32=1 slice_point:2:uint32* axis:3:int32=1"),
    "softmax": (125, 39, f"engine:1:{_ENGINE} axis:2:int32=1"),
    "tanh": (127, 37, f"engine:1:{_ENGINE}"),
    "threshold": (128, 25, "threshold:1:float"),
    "transform": (100, 36, """scale:1:float=1 mirror:2:bool crop_size:3:uint32 mean_file:4:string mean_value:5:float*
        force_color:6:bool force_gray:7:bool"""),
}  # fmt: skip
_MESSAGES = {
    **{name: fields for name, (*_, fields) in _OPTIONS.items()},
    "Shape": "dim:1:int64*",
    "Blob": """num:1:int32 channels:2:int32 height:3:int32 width:4:int32 data:5:bytes* shape:7:Shape
        double_data:8:bytes*""",
    "Datum": "channels:1:int32 height:2:int32 width:3:int32 data:4:bytes label:5:int32 encoded:7:bool",
    "Filler": """type:1:string=constant value:2:float min:3:float max:4:float=1 mean:5:float std:6:float=1
        sparse:7:int32=-1 variance_norm:8:FAN_IN|FAN_OUT|AVERAGE""",
    "State": f"phase:1:{_PHASE}=TEST level:2:int32 stage:3:string*",
    "Rule": f"phase:1:{_PHASE} min_level:2:int32 max_level:3:int32 stage:4:string* not_stage:5:string*",
    "Spec": "name:1:string share_mode:2:STRICT|PERMISSIVE lr_mult:3:float=1 decay_mult:4:float=1",
    "Layer": f"""name:1:string type:2:string bottom:3:string* top:4:string* loss_weight:5:float* param:6:Spec*
        blobs:7:Blob* include:8:Rule* exclude:9:Rule* phase:10:{_PHASE} propagate_down:11:bool* """
    + " ".join(f"{name}_param:{number}:{name}" for name, (number, _, _) in _OPTIONS.items()),
    "OldLayer": f"""bottom:2:string* top:3:string* name:4:string type:5:{_V1_TYPES} blobs:6:Blob* blobs_lr:7:float*
        weight_decay:8:float* include:32:Rule* exclude:33:Rule* loss_weight:35:float* param:1001:string* """
    + " ".join(f"{name}_param:{number}:{name}" for name, (_, number, _) in _OPTIONS.items() if number),
    "Net": """name:1:string layers:2:OldLayer* input:3:string* input_dim:4:int32* force_backward:5:bool state:6:State
        debug_info:7:bool input_shape:8:Shape* layer:100:Layer*""",
    "Solver": """train_net:1:string test_net:2:string* test_iter:3:int32* test_interval:4:int32 base_lr:5:float
        display:6:int32 max_iter:7:int32 lr_policy:8:string gamma:9:float power:10:float momentum:11:float
        weight_decay:12:float stepsize:13:int32 snapshot:14:int32 snapshot_prefix:15:string snapshot_diff:16:bool
        solver_mode:17:CPU|GPU device_id:18:int32 test_compute_loss:19:bool random_seed:20:int64=-1
        train_net_param:21:Net test_net_param:22:Net* debug_info:23:bool net:24:string net_param:25:Net
        train_state:26:State test_state:27:State* snapshot_after_train:28:bool regularization_type:29:string=L2
        solver_type:30:SGD|NESTEROV|ADAGRAD|RMSPROP|ADADELTA|ADAM delta:31:float=1e-8 test_initialization:32:bool
        average_loss:33:int32 stepvalue:34:int32* clip_gradients:35:float=-1 iter_size:36:int32=1
        snapshot_format:37:HDF5|BINARYPROTO rms_decay:38:float=0.99 momentum2:39:float=0.999 type:40:string
        layer_wise_reduce:41:bool weights:42:string*""",
}


def _protobuf(module: str) -> Any:
    return extra(f"google.protobuf.{module}", "caffe")


@functools.cache
def _classes() -> dict[str, Any]:
    file = _protobuf("descriptor_pb2").FileDescriptorProto(name="caffe.proto", package="caffe")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, number, kind, many, default in re.findall(r"(\w+):(\d+):([\w|]+)(\*?)=?(\S*)", fields):
            field = message.field.add(name=key, number=int(number), label=3 if many else 1)
            if "|" in kind:
                enum = message.enum_type.add(name=key.title())
                for i, value in (pair for pair in enumerate(kind.split("|")) if pair[1]):
                    enum.value.add(name=value, number=i)
                field.type, field.type_name = field.TYPE_ENUM, f".caffe.{name}.{enum.name}"
            elif kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".caffe.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if default:
                field.default_value = default
    pool = _protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file)
    return {
        name: _protobuf("message_factory").GetMessageClass(pool.FindMessageTypeByName(f"caffe.{name}"))
        for name in _MESSAGES
    }


def new_message(kind: str, **fields: Any) -> Any:
    return _classes()[kind](**fields)


def read_prototxt(path: Path, kind: str, lenient: bool = False) -> Any:
    """If `lenient`, fields that the schema lacks are skipped."""
    text_format = _protobuf("text_format")
    try:
        return text_format.Merge(read_text(path, MAX_TEXT), new_message(kind), allow_unknown_field=lenient)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise DarknetError(f"{path}:{str(error)[:300]}") from None


def parse_binary(data: bytes, kind: str, source: object) -> Any:
    try:
        return _classes()[kind].FromString(data)
    except _protobuf("message").DecodeError:
        raise DarknetError(f"{source} is cut off, or is not one of Caffe's binary files") from None


def read_binary(path: Path, kind: str) -> Any:
    with reporting(path):
        if path.stat().st_size > MAX_BINARY:
            raise DarknetError(f"{path} is over protobuf's limit of 2 GB")
        return parse_binary(path.read_bytes(), kind, path)


def blob_array(blob: Any, source: object) -> Host:
    data, kind = (b"".join(blob.double_data), "<f8") if blob.double_data else (b"".join(blob.data), "<f4")
    shape = list(blob.shape.dim) if blob.HasField("shape") else [blob.num, blob.channels, blob.height, blob.width]
    if len(shape) > 4 or min(shape, default=1) < 1 or math.prod(shape) * np.dtype(kind).itemsize != len(data):
        raise DarknetError(f"{source} is damaged: an array of shape {shape[:8]} has {len(data)} bytes")
    return np.frombuffer(data, kind).reshape(shape)
