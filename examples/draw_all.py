"""Runs the examples that draw, and saves their pictures: `python examples/draw_all.py FOLDER`."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt

if __name__ == "__main__":
    plt.switch_backend("Agg")
    plt.show = lambda: None
    for script in sorted(Path(__file__).parent.glob("plot_*.py")):
        runpy.run_path(str(script), run_name="__main__")
        plt.savefig(Path(sys.argv[1]) / f"{script.stem.removeprefix('plot_')}.png", dpi=80)
        plt.close("all")
