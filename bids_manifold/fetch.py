"""`bids_manifold_fetch` downloads templates ahead of time."""

from collections.abc import Sequence

import click

from bids_manifold.cli import exit_status
from bids_manifold.console import messages
from bids_manifold.errors import NoMatchError
lazy from bids_manifold.cortex import resampling, templateflow, templates
lazy from bids_manifold.inputs import atlases


@click.command(context_settings={"help_option_names": ["--help", "-h"]})
@click.argument("atlas_names", metavar="[ATLAS]...", nargs=-1)
def command(atlas_names: tuple[str, ...]) -> None:
    """Fill $TEMPLATEFLOW_HOME for machines without a network.

    It fetches the spheres of every mesh, the default atlas for volumes, and each ATLAS, named as for --atlas.
    """
    wanted = []
    for typed in (atlases.DEFAULT_VOLUME_ATLAS, *atlas_names):
        found = [(name, space) for space in atlases.USUAL_SPACES if (name := atlases.templateflow_name(typed, space))]
        if not found:
            raise NoMatchError(f"TemplateFlow has no atlas {typed} in {' or '.join(atlases.USUAL_SPACES)}.")
        wanted += found
    with messages(verbose=False):
        for mesh in resampling.DENSITIES.keys() - {resampling.STANDARD}:
            for hemisphere in templates.HEMISPHERES:
                for name in resampling.sphere_files(mesh, hemisphere):
                    templateflow.template_file(name)
        for name, space in wanted:
            atlases.volume_atlas_file(name, space)
    print(f"The templates are in {templateflow.home()}. Set TEMPLATEFLOW_HOME to that folder where the jobs run.")


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(command, "bids_manifold_fetch", arguments)
