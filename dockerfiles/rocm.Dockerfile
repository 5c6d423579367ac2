ARG TOOLKIT_VERSION=7.2
ARG BASE_IMAGE=rocm/dev-ubuntu-24.04:${TOOLKIT_VERSION}-complete
FROM ${BASE_IMAGE}
USER root

ARG APT_PACKAGES="build-essential ca-certificates ccache git python3-dev python3-venv" PYTHON_VERSION=
COPY install-python.sh install-torch.sh /opt/gpulane-image/
RUN sh /opt/gpulane-image/install-python.sh
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:/opt/rocm/bin:${PATH}

ARG TOOLKIT_VERSION TORCH_VERSION= TORCH_INDEX_URL=
RUN sh /opt/gpulane-image/install-torch.sh "rocm$(echo "${TOOLKIT_VERSION}" | cut -d . -f 1,2)"

# An older pip cannot make editable installs with a recent setuptools.
ARG PIP_PACKAGES="ninja numpy pip>=25.3 pytest setuptools wheel"
RUN if [ -n "${PIP_PACKAGES}" ]; then python -m pip install --no-cache-dir ${PIP_PACKAGES}; fi

# Last, so that the images of all architectures share every layer.
ARG PYTORCH_ROCM_ARCH
ENV PYTORCH_ROCM_ARCH=${PYTORCH_ROCM_ARCH}
