#!/usr/bin/env bash
# Builds the test images on the engine at DOCKER_HOST, with no registry. They are laid out as the
# published ones are, with a virtual environment where those have conda's.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

packages=git,patch,python3,python3-asgiref,python3-pytest,python3-pytest-xdist,python3-sqlparse,tzdata
mmdebstrap --quiet --variant=essential --include=$packages \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt=force-unsafe-io bookworm "$root"

venv=/opt/miniconda3/envs/testbed
chroot "$root" /usr/bin/python3 -m venv --without-pip --system-site-packages $venv
printf '#!/bin/sh\nexec python -m pytest "$@"\n' >"$root$venv/bin/pytest"
chmod +x "$root$venv/bin/pytest"
mkdir "$root/opt/miniconda3/bin"
echo 'conda() { source /opt/miniconda3/envs/$2/bin/activate; }' >"$root/opt/miniconda3/bin/activate"
echo /testbed >"$(echo "$root$venv"/lib/python3*/site-packages)/testbed.pth"
tar -C "$root" -c . | docker import - memgym-test/base >/dev/null

"${PYTHON:-python3}" -m pip download --quiet --no-deps --no-binary Django --dest "$work" Django==4.1.3
container=$(docker run -di --network none memgym-test/base bash)
docker exec -i "$container" bash -ec '
    mkdir /testbed && cd /testbed && tar -xz --strip-components=1 --no-same-owner
    # The instance names a test by its docstring, in which this release still has a typo.
    sed -i s/ommitted/omitted/ tests/sitemaps_tests/test_http.py
    printf "__pycache__/\n*.egg-info/\n" > .gitignore
    git init -q && git config user.name test && git config user.email test@localhost
    git add -A && git -c gc.auto=0 commit -qm release && git gc -q && git commit -q --allow-empty -m setup
' <"$work"/[Dd]jango-4.1.3.tar.gz
docker commit "$container" swebench/sweb.eval.x86_64.django_1776_django-16255:latest >/dev/null
docker rm -f "$container" >/dev/null
