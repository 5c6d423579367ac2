from gpulane.cli.preparing import preparing_command

build = preparing_command("Run the project's builds, and keep their artifacts.", with_builds=True)
