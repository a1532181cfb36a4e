#!/usr/bin/env bash
# Checks, outside the checkout, each way of getting oncelog: the archive, the .deb,
# `go install` from a git URL, and importing the library. It installs nothing on the system.
# The last two use the last commit, not the working tree.
set -euo pipefail
repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
arch=$(go env GOARCH)
work=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$work"' EXIT
cd "$work"
unset "${!ONCELOG_@}"
export CGO_ENABLED=0

# start BINARY runs a server on free ports, and points later commands at it.
start() {
	: >serve.log
	"$1" serve --data data --kafka 127.0.0.1:0 --http 127.0.0.1:0 2>serve.log &
	server=$!
	until grep -q msg=serving serve.log; do
		kill -0 "$server" 2>/dev/null || { cat serve.log; server=; exit 1; }
		sleep 0.05
	done
	ONCELOG_SERVER=$(grep -o 'http://[0-9.:]*' serve.log | head -1)
	export ONCELOG_SERVER
}

# main_job NAME BINARY stores a file, kills the server, and reads the same bytes back.
main_job() {
	rm -rf data
	start "$2"
	"$2" produce events "$repo/LICENSE"
	kill -KILL "$server"
	wait "$server" 2>/dev/null || true
	start "$2"
	"$2" consume events | cmp - "$repo/LICENSE"
	if command -v kcat >/dev/null; then
		kcat -C -e -q -t events -b "$(sed -n 's/.*msg=serving kafka=\([^ ]*\).*/\1/p' serve.log)" | cmp - "$repo/LICENSE"
	fi
	kill "$server"
	wait "$server"
	server=
	echo "ok: $1 ($("$2" version))"
}

PLATFORMS=linux/$arch DIST=$work/dist "$repo/deploy/dist.sh" >/dev/null
(cd dist && sha256sum --check --quiet SHA256SUMS)

mkdir archive
tar -xzf dist/*.tar.gz -C archive --strip-components=1
main_job "the archive" archive/oncelog

mkdir -p root/var/lib/dpkg/{info,updates}
touch root/var/lib/dpkg/status
PATH=$PATH:/usr/sbin:/sbin dpkg --root="$work/root" --log="$work/dpkg.log" --force-not-root --force-script-chrootless --install dist/*.deb >/dev/null
main_job "the .deb" root/usr/bin/oncelog

git clone --quiet "file://$repo" clone
(cd clone && GOBIN=$work/bin go install -trimpath ./cmd/oncelog)
main_job "go install" bin/oncelog

mkdir example
cd example
awk '/^```go/ { block = ""; inside = 1; next }
	/^```/ && inside { inside = 0; if (block ~ /package main/) { printf "%s", block; exit } }
	inside { block = block $0 "\n" }' ../clone/README.md >main.go
[[ -s main.go ]] || { echo "README.md has no Go example with package main" >&2; exit 1; }
go mod init example 2>/dev/null
go mod edit -require github.com/oncelog/oncelog@v0.0.0 -replace github.com/oncelog/oncelog=../clone
cp ../clone/go.sum .
go run -mod=mod -trimpath .
echo "ok: the README's example, in a new module"

(cd ../clone && GOOS=windows go build -trimpath .)
echo "ok: the library builds for Windows"
