from typing import Annotated

import typer

from gpulane.cli import options
from gpulane.cli.options import option


def shell(
    target: Annotated[
        str | None, option("NAME", "The target.  [default: the only one with an image]")
    ] = None,
    suite: Annotated[str | None, option("NAME", "Set this suite's variables, and run its `setup`.")] = None,
    image: Annotated[
        str | None, option("NAME@DIGEST", "Use exactly this image.  [default: the target's]")
    ] = None,
    gpus: Annotated[
        int | None, option("N", "How many GPUs to lease.  [default: 1, if there is one]", min=0)
    ] = None,
    command: Annotated[
        str | None, option("TEXT", "Run this shell command, and exit with its status.")
    ] = None,
    config: options.Config = None,
    out: options.Out = options.DEFAULT_OUT,
) -> None:
    """Open the container that a target's tests run in."""
    from gpulane.run.shell import ShellRequest, open_shell

    request = ShellRequest(
        target=target, suite=suite, image=image, gpus=gpus, command=command, config=config, out=out
    )
    raise typer.Exit(open_shell(request))
