"""The part of Caffe's format that we read, and of its common forks'.

A field is `name:type`, with `*` if it repeats and `=default`. An enum is its values from 0, with gaps left empty.
Only the fields that are read from binary files have a number, as `name:number:type`. The forks disagree on the numbers
of the others, so those are skipped there. Packed floats are declared as bytes, for NumPy to take whole.
"""

_V1_TYPES = (
    "NONE|ACCURACY|BNLL|CONCAT|CONVOLUTION|DATA|DROPOUT|EUCLIDEAN_LOSS|FLATTEN|HDF5_DATA|HDF5_OUTPUT|IM2COL|IMAGE_DATA|"
    "INFOGAIN_LOSS|INNER_PRODUCT|LRN|MULTINOMIAL_LOGISTIC_LOSS|POOLING|RELU|SIGMOID|SOFTMAX|SOFTMAX_LOSS|SPLIT|TANH|"
    "WINDOW_DATA|ELTWISE|POWER|SIGMOID_CROSS_ENTROPY_LOSS|HINGE_LOSS|MEMORY_DATA|ARGMAX|THRESHOLD|DUMMY_DATA|SLICE|MVN|"
    "ABSVAL|SILENCE|CONTRASTIVE_LOSS|EXP|DECONVOLUTION"
)
_ENGINE = "DEFAULT|CAFFE|CUDNN"
_PHASE = "TRAIN|TEST"
_AXES = "axis:int32=1 num_axes:int32=1"
_FILLERS = "weight_filler:Filler bias_filler:Filler"
_OLD_TRANSFORM = "scale:float=1 mean_file:string crop_size:uint32 mirror:bool"
_BASE = "base:float=-1 scale:float=1 shift:float"

# The options of each type of layer, which a layer holds as NAME_param.
_OPTIONS = {
    "accuracy": "top_k:uint32 axis:int32 ignore_label:int32",
    "batch_norm": f"""use_global_stats:bool moving_average_fraction:float eps:float=1e-5
        scale_bias:bool scale_filler:Filler bias_filler:Filler engine:{_ENGINE}""",
    "bias": f"{_AXES} filler:Filler",
    "concat": "concat_dim:uint32=1 axis:int32=1",
    "convolution": f"""num_output:uint32 bias_term:bool=true pad:uint32* kernel_size:uint32*
        group:uint32=1 stride:uint32* {_FILLERS} pad_h:uint32 pad_w:uint32
        kernel_h:uint32 kernel_w:uint32 stride_h:uint32 stride_w:uint32 engine:{_ENGINE} axis:int32=1
        force_nd_im2col:bool dilation:uint32*""",
    "crop": "axis:int32=2 offset:uint32*",
    "data": f"""source:string {_OLD_TRANSFORM} batch_size:uint32 rand_skip:uint32 backend:LEVELDB|LMDB
        force_encoded_color:bool prefetch:uint32""",
    "dropout": "dropout_ratio:float=0.5",
    "eltwise": "operation:PROD|SUM|MAX=SUM coeff:float* stable_prod_grad:bool",
    "elu": "alpha:float=1",
    "exp": _BASE,
    "flatten": "axis:int32=1 end_axis:int32=-1",
    "hinge_loss": "norm:|L1|L2",
    "image_data": f"""source:string {_OLD_TRANSFORM} batch_size:uint32=1 rand_skip:uint32 shuffle:bool
        new_height:uint32 new_width:uint32 is_color:bool=true root_folder:string""",
    "inner_product": f"""num_output:uint32 bias_term:bool=true {_FILLERS}
        axis:int32=1 transpose:bool""",
    "input": "shape:Shape*",
    "log": _BASE,
    "loss": "ignore_label:int32 normalize:bool normalization:FULL|VALID|BATCH_SIZE|NONE=VALID",
    "lrn": f"""local_size:uint32=5 alpha:float=1 beta:float=0.75
        norm_region:ACROSS_CHANNELS|WITHIN_CHANNEL k:float=1 engine:{_ENGINE}""",
    "memory_data": "batch_size:uint32 channels:uint32 height:uint32 width:uint32",
    "mvn": "normalize_variance:bool=true across_channels:bool eps:float=1e-9",
    "pooling": f"""pool:MAX|AVE|STOCHASTIC kernel_size:uint32 stride:uint32=1 pad:uint32
        kernel_h:uint32 kernel_w:uint32 stride_h:uint32 stride_w:uint32 pad_h:uint32 pad_w:uint32
        engine:{_ENGINE} global_pooling:bool round_mode:CEIL|FLOOR ceil_mode:bool=true""",
    "power": "power:float=1 scale:float=1 shift:float",
    "prelu": "filler:Filler channel_shared:bool",
    "relu": f"negative_slope:float engine:{_ENGINE}",
    "reshape": "shape:Shape axis:int32 num_axes:int32=-1",
    "scale": f"{_AXES} filler:Filler bias_term:bool bias_filler:Filler",
    "sigmoid": f"engine:{_ENGINE}",
    "slice": "slice_dim:uint32=1 slice_point:uint32* axis:int32=1",
    "softmax": f"engine:{_ENGINE} axis:int32=1",
    "tanh": f"engine:{_ENGINE}",
    "threshold": "threshold:float",
    "transform": """scale:float=1 mirror:bool crop_size:uint32 mean_file:string mean_value:float*
        force_color:bool force_gray:bool""",
    "argmax": "out_max_val:bool top_k:uint32=1 axis:int32",
    "clip": "min:float max:float",
    "contrastive_loss": "margin:float=1 legacy_version:bool",
    "embed": f"num_output:uint32 input_dim:uint32 bias_term:bool=true {_FILLERS}",
    "hdf5_data": "source:string batch_size:uint32 shuffle:bool",
    "infogain_loss": "source:string axis:int32=1",
    "reduction": "operation:|SUM|ASUM|SUMSQ|MEAN axis:int32 coeff:float=1",
    "spp": f"pyramid_height:uint32 pool:MAX|AVE|STOCHASTIC engine:{_ENGINE}",
    "swish": "beta:float=1",
    "tile": "axis:int32=1 tiles:int32",
    # SSD's, with the `clip` that OpenCV adds.
    "detection_output": """num_classes:uint32 share_location:bool=true background_label_id:int32 nms_param:Nms
        code_type:|CORNER|CENTER_SIZE|CORNER_SIZE variance_encoded_in_target:bool keep_top_k:int32=-1
        confidence_threshold:float clip:bool save_output_param:SaveOutput visualize:bool visualize_threshold:float
        save_file:string""",
    "norm": "across_spatial:bool=true scale_filler:Filler channel_shared:bool=true eps:float=1e-10",
    "permute": "order:uint32*",
    "prior_box": """min_size:float* max_size:float* aspect_ratio:float* flip:bool=true clip:bool variance:float*
        img_size:uint32 img_h:uint32 img_w:uint32 step:float step_h:float step_w:float offset:float=0.5""",
    # Other forks'. SegNet and PSPNet each have a BN, and SegNet and the YOLO converters each an Upsample.
    "bn": f"""bn_mode:LEARN|INFERENCE scale_filler:Filler shift_filler:Filler
        slope_filler:Filler bias_filler:Filler momentum:float eps:float=1e-5 frozen:bool engine:{_ENGINE}""",
    "interp": "height:int32 width:int32 zoom_factor:int32=1 shrink_factor:int32=1 pad_beg:int32 pad_end:int32",
    "shuffle_channel": "group:uint32=1",
    "upsample": """scale:uint32=2 scale_h:uint32 scale_w:uint32 pad_out_h:bool pad_out_w:bool upsample_h:uint32
        upsample_w:uint32""",
}  # fmt: skip
_LAYER_OPTIONS = " ".join(f"{name}_param:{name}" for name in _OPTIONS)

MESSAGES = {
    **_OPTIONS,
    "Nms": "nms_threshold:float=0.3 top_k:int32 eta:float=1",
    "SaveOutput": """output_directory:string output_name_prefix:string output_format:string label_map_file:string
        name_size_file:string num_test_image:uint32""",
    "Filler": """type:string=constant value:float min:float max:float=1 mean:float std:float=1 sparse:int32=-1
        variance_norm:FAN_IN|FAN_OUT|AVERAGE""",
    "State": f"phase:{_PHASE}=TEST level:int32 stage:string*",
    "Rule": f"phase:{_PHASE} min_level:int32 max_level:int32 stage:string* not_stage:string*",
    "Spec": "name:string share_mode:STRICT|PERMISSIVE lr_mult:float=1 decay_mult:float=1",
    "Shape": "dim:1:int64*",
    "Blob": """num:1:int32 channels:2:int32 height:3:int32 width:4:int32 data:5:bytes* shape:7:Shape
        double_data:8:bytes* raw_data_type:10:uint32 raw_data:12:bytes""",
    "Datum": "channels:1:int32 height:2:int32 width:3:int32 data:4:bytes label:5:int32 encoded:7:bool",
    "Layer": f"""name:1:string type:2:string bottom:3:string* top:4:string* blobs:7:Blob* loss_weight:float*
        param:Spec* include:Rule* exclude:Rule* phase:{_PHASE} propagate_down:bool* {_LAYER_OPTIONS}""",
    "OldLayer": f"""bottom:2:string* top:3:string* name:4:string type:5:{_V1_TYPES} blobs:6:Blob* blobs_lr:float*
        weight_decay:float* include:Rule* exclude:Rule* loss_weight:float* param:string* {_LAYER_OPTIONS}""",
    "Net": """layers:2:OldLayer* layer:100:Layer* name:string input:string* input_dim:int32* force_backward:bool
        state:State debug_info:bool input_shape:Shape*""",
    "Solver": """train_net:string test_net:string* test_iter:int32* test_interval:int32 base_lr:float
        display:int32 max_iter:int32 lr_policy:string gamma:float power:float momentum:float
        weight_decay:float stepsize:int32 snapshot:int32 snapshot_prefix:string snapshot_diff:bool
        solver_mode:CPU|GPU device_id:int32 test_compute_loss:bool random_seed:int64=-1
        train_net_param:Net test_net_param:Net* debug_info:bool net:string net_param:Net
        train_state:State test_state:State* snapshot_after_train:bool regularization_type:string=L2
        solver_type:SGD|NESTEROV|ADAGRAD|RMSPROP|ADADELTA|ADAM delta:float=1e-8 test_initialization:bool
        average_loss:int32 stepvalue:int32* clip_gradients:float=-1 iter_size:int32=1
        snapshot_format:HDF5|BINARYPROTO rms_decay:float=0.99 momentum2:float=0.999 type:string
        layer_wise_reduce:bool weights:string*""",
}
