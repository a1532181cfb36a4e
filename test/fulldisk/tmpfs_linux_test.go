package fulldisk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

const insideVariable = "ONCELOG_TEST_OWN_MOUNTS"

// TestOnTmpfs runs again in a mount namespace of its own, so that no mount can outlive it.
func TestOnTmpfs(t *testing.T) {
	if os.Getenv(insideVariable) == "" {
		rerunWithOwnMounts(t)
		return
	}
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			if err := syscall.Mount("tmpfs", root, "tmpfs", 0, fmt.Sprint("size=", diskBytes)); err != nil {
				t.Skipf("mounting is not allowed: %v", err)
			}
			t.Cleanup(func() { _ = syscall.Unmount(root, syscall.MNT_DETACH) })
			n := start(t, vfs.OS(), root, 0)
			if story(n); !n.logged("keeps it in memory") {
				t.Error("there was no warning about tmpfs")
			}
		})
	}
}

func rerunWithOwnMounts(t *testing.T) {
	cmd := exec.Command(os.Args[0], "-test.run=^TestOnTmpfs$", "-test.v", "-test.timeout=5m")
	cmd.Env = append(os.Environ(), insideVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	switch _, ran := errors.AsType[*exec.ExitError](err); {
	case ran:
		t.Fatalf("%v\n%s", err, out)
	case err != nil:
		t.Skipf("a private mount namespace is not allowed: %v", err)
	case bytes.Contains(out, []byte("--- SKIP")):
		t.Skipf("%s", out)
	}
}
