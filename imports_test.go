package oncelog_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/oncelog/oncelog"

// layers lists packages from the top down. One may import only from its own line and those
// below. Helpers that are not listed, such as codecs and test rigs, are not checked.
var layers = []string{
	"cmd/oncelog",
	"oncelogtest",
	"server client",
	".",
	"internal/serve/kafka internal/serve/rpc internal/serve/rest internal/serve/console internal/node/membership internal/bridge",
	"internal/broker",
	"internal/engine/cluster",
	"internal/machine/txn",
	"internal/machine/group",
	"internal/machine/meta internal/machine/partition internal/machine/idset",
	"internal/node/timekeeper internal/storage/cleaner internal/storage/idstore internal/storage/segment internal/storage/txnindex",
	"internal/shard",
	"internal/storage/journal",
	"internal/storage/batch internal/model/record internal/base/settings internal/storage/datadir internal/security/acl internal/security/auth internal/security/certs",
	"internal/base/vfs internal/base/fault internal/base/budget",
}

func goList(t *testing.T, args ...string) []string {
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func layerOf(path string) int {
	name := strings.TrimPrefix(strings.TrimPrefix(path, module), "/")
	if name == "" {
		name = "."
	}
	return slices.IndexFunc(layers, func(line string) bool { return slices.Contains(strings.Fields(line), name) })
}

func TestImportsPointDown(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		paths := strings.Fields(line)
		from := layerOf(paths[0])
		for _, imported := range paths[1:] {
			if to := layerOf(imported); strings.HasPrefix(imported, module) && to >= 0 && to < from {
				t.Errorf("%s imports %s, which is above it", paths[0], imported)
			}
		}
	}
}

func TestTheLibraryLinksNoServerCode(t *testing.T) {
	for _, path := range goList(t, "-deps", ".") {
		for _, heavy := range []string{"grpc", "connectrpc", "protobuf", "prometheus", "raft", "franz-go", "cobra", "net/http", "internal/serve/console"} {
			if strings.Contains(path, heavy) {
				t.Errorf("the library links %s", path)
			}
		}
	}
}
