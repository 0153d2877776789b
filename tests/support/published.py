"""A tiny detector that stands in for a published one."""

import hashlib

import darknet_py as dn
from darknet_py.conversion import output, published

NAME = "tiny-yolo"
CFG = (
    "[net] batch=4 width=32 height=32 channels=3 max_batches=500000 burn_in=1000 policy=steps steps=400000 scales=.1 "
    "[convolutional] filters=8 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky [maxpool] size=4 stride=4 "
    "[convolutional] filters=20 size=1 activation=linear [yolo] classes=5 num=2 anchors=8,8,16,16"
)
CLASSES = "ant", "bee", "cat", "dog", "elk"


def publish(folder, monkeypatch, host, text=CFG):
    """Write the model's files into `folder`, and list it as if `host` served them."""
    folder.mkdir()
    cfg, weights = folder / f"{NAME}.cfg", folder / f"{NAME}.weights"
    cfg.write_text("\n".join(text.split()) + "\n")
    dn.save_weights(dn.load_network(cfg, gpu=False, seed=5), weights)
    files = [
        published.Download(f"{host}/{path.name}", f"{kind}:{hashlib.new(kind, path.read_bytes()).hexdigest()}")
        for path, kind in ((cfg, "sha256"), (weights, "sha1"))
    ]
    monkeypatch.setitem(published.MODELS, NAME, published.Model(*files, CLASSES, "a test", "none"))
    monkeypatch.setattr(output, "cache_folder", lambda: folder.parent / "cache")
    monkeypatch.delenv(published.MIRROR, raising=False)
    return folder
