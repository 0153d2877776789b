"""The command line, from a checkout: `python run.py --help`."""

from darknet_py.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
