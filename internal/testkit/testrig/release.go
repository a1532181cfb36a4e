//go:build linux

package testrig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Release returns the path of the binary of an earlier commit, which it builds from the
// repository's history and keeps under .cache/releases.
func Release(commit string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	bin := filepath.Join(root, ".cache", "releases", "oncelog-"+commit)
	if _, err := os.Stat(bin); err == nil {
		return bin, nil
	}
	source, err := os.MkdirTemp("", "oncelog-release")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(source)
	archive := filepath.Join(source, "source.tar")
	for _, argv := range [][]string{
		{"git", "-C", root, "archive", "-o", archive, commit},
		{"tar", "-xf", archive},
		{"go", "build", "-o", bin, "./cmd/oncelog"},
	} {
		step := exec.Command(argv[0], argv[1:]...)
		step.Dir = source
		if out, err := step.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build release %s: %s: %w\n%s", commit, argv[0], err, out)
		}
	}
	return bin, nil
}
