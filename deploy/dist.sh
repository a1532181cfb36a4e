#!/usr/bin/env bash
# Builds static archives, .deb packages and their checksums. It needs GNU tar and dpkg-deb.
#   VERSION    the default comes from git
#   PLATFORMS  the default is linux and darwin, on amd64 and arm64
#   DIST       where to put them; the default is dist/
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

commit=$(git rev-parse --short HEAD 2>/dev/null || echo unknown)
version=${VERSION:-$(git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null || echo "0.0.0+$commit")}
version=${version#v}
dist=${DIST:-dist}
# With the commit's time on every file, the same commit gives the same bytes.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH CGO_ENABLED=0
umask 022

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$dist" "$stage/completions"
rm -f "$dist"/oncelog_* "$dist/SHA256SUMS"

build() { go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$1" ./cmd/oncelog; }

build "$stage/oncelog"
for shell in bash zsh fish; do
	"$stage/oncelog" completion "$shell" >"$stage/completions/oncelog.$shell"
done

# package BINARY ARCH
package() {
	local root=$stage/deb-$2
	install -D "$1" "$root/usr/bin/oncelog"
	install -Dm644 deploy/oncelog.service "$root/usr/lib/systemd/system/oncelog.service"
	install -Dm644 deploy/debian/default "$root/etc/default/oncelog"
	install -Dm644 LICENSE "$root/usr/share/doc/oncelog/copyright"
	cp -R README.md docs "$root/usr/share/doc/oncelog/"
	install -Dm644 "$stage/completions/oncelog.bash" "$root/usr/share/bash-completion/completions/oncelog"
	install -Dm644 "$stage/completions/oncelog.zsh" "$root/usr/share/zsh/vendor-completions/_oncelog"
	install -Dm644 "$stage/completions/oncelog.fish" "$root/usr/share/fish/vendor_completions.d/oncelog.fish"
	install -D -t "$root/DEBIAN" deploy/debian/{postinst,prerm}
	echo /etc/default/oncelog >"$root/DEBIAN/conffiles"
	sed "s/@VERSION@/$version/; s/@ARCH@/$2/; s/@SIZE@/$(du -sk --apparent-size "$root" | cut -f1)/" \
		deploy/debian/control >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$dist/oncelog_${version}_$2.deb" >/dev/null
}

for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	os=${platform%/*} arch=${platform#*/}
	name=oncelog_${version}_${os}_$arch
	echo "building $name" >&2
	mkdir "$stage/$name"
	GOOS=$os GOARCH=$arch build "$stage/$name/oncelog"
	cp -R LICENSE README.md docs "$stage/completions" "$stage/$name/"
	tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -cf - "$name" |
		gzip -n >"$dist/$name.tar.gz"
	if [[ $os == linux ]]; then
		package "$stage/$name/oncelog" "$arch"
	fi
done

cd "$dist"
sha256sum oncelog_* | tee SHA256SUMS
