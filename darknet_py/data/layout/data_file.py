"""The layout that a .data file states."""

from darknet_py.cfg import Section
from darknet_py.data.layout.parts import Kind, Layout
from darknet_py.data.lists import data_names, find_named_file, named_file, stated_classes
from darknet_py.data.tree import role_of


def data_file_layout(options: Section, kind: Kind) -> Layout:
    """It has no parts if the file names no lists."""
    layout = Layout(options.path, options.path.name, is_data_file=True)
    if kind != "images":
        layout.names = data_names(options, "names", "labels")
        layout.path_labels = data_names(options, "labels", "names")
        layout.classes = stated_classes(options) or len(layout.names)
        layout.class_source = options.path if layout.classes else None
    name_files = [find_named_file(options, key) for key in ("names", "labels")]
    layout.inputs = {path.resolve() for path in name_files if path}
    for key in options.options:
        role = role_of(key)
        if not role:
            continue
        path = find_named_file(options, key)
        if path:
            layout.parts[role].append(path)
        elif role == "train" and options.raw("valid"):
            layout.missing_training = options  # scoring can do without it
        elif role != "test":
            named_file(options, key)
    return layout
