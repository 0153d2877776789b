"""A small project that has every kind of text file."""

FOLDER = "My Café"
DETECTOR = "[net] batch=2 max_batches=2 width=16 height=16 channels=3 [conv] filters=7 size=3 stride=4 [yolo] classes=2"
CLASSIFIER = "[net] batch=2 max_batches=2 width=8 height=8 channels=3 [conn] output=2 [softmax] tree=a.tree"
TEXT_MODEL = "[net] batch=2 max_batches=2 inputs=256 time_steps=3 [gru] output=256 [softmax]"
CAFFE_NET = """layer { name: "d" type: "Data" top: "x" top: "label" data_param { batch_size: 2 } }
layer { name: "i" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 2 } }
layer { name: "l" type: "SoftmaxWithLoss" bottom: "y" bottom: "label" }"""
IMAGES = [f"{FOLDER}/{name} {i}.JPG" for name in ("chat", "chien") for i in range(2)]
# By ending: the kinds in which letter case, blank lines or white space mean nothing.
FILES = {
    "detector.cfg": DETECTOR.replace(" ", "\n"),
    "classifier.cfg": CLASSIFIER.replace(" ", "\n"),
    "text.cfg": TEXT_MODEL.replace(" ", "\n"),
    "a.data": f"classes = 2\ntrain = {FOLDER}/all.list\nvalid = {FOLDER}/all.list\nnames = a.names",
    f"{FOLDER}/all.list": "\n".join(IMAGES),
    "a.names": "chat\nchien",
    "a.tree": "chat -1\nchien -1",
    f"{FOLDER}/set.yaml": "names:\n  0: chat\n  1: chien",
    **{image.replace("JPG", "txt"): f"{i // 2} 0.5 0.4 0.3 0.6\n0 0.2 0.2 0.1 0.2" for i, image in enumerate(IMAGES)},
    "solver.prototxt": 'net: "net.prototxt"\nbase_lr: 0.00001\nlr_policy: "fixed"\nmax_iter: 2',
    "net.prototxt": CAFFE_NET,
    "story.text": "déjà vu\n" * 9,
}
