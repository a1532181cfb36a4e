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
	"internal/kafka internal/rpc internal/rest internal/console internal/control internal/bridge",
	"internal/broker",
	"internal/cluster",
	"internal/txn",
	"internal/group",
	"internal/meta internal/partition internal/idset",
	"internal/timekeeper internal/cleaner internal/idstore internal/segment internal/txnindex",
	"internal/shard",
	"internal/journal",
	"internal/batch internal/record internal/settings internal/datadir internal/acl internal/auth internal/certs",
	"internal/vfs internal/fault internal/budget",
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
		for _, heavy := range []string{"grpc", "connectrpc", "protobuf", "prometheus", "raft", "franz-go", "cobra", "net/http", "internal/console"} {
			if strings.Contains(path, heavy) {
				t.Errorf("the library links %s", path)
			}
		}
	}
}
