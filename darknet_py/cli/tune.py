from argparse import Namespace

from darknet_py.cli.bench import open_with_input, time_layers
from darknet_py.cli.common import print_json, print_table
from darknet_py.errors import log


def tune(args: Namespace) -> None:
    """Time the ways to run each convolution on an OpenCL device, and keep the fastest for later runs."""
    from tqdm import tqdm

    from darknet_py.device.opencl.kernels import OpenCL
    from darknet_py.device.opencl.tuned import path_for, write_tuned
    from darknet_py.device.opencl.tuner import tune_job

    args.gpu = True
    net, x = open_with_input(args)
    assert isinstance(net.dev, OpenCL)
    jobs = net.dev.jobs = {}
    time_layers(net, x)
    rt, rows = OpenCL(net.dev.device, net.dev.limits, net.dev.workspace_images), []
    del net  # its memory is needed
    log.info("Tuning on %s.", rt.describe())
    for job in tqdm(jobs, unit="convolution", leave=False, disable=None):
        (m, tile, splits), seconds, untuned = result = tune_job(rt, job, args.train)
        write_tuned(rt, {job: result.choice})  # at once, in case of Ctrl-C
        p = job.patches
        what = {"input": f"{p.input.n}x{p.input}", "output": str(p.output), "updates": job.updates}
        how = {"winograd": m, "tile": f"{tile.rows}x{tile.columns}x{tile.depth}", "splits": splits}
        rows.append(what | how | {"untuned_ms": round(1e3 * untuned, 4), "ms": round(1e3 * seconds, 4)})
    if args.json:
        for row in rows:
            print_json(row)
    elif rows:
        print_table([[name.replace("_", " ") for name in rows[0]], *(list(row.values()) for row in rows)], left=())
    log.info("Stored %d choices in %s.", len(rows), path_for(rt))
