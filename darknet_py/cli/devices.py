from argparse import Namespace

from darknet_py.cli.common import print_json, print_table


def devices(args: Namespace) -> None:
    """List the OpenCL devices, or say what to install."""
    from darknet_py.gpu.platforms import INSTALL, choose_device, describe, list_devices

    records = [
        {
            "device": i,
            "default": device == choose_device(None),
            "name": describe(device),
            "units": device.max_compute_units,
            "memory_mb": device.global_mem_size >> 20,
            "largest_buffer_mb": device.max_mem_alloc_size >> 20,
        }
        for i, device in enumerate(list_devices())
    ]
    if args.json:
        for record in records:
            print_json(record)
    elif records:
        rows = [["*" if value is True else "" if value is False else value for value in r.values()] for r in records]
        print_table([["", "default", "name", "units", "memory MB", "largest buffer MB"], *rows], left=(2,))
    else:
        print(INSTALL)
