"""`rrlab lab`."""

import os
import shutil
from pathlib import Path

import click

from rrlab.bundled import NOTEBOOKS
from rrlab.cli.options import FOLDER

FIRST_NOTEBOOK = "01-tour.ipynb"


@click.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "--folder",
    type=FOLDER,
    default="rrlab-notebooks",
    show_default=True,
    help="Where your copies of the notebooks are kept.",
)
@click.argument("jupyter_options", nargs=-1, type=click.UNPROCESSED)
def lab(folder: Path, jupyter_options: tuple[str, ...]) -> None:
    """Open JupyterLab on the first notebook.

    Notebooks that the folder lacks are copied into it; those that it has are left alone. Other options, such as
    --no-browser or --port=8890, go to JupyterLab.
    """
    from jupyterlab.labapp import LabApp

    from rrlab.files import atomic_folder, list_folder

    present = {entry.name.lower() for entry in list_folder(folder)} if folder.is_dir() else set()
    if lacking := [each for each in NOTEBOOKS.glob("*.ipynb") if each.name.lower() not in present]:
        with atomic_folder(folder) as staging:
            for notebook in lacking:
                if not os.path.lexists(folder / notebook.name):
                    shutil.copyfile(notebook, staging / notebook.name)  # not its mode: an install may be read-only

    defaults = {"--ServerApp.root_dir": folder.absolute(), "--LabApp.default_url": f"/lab/tree/{FIRST_NOTEBOOK}"}
    given = {option.partition("=")[0] for option in jupyter_options}
    options = [f"{key}={value}" for key, value in defaults.items() if key not in given]
    LabApp.launch_instance([*options, *jupyter_options])  # type: ignore[no-untyped-call]
