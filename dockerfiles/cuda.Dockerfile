ARG TOOLKIT_VERSION=13.0.2
ARG BASE_IMAGE=nvidia/cuda:${TOOLKIT_VERSION}-devel-ubuntu24.04
FROM ${BASE_IMAGE}
USER root

ARG APT_PACKAGES="build-essential ca-certificates ccache git python3-dev python3-venv" PYTHON_VERSION=
COPY install-python.sh install-torch.sh /opt/gpulane-image/
RUN sh /opt/gpulane-image/install-python.sh
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:${PATH}

ARG TOOLKIT_VERSION TORCH_VERSION= TORCH_INDEX_URL=
RUN sh /opt/gpulane-image/install-torch.sh "cu$(echo "${TOOLKIT_VERSION}" | cut -d . -f 1,2 | tr -d .)"

# An older pip cannot make editable installs with a recent setuptools.
ARG PIP_PACKAGES="ninja numpy pip>=25.3 pytest setuptools wheel"
RUN if [ -n "${PIP_PACKAGES}" ]; then python -m pip install --no-cache-dir ${PIP_PACKAGES}; fi

# Last, so that the images of all architectures share every layer.
ARG TORCH_CUDA_ARCH_LIST
ENV TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST}
