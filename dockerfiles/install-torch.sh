#!/bin/sh
# Installs torch into /opt/venv. $1 names the build, as PyTorch's wheel indexes do: cpu, cu130, rocm7.2.
set -eu

wheels=https://download.pytorch.org/whl
install() { /opt/venv/bin/python -m pip install --no-cache-dir --disable-pip-version-check "$@"; }

# Lets /opt/venv use the torch that a vendor's base image brings. Fails if there is none for this Python.
keep_the_base_images() {
  has_torch='import importlib.util as util, sys; sys.exit(not util.find_spec("torch"))'
  /opt/venv/bin/python -I -c "$has_torch" && return
  base=$(PATH=${PATH#/opt/venv/bin:} && command -v python3) || return
  "$base" -I -c "$has_torch" || return
  release='import sys; print(sys.version_info[:2])'
  [ "$("$base" -c "$release")" = "$(/opt/venv/bin/python -c "$release")" ] || return
  packages=$(/opt/venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  "$base" -c 'import site; print(f"import site; list(map(site.addsitedir, {site.getsitepackages()}))")' \
    >"$packages/base-image.pth"
  /opt/venv/bin/python -I -c "$has_torch"
}

if [ -z "$TORCH_VERSION" ] && keep_the_base_images; then
  echo "Keeping the base image's torch"
  exit
fi

case ${TORCH_VERSION:-latest} in
  none) ;;
  latest) install --upgrade --index-url "${TORCH_INDEX_URL:-$wheels/$1}" torch ;;
  nightly) install --upgrade --pre --index-url "${TORCH_INDEX_URL:-$wheels/nightly/$1}" torch ;;
  *.dev*) install --index-url "${TORCH_INDEX_URL:-$wheels/nightly/$1}" "torch==$TORCH_VERSION" ;;
  *.*.*) install --index-url "${TORCH_INDEX_URL:-$wheels/$1}" "torch==$TORCH_VERSION" ;;
  *) install --index-url "${TORCH_INDEX_URL:-$wheels/$1}" "torch==$TORCH_VERSION.*" ;;
esac
