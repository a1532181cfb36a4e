//go:build unix

package main

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The README's shell blocks run as written, in a copy of the checkout's layout, on free ports.
func TestTheReadmesCommandsWork(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.CopyFS(filepath.Join(dir, "examples"), os.DirFS("../../examples")); err != nil {
		t.Fatal(err)
	}
	kafka, http := freeLoopbackAddress(t), freeLoopbackAddress(t)
	script := "set -e\ntrap 'kill $!; wait' EXIT\n"
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(readme, -1) {
		script += string(block[1])
	}
	script = strings.NewReplacer(
		"127.0.0.1:9092", kafka, "127.0.0.1:9080", http,
		"go build ./cmd/oncelog", `go build -C "$CHECKOUT" -o "$PWD/oncelog" ./cmd/oncelog`,
	).Replace(script)

	want := []string{"stored 3 records, 1 duplicate", `{"id":"o-103","customer":"c-7","total":"112.25"}`}
	for tool, output := range map[string]string{"kcat": "Reached end of topic orders [0] at offset 3", "curl": `"duplicate":true`} {
		if _, err := exec.LookPath(tool); err == nil {
			want = append(want, output)
		} else {
			script = tool + "() { :; }\n" + script
		}
	}
	checkout, _ := filepath.Abs("../..")
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CHECKOUT="+checkout, "ONCELOG_KAFKA="+kafka, "ONCELOG_HTTP="+http, "ONCELOG_SERVER=http://"+http, "no_proxy=127.0.0.1")
	out, err := cmd.CombinedOutput()
	for _, text := range want {
		if err != nil || !strings.Contains(string(out), text) {
			t.Fatalf("the commands (%v) did not print %s:\n%s", err, text, out)
		}
	}
}

func freeLoopbackAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return l.Addr().String()
}
