from argparse import Namespace

from darknet_py.cli.common import print_json, print_table


def devices(args: Namespace) -> None:
    """List the OpenCL devices and their limits, or say what to install."""
    from darknet_py.device.opencl.platforms import INSTALL, choose_device, describe, list_devices, read_limits

    records = []
    for i, device in enumerate(list_devices()):
        limits = read_limits(device)
        records.append(
            {
                "device": i,
                "default": device == choose_device(None),
                "name": describe(device),
                "units": limits.units,
                "work_items": limits.items,
                "local_kb": limits.local >> 10,
                "memory_mb": limits.memory >> 20,
                "largest_buffer_mb": limits.buffer >> 20,
            }
        )
    if args.json:
        for record in records:
            print_json(record)
    elif records:
        rows = [list((record | {"default": "*" if record["default"] else ""}).values()) for record in records]
        heading = ["", "default", "name", "units", "work-items", "local KB", "memory MB", "largest buffer MB"]
        print_table([heading, *rows], left=(2,))
    else:
        print(INSTALL)
