"""The command line turns options into settings, and errors into exit statuses."""

import atexit
import gc
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from bids_manifold import __version__
from bids_manifold.console import log, messages
from bids_manifold.errors import ManifoldError, UsageError
from bids_manifold.jobs import limited_threads
from bids_manifold.options import as_typed, flag
from bids_manifold.settings import OPTIONS, SUBMITTING, Settings, read_config
lazy from bids_manifold.workflow.invocation import run

LEVELS = ("participant", "group", "train", "all")
_ALIASES = {"nprocs": ["--n_cpus", "--n-cpus"], "source_dir": ["--events-dir"]}
_RESUMING = "Finished runs are kept, and the same command resumes."


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Read `--participant-label 01 02` as click's `--participant-label 01 --participant-label 02`."""
        lists = {
            name for param in self.params if isinstance(param, click.Option) and param.multiple for name in param.opts
        }
        repeated, open_list = [], None
        for previous, argument in zip(["", *args], args, strict=False):
            if re.match(r"--?[A-Za-z]|--$", argument):
                if previous in lists:
                    raise click.UsageError(f"{previous} needs at least one value.", ctx)
                open_list = argument.partition("=")[0] if argument.partition("=")[0] in lists else None
            elif open_list and previous != open_list:
                repeated.append(open_list)
            repeated.append(argument)
        return super().parse_args(ctx, repeated)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        groups = {name: option.group for name, option in OPTIONS.items()}
        for group, members in groupby(options, lambda param: groups.get(str(param.name), "Other")):
            rows = [(f"{param.opts[0]} {param.metavar or ''}".strip(), param.help or "") for param in members]
            with formatter.section(group):
                formatter.write_dl(rows)


def _option(name: str) -> click.Option:
    option, default = OPTIONS[name], getattr(Settings(), name)
    metavar = option.metavar or "|".join(option.choices)
    return click.Option(
        [*dict.fromkeys([flag(name), f"--{name}", *_ALIASES.get(name, [])]), name],
        is_flag=option.kind is bool,
        multiple=option.many,
        metavar=f"{metavar}..." if option.many else metavar,
        help=option.help + (f" Default: {as_typed(default)}." if default else ""),
    )


@click.command(
    cls=_Command,
    params=[_option(name) for name in OPTIONS],
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
)
@click.argument("bids_dir", type=click.Path(path_type=Path, readable=False))
@click.argument("output_dir", type=click.Path(path_type=Path, readable=False))
@click.argument("level", type=click.Choice(LEVELS))
@click.option("--config", type=Path, metavar="FILE.toml", help="Any of these settings; options win.")
@click.version_option(__version__, "--version", prog_name="bids_manifold", message="%(prog)s %(version)s")
@click.pass_context
def command(
    ctx: click.Context, bids_dir: Path, output_dir: Path, level: str, config: Path | None, **options: Any
) -> None:
    """Latent trajectories and context embeddings of preprocessed fMRI.

    \b
    train        fit the model to a sample of the runs
    participant  encode each participant's runs, training first if there is no model
    group        mean trajectories, dimensionality, classification and clusters
    all          the three in order
    """
    typed = {name: options[name] for name in options if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    saved = read_config(config) if config else {}
    # A typed option wins, so --executor local overrides a file's executor together with the settings of its jobs.
    kept_local = saved.get("executor") == "slurm" and typed.get("executor") == "local"
    if kept_local:
        saved = {name: value for name, value in saved.items() if name not in SUBMITTING}
    settings = Settings.from_values(saved | typed)
    with messages(settings.verbose), limited_threads(settings.nprocs):
        if kept_local:
            log.warning("With --executor local, the SLURM settings in %s are not used.", config)
        run(bids_dir, output_dir, level, settings)


def _terminate(number: int, _frame: object) -> None:
    """End at once, as after any kill. Unwinding would wait for the workers' tasks, which can take minutes."""
    with suppress(OSError):
        os.write(2, f"Terminated. {_RESUMING}\n".encode())  # The signal may have interrupted a write to sys.stderr.
    os._exit(128 + number)


@contextmanager
def _ended_by_sigterm() -> Iterator[None]:
    """Handle SIGTERM, because the first process of a container receives only the signals that it handles."""
    if threading.current_thread() is not threading.main_thread():  # Only the main thread may set a handler.
        yield
        return
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def exit_status(program: click.Command, name: str, arguments: Sequence[str] | None) -> int:
    """Run a command and return its exit status. An error is printed as one short message, without a traceback."""
    try:
        with _ended_by_sigterm():
            return program.main(arguments, prog_name=name, standalone_mode=False) or 0
    except click.UsageError as error:
        print(f"Error: {error.format_message()} See {name} --help.", file=sys.stderr)
        return UsageError.status
    except ManifoldError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.status
    except click.Abort:
        print(f"Interrupted. {_RESUMING}", file=sys.stderr)
        return 130


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(command, "bids_manifold", arguments)


def _skip_last_collection() -> None:
    # PyTorch's CUDA build loads Triton, which would print a page of warnings about objects that were never collected.
    if "triton" not in sys.modules:
        gc.freeze()


def program() -> int:
    """Run `main` as a whole process, and spare the garbage collector repeated walks through the libraries' objects."""
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    return main()
