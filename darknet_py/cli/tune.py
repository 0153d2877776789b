from argparse import Namespace

from darknet_py.cli.bench import open_with_input, time_layers
from darknet_py.cli.common import print_json, print_table
from darknet_py.errors import log


def tune(args: Namespace) -> None:
    """Time the ways to run each convolution on an OpenCL device, and keep the fastest for later runs."""
    from darknet_py.device.opencl.kernels import OpenCL
    from darknet_py.device.opencl.problems import Problem
    from darknet_py.device.opencl.tuned import add_choice, path_for
    from darknet_py.device.opencl.tuner import tune_problem
    from darknet_py.progress import Bar

    args.gpu = True
    net, x = open_with_input(args)
    assert isinstance(net.dev, OpenCL)
    problems: dict[Problem, None] = {}
    net.dev.problems = problems
    time_layers(net, x)
    rt = OpenCL(net.dev.device, net.dev.limits, net.dev.workspace_images)
    del net  # its memory is needed
    log.info("Tuning on %s.", rt.describe())
    rows = []
    for problem in Bar(problems, unit="convolution", leave=False, disable=None):
        choice, seconds, untuned_seconds = tune_problem(rt, problem, args.train)
        add_choice(rt, problem, choice)  # at once, in case of Ctrl-C
        rows.append(
            {
                "input": f"{problem.conv.input.n}x{problem.conv.input}",
                "output": str(problem.conv.output),
                "updates": problem.updates,
                "winograd": choice.winograd,
                "tile": f"{choice.tile.rows}x{choice.tile.columns}x{choice.tile.depth}",
                "splits": choice.splits,
                "untuned_ms": round(1e3 * untuned_seconds, 4),
                "ms": round(1e3 * seconds, 4),
            }
        )
    if args.json:
        for row in rows:
            print_json(row)
    elif rows:
        print_table([[name.replace("_", " ") for name in rows[0]], *(list(row.values()) for row in rows)], left=())
    log.info("Stored %d choices in %s.", len(rows), path_for(rt, "choices"))
