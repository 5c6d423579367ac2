from gpulane.cli.preparing import preparing_command

image = preparing_command("Find each target's image, or build and push it.", with_builds=False)
