package powercut

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// shortcuts are ways to get staging wrong. Each replaces some text of package segment.
var shortcuts = []struct{ name, file, text, replacement string }{
	{"the file is not synced", "stage.go", "s.log.syncStaged(run.hold.to)", "error(nil)"},
	{"no directory is synced", "stage.go", "{ return fsys.SyncDir(dir) }", "{ return nil }"},
	{
		"the partition's directory is not synced", "stage.go", "p.log.syncDirs(syncStagedDir)",
		`p.log.syncDirs(func(fsys vfs.FS, dir string) error {
			if dir == p.log.dir {
				return nil
			}
			return fsys.SyncDir(dir)
		})`,
	},
	{
		"the directories above it are not synced", "stage.go", "p.log.syncDirs(syncStagedDir)", "p.log.fs.SyncDir(p.log.dir)",
	},
	{"a restart cuts staged bytes off", "checkpoint.go", "max(v.End.Pos, s.heldEnd())", "v.End.Pos"},
	{"a restart removes a file that has only staged bytes", "checkpoint.go", "shard.File{Name: name}", "shard.File{Name: name[:0]}"},
	{"an append overwrites staged bytes", "forecast.go", "t.segment != nil && t.segment.holdOn(t.pos, t.pos+size) != nil", "false"},
}

// TestEachShortcutIsCaught shows that the power cuts find what they look for. Unless it is asked
// to build and run each shortcut, it checks only that they still fit the code.
func TestEachShortcutIsCaught(t *testing.T) {
	for _, s := range shortcuts {
		t.Run(s.name, func(t *testing.T) {
			err := attempt(func() {
				original := must(filepath.Abs(filepath.Join("../../internal/storage/segment", s.file)))
				source := string(must(os.ReadFile(original)))
				if count := strings.Count(source, s.text); count != 1 {
					failf("%s has %q %d times, want once", s.file, s.text, count)
				}
				if os.Getenv("ONCELOG_POWERCUT_SHORTCUTS") != "" {
					t.Log(findingWith(t, original, strings.Replace(source, s.text, s.replacement, 1)))
				}
			})
			if err != nil {
				t.Fatal(err)
			}
		})
	}
}

// findingWith runs TestStagedLog with one file of the product replaced, and returns what it finds.
func findingWith(t *testing.T, path, source string) string {
	dir := t.TempDir()
	changed, overlay := filepath.Join(dir, filepath.Base(path)), filepath.Join(dir, "overlay.json")
	check(os.WriteFile(changed, []byte(source), 0o600))
	check(os.WriteFile(overlay, must(json.Marshal(map[string]any{"Replace": map[string]string{path: changed}})), 0o600))
	cmd := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-count=1", "-run", "^TestStagedLog$", ".")
	cmd.Env = append(os.Environ(), "ONCELOG_POWERCUT_SEEDS=3")
	out, err := cmd.CombinedOutput()
	found := regexp.MustCompile(`(?s)FAIL: TestStagedLog/\d+[^\n]*\n(.*?)\s*replay:`).FindSubmatch(out)
	if found == nil {
		failf("no seed fails; the run ended with %v:\n%s", err, out)
	}
	return string(found[1][:min(len(found[1]), 400)])
}
