"""Keys of C Darknet and of OpenCV that no layer here reads. They are no mistakes, so they get no such warning."""

from darknet_py.cfg import Section
from darknet_py.errors import log

# They steer C Darknet's display, its use of CUDA or its tracker, or Darknet itself reads and then ignores them.
HARMLESS = {
    "seen", "max_epochs", "try_fix_nan", "max_chart_loss", "show_receptive_field",
    "use_cuda_graph", "loss_scale", "optimized_memory", "workspace_size_limit_mb", "dynamic_minibatch",
    "stream", "wait_stream", "dot",
    "track_history_size", "sim_thresh", "dets_for_track", "dets_for_show", "track_ciou_norm",
    "nms_threshold",  # OpenCV's, which the dnn module honours
}  # fmt: skip
# They change how C Darknet trains, and nothing in inference.
TRAINING_ONLY = (
    "gaussian_noise", "adversarial_lr", "attention", "mosaic_bound", "resize_step",
    "track", "augment_speed", "sequential_subdivisions", "seq_scales",
    "contrastive", "contrastive_jit_flip", "contrastive_color", "unsupervised",
    "weights_reject_freq", "equidistant_point", "badlabels_rejection_percentage", "num_sigmas_reject_badlabels",
    "burnin_update", "train_only_bn", "delta_normalizer",
)  # fmt: skip


def report_keys(section: Section, train: bool) -> None:
    """Once a section's layer is made: warn of the keys that should have had an effect, and had none."""
    unread = [key for key in TRAINING_ONLY if key not in section.asked]
    for key in section.among(*unread):
        if train:
            log.warning("%s: %s is not implemented, and training goes without it", section.where(key), key)
    section.report_unused(HARMLESS)
