"""The container engine: Docker, or Podman through its Docker socket."""
