package oncelog_test

import (
	"cmp"
	"os/exec"
	"strings"
	"testing"
)

const module = "github.com/oncelog/oncelog"

// layers lists folders from the top down. A package belongs to the longest folder that holds it, and
// may import only from that folder and from the lines below.
var layers = []string{
	"test internal/testkit",
	"cmd examples",
	"oncelogtest",
	"server client",
	".",
	"internal/serve internal/apiclient internal/backend",
	"internal/protoconv",
	"internal/mirror",
	"internal/broker",
	"internal/node",
	"internal/repair",
	"internal/engine internal/machine internal/files",
	"internal/storage internal/security",
	"internal/shard",
	"internal/model api",
	"internal/base",
}

func goList(t *testing.T, args ...string) []string {
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// layerOf returns a package's folder and the number of its line, or -1 if no folder holds it.
func layerOf(path string) (folder string, layer int) {
	name, layer := cmp.Or(strings.TrimPrefix(strings.TrimPrefix(path, module), "/"), "."), -1
	for i, line := range layers {
		for _, f := range strings.Fields(line) {
			if (name == f || strings.HasPrefix(name, f+"/")) && len(f) > len(folder) {
				folder, layer = f, i
			}
		}
	}
	return folder, layer
}

func TestImportsPointDown(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		paths := strings.Fields(line)
		own, from := layerOf(paths[0])
		if from < 0 {
			t.Errorf("%s is in none of the layers", paths[0])
		}
		for _, imported := range paths[1:] {
			if folder, to := layerOf(imported); strings.HasPrefix(imported, module) && folder != own && to <= from {
				t.Errorf("%s imports %s, which is not below it", paths[0], imported)
			}
		}
	}
}

func TestProtocolsReachTheNodeOnlyThroughTheBroker(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./internal/serve/...") {
		paths := strings.Fields(line)
		for _, imported := range paths[1:] {
			if folder, _ := layerOf(imported); folder == "internal/node" || folder == "internal/engine" {
				t.Errorf("%s imports %s", paths[0], imported)
			}
		}
	}
}

func TestTheLibraryLinksNoServerCode(t *testing.T) {
	for _, path := range goList(t, "-deps", ".") {
		for _, heavy := range []string{"grpc", "connectrpc", "protobuf", "prometheus", "raft", "franz-go", "cobra", "net/http", "jose", "security/certs", "security/oauth", "internal/serve/console"} {
			if strings.Contains(path, heavy) {
				t.Errorf("the library links %s", path)
			}
		}
	}
}
