ARG BASE_IMAGE=ubuntu:24.04
FROM ${BASE_IMAGE}
USER root

ARG APT_PACKAGES="build-essential ca-certificates ccache git python3-dev python3-venv" PYTHON_VERSION=
COPY install-python.sh install-torch.sh /opt/gpulane-image/
RUN sh /opt/gpulane-image/install-python.sh
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:${PATH}

ARG TORCH_VERSION= TORCH_INDEX_URL=
RUN sh /opt/gpulane-image/install-torch.sh cpu

# An older pip cannot make editable installs with a recent setuptools.
ARG PIP_PACKAGES="ninja numpy pip>=25.3 pytest setuptools wheel"
RUN if [ -n "${PIP_PACKAGES}" ]; then python -m pip install --no-cache-dir ${PIP_PACKAGES}; fi
