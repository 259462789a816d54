#!/bin/sh
# Builds both images from the real files and runs the demo in each: as an ordinary user, with a read-only root,
# no home, no network and a 64 MB /tmp. Run it as root, with buildah, podman, runc, debootstrap and apptainer on PATH.
# The base is a stand-in made by debootstrap, so no image registry is needed. The templates are left out.
set -eu
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"

torch=$(grep '^torch==' containers/requirements.txt)
pip wheel --quiet --no-deps --wheel-dir "$work/wheels" "$torch+cpu" ||
    pip wheel --quiet --no-deps --wheel-dir "$work/wheels" --index-url https://download.pytorch.org/whl/cpu "$torch+cpu"
pip wheel --quiet --no-deps --wheel-dir "$work/wheels" $(grep -v -e '^#' -e '^torch==' containers/requirements.txt)

# Debian's own Python is too old, but it brings the libraries that a copy of this one links to.
debootstrap --variant=minbase --include=python3 bookworm "$work/root" >/dev/null
prefix=$(python -c 'import sys; print(sys.base_prefix)')
mkdir -p "$work/root$prefix"
cp -a "$prefix/." "$work/root$prefix"
chroot "$work/root" "$prefix/bin/python3" -m venv /usr/local
rm "$work"/root/var/cache/apt/archives/*.deb
printf '[storage]\ndriver="vfs"\ngraphroot="%s/store"\nrunroot="%s/run"\n' "$work" "$work" >"$work/storage.conf"
export CONTAINERS_STORAGE_CONF="$work/storage.conf" BUILDAH_ISOLATION=chroot
base=$(buildah from scratch)
buildah add --quiet "$base" "$work/root" /
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
buildah commit --quiet --rm "$base" localhost/base
buildah push --quiet localhost/base "docker-archive:$work/base.tar"
mkdir "$work/docker" "$work/apptainer" "$work/user"
chown 4321:4321 "$work/docker"
chown nobody "$work/apptainer" "$work/user"
chmod -R a+rX "$work/wheels" "$work/base.tar"

echo "== Dockerfile"
buildah build --quiet --pull-never --volume "$work/wheels:/mnt:ro" --tag localhost/bids_manifold \
    --build-arg BASE_IMAGE=localhost/base --build-arg WHEELS=/mnt --build-arg TEMPLATES=no .
podman --runtime runc run --rm --pull=never --ulimit nofile=4096:4096 --ulimit nproc=4096:4096 \
    --user 4321:4321 --passwd=false --network none --read-only --read-only-tmpfs=false --tmpfs /tmp:size=64m \
    --volume "$work/docker:/out" localhost/bids_manifold bids_manifold_demo /out
grep '"Type": "docker"' "$work/docker/surface/dataset_description.json"

echo "== singularity.def"
as_user() {
    setpriv --reuid nobody --regid nogroup --clear-groups env -i HOME="$work/user" APPTAINER_TMPDIR="$work/user" \
        APPTAINER_CONFIGDIR="$work/user/config" APPTAINER_CACHEDIR="$work/user/cache" \
        PATH="$(dirname "$(command -v apptainer)"):/usr/bin:/bin" "$@"
}
# That user may not be able to read the checkout.
mkdir "$work/source"
cp -r bids_manifold containers LICENSE pyproject.toml README.md singularity.def "$work/source"
chmod -R a+rX "$work/source"
cd "$work/source"
as_user apptainer --quiet build --sandbox --bind "$work/wheels:/mnt:ro" --build-arg BOOTSTRAP=docker-archive \
    --build-arg BASE_IMAGE="$work/base.tar" --build-arg WHEELS=/mnt --build-arg TEMPLATES=no \
    "$work/user/image" singularity.def >/dev/null
as_user apptainer run --containall --no-home --net --network none --bind "$work/apptainer:/out" \
    "$work/user/image" bids_manifold_demo /out
grep '"Type": "apptainer"' "$work/apptainer/surface/dataset_description.json"
echo "Both images ran the demo."
