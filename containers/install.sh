#!/bin/sh
# Fills either image, from a copy of the checkout.
#   TORCH      cpu; cuda for PyPI's build, which is for CUDA 13; or cuda12 for older cards and drivers
#   WHEELS     a folder of wheels, for a build without a package index
#   TEMPLATES  yes, or no for a build that cannot reach TemplateFlow
set -eu
cd "$(dirname "$0")/.."
export PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
[ -z "$WHEELS" ] || export PIP_NO_INDEX=1 PIP_FIND_LINKS="$WHEELS"

install_torch() {
    pip install --no-deps --index-url "https://download.pytorch.org/whl/$2" "$1+$2"
}

torch=$(grep '^torch==' containers/requirements.txt)
case "$TORCH" in
cpu) install_torch "$torch" cpu ;;
cuda12) torch=torch==2.14.1 && install_torch "$torch" cu126 ;; # Later releases have no build for CUDA 12.
cuda) ;;
*) echo "TORCH is cpu, cuda or cuda12, not $TORCH." >&2 && exit 64 ;;
esac
# This keeps a build that was installed above, and adds the libraries that it needs.
grep -v '^torch==' containers/requirements.txt | pip install --requirement /dev/stdin "$torch"
pip install --no-deps --no-build-isolation .
pip check

mkdir -p "$TEMPLATEFLOW_HOME"
[ "$TEMPLATES" = no ] || bids_manifold_fetch
chmod -R a+rX "$TEMPLATEFLOW_HOME"

mkdir -p /opt/bids_manifold
install -m 755 containers/start.sh /opt/bids_manifold/start
echo "bids_manifold:$(bids_manifold --version | cut -d ' ' -f 2)-$TORCH" >/opt/bids_manifold/tag
chmod -R a+rX /opt/bids_manifold
