//go:build linux

package testrig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Root returns the top of the source tree that holds the working directory.
var Root = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "internal", "testkit", "testrig")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("run this inside oncelog's source tree")
})

// Binary builds bin/oncelog and returns its path. TEST_ONCELOG_BIN names a
// binary to use instead, such as one built with -race.
var Binary = sync.OnceValues(func() (string, error) {
	if bin := os.Getenv("TEST_ONCELOG_BIN"); bin != "" {
		return filepath.Abs(bin)
	}
	return Build()
})

// Build builds oncelog with some build tags, under bin, and returns its path.
func Build(tags ...string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	bin := filepath.Join(root, "bin", strings.Join(append([]string{"oncelog"}, tags...), "-"))
	build := exec.Command("go", "build", "-tags", strings.Join(tags, ","), "-o", bin, "./cmd/oncelog")
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build oncelog: %w\n%s", err, out)
	}
	return bin, nil
}

// KafkaScript returns the path of the script that runs Kafka's broker and tools.
func KafkaScript() (string, error) {
	root, err := Root()
	return filepath.Join(root, "test", "kafka", "kafka"), err
}

// NewestJDK returns JAVA_HOME if it is set, or else the newest JDK where Debian
// keeps them, or else "".
func NewestJDK() string {
	if home := os.Getenv("JAVA_HOME"); home != "" {
		return home
	}
	releases, _ := filepath.Glob("/usr/lib/jvm/*/release") // The pattern is well formed.
	if len(releases) == 0 {
		return ""
	}
	return filepath.Dir(slices.MaxFunc(releases, func(a, b string) int { return javaVersion(a) - javaVersion(b) }))
}

func javaVersion(releaseFile string) int {
	release, err := os.ReadFile(releaseFile)
	if err != nil {
		return 0
	}
	_, rest, _ := strings.Cut(string(release), `JAVA_VERSION="`)
	major, _ := strconv.Atoi(rest[:max(0, strings.IndexAny(rest, `."`))]) // Zero ranks it last.
	return major
}
