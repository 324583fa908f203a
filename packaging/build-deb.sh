#!/usr/bin/env bash
# Builds the Debian packages into build/deb: the library, its headers, the command line, and the extension for
# each PostgreSQL 14 to 18 whose server headers are installed.
set -euo pipefail

cd "$(dirname "$0")/.."
umask 022
scripts/deps.sh stock debian

version=$(sed -n '/^version *= *"/{s/.*"\(.*\)".*/\1/p;q}' Cargo.toml)-1
architecture=$(dpkg --print-architecture)
libdir=lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)
maintainer="${DEBFULLNAME:-The waitscope authors} <${DEBEMAIL:-waitscope@example.org}>"
output=$PWD/build/deb
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$output" "$work/debian"
# dpkg-shlibdeps wants to be run in a source package.
touch "$work/debian/control"

# take PACKAGE PATH...: moves installed files into a package.
take() {
    local package=$1 path
    for path in "${@:2}"; do
        mkdir -p "$work/$package/${path%/*}"
        mv "$work/installed/$path" "$work/$package/$path"
    done
}

document() {
    local folder=$work/$1/usr/share/doc/$1 crate=waitscope changes
    [[ $1 != waitscope ]] || crate=waitscope-cli
    mkdir -p "$folder"
    { cat LICENSE; printf '\nThe notices of the Rust crates that are linked in are in crates.gz.\n'; } >"$folder/copyright"
    PYTHONPATH=scripts packaging/notices.py "$crate" | gzip -9n >"$folder/crates.gz"
    changes=$(<packaging/changelog)
    gzip -9n >"$folder/changelog.Debian.gz" <<<"${changes//@MAINTAINER@/"$maintainer"}"
}

# finish PACKAGE SECTION DEPENDS SUMMARY
finish() {
    local package=$1 section=$2 depends=$3 summary=$4 root=$work/$1 programs libraries=
    mkdir -p "$root/DEBIAN"
    mapfile -t programs < <(find "$root" -type f -perm -u+x ! -name '*.a')
    if ((${#programs[@]})); then
        strip --strip-unneeded "${programs[@]}"
        libraries=$(cd "$work" && dpkg-shlibdeps -O --ignore-missing-info --warnings=0 "${programs[@]}")
    fi
    find "$root" -type f \( -name '*.so*' -o -name '*.a' \) -exec chmod 644 {} +
    depends=$(printf '%s\n' "${libraries#shlibs:Depends=}" "$depends" | sed '/^$/d' | paste -sd , | sed 's/, */, /g')
    document "$package"
    cat >"$root/DEBIAN/control" <<CONTROL
Package: $package
Source: waitscope
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Depends: $depends
Section: $section
Priority: optional
Description: $summary
 waitscope times every wait of every PostgreSQL process, and keeps the record
 in shared memory that can be read when the server cannot answer.
CONTROL
    (cd "$root" && find . -type f ! -path './DEBIAN/*' -printf '%P\0' | xargs -0 md5sum >DEBIAN/md5sums)
    dpkg-deb --root-owner-group --build "$root" "$output" >/dev/null
    echo "built $output/${package}_${version}_$architecture.deb"
}

for headers in /usr/include/postgresql/1[4-8]/server/postgres.h; do
    major=$(cut -d / -f 5 <<<"$headers")
    rm -rf "$work/installed"
    scripts/install.py install --pg-config "/usr/lib/postgresql/$major/bin/pg_config" \
        --prefix /usr --libdir "$libdir" --destdir "$work/installed" >/dev/null
    take "postgresql-$major-waitscope" "usr/lib/postgresql/$major" "usr/share/postgresql/$major"
    finish "postgresql-$major-waitscope" database "postgresql-$major" "exact wait times for PostgreSQL $major"
done

take libwaitscope1 "usr/$libdir/libwaitscope.so.1"
mkdir "$work/libwaitscope1/DEBIAN"
echo "libwaitscope 1 libwaitscope1 (>= ${version%-*})" >"$work/libwaitscope1/DEBIAN/shlibs"
echo "activate-noawait ldconfig" >"$work/libwaitscope1/DEBIAN/triggers"
finish libwaitscope1 libs "" "library that times a process's waits"

take libwaitscope-dev usr/include "usr/$libdir"
finish libwaitscope-dev libdevel "libwaitscope1 (= $version)" "library that times a process's waits - development files"

take waitscope usr/bin
program=$work/waitscope/usr/bin/waitscope share=$work/waitscope/usr/share
mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
"$program" manual-pages "$share/man/man1"
gzip -9n "$share"/man/man1/*
"$program" completions bash >"$share/bash-completion/completions/waitscope"
"$program" completions zsh >"$share/zsh/vendor-completions/_waitscope"
"$program" completions fish >"$share/fish/vendor_completions.d/waitscope.fish"
install -D -m 644 -t "$work/waitscope/lib/systemd/system" packaging/waitscope-serve@.service
install -D -m 644 -t "$work/waitscope/usr/share/waitscope" packaging/alerts.yml packaging/grafana-dashboard.json
mkdir -p "$work/waitscope/usr/share/doc/waitscope"
# The manual, and what it links to.
cp -r --parents --no-preserve=mode README.md LICENSE docs examples/host.c examples/reader.py include "$work/waitscope/usr/share/doc/waitscope"
ln -s ../../waitscope "$work/waitscope/usr/share/doc/waitscope/packaging"
finish waitscope database "" "command line for PostgreSQL's exact wait times"
