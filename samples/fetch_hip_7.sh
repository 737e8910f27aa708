#!/bin/bash
# Unpacks the newest HIP 7 of Debian's experimental suite into FOLDER/root, and installs nothing.
#   fetch_hip_7.sh FOLDER
set -euo pipefail
folder=$(realpath -m "$1")
rm -rf "$folder"
mkdir -p "$folder"/{lists/partial,cache/archives/partial,packages}
touch "$folder/status"

mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
if [ -z "$mirror" ]; then
  echo >&2 "apt knows no Debian mirror. Run apt-get update first."
  exit 1
fi
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
printf "deb [signed-by=$keyring] %s %s main\n" "$mirror" sid "$mirror" experimental > "$folder/sources.list"
options=(-qq -t experimental -o "Dir::Etc::sourcelist=$folder/sources.list" -o Dir::Etc::sourceparts=-
  -o "Dir::State::lists=$folder/lists" -o "Dir::State::status=$folder/status" -o "Dir::Cache=$folder/cache"
  -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3)
apt-get "${options[@]}" -o APT::Default-Release= update

# The first dependency of a package whose name matches. The versions in these names move.
dependency() { apt-cache "${options[@]}" depends "$1" | sed -n "s/^ *Depends: \($2\)$/\1/p" | sed -n 1p; }
llvm=$(dependency libamd-comgr3 'libllvm.*')
cd "$folder/packages"
apt-get "${options[@]}" download libamdhip64-7 libamd-comgr3 libroctx64-4 "$llvm" \
  "$(dependency "$llvm" 'libxml2.*')" "$(dependency "$llvm" 'libz3.*')" libc6 libstdc++6 libgcc-s1
for package in *.deb; do dpkg-deb --extract "$package" "$folder/root"; done
