//go:build unix

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func eachEntry(t *testing.T, dir string, visit func(path string, info fs.FileInfo) error) {
	t.Helper()
	if err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		return visit(path, info)
	}); err != nil {
		t.Fatal(err)
	}
}

func share(path string, info fs.FileInfo) error { return os.Chmod(path, info.Mode()|0o055) }

func TestDataAndBackupsArePrivate(t *testing.T) {
	c, data, backup := newCLI(t), t.TempDir(), t.TempDir()
	wantPrivate := func(dir string) {
		t.Helper()
		eachEntry(t, dir, func(path string, info fs.FileInfo) error {
			if mode := info.Mode(); mode != 0o600 && mode != fs.ModeDir|0o700 {
				t.Errorf("%s has the mode %v", path, mode)
			}
			return nil
		})
	}
	serve := func() {
		r := c.start(nil, "serve", "--data", data, "--kafka", anyPort, "--http", anyPort)
		r.stderr.await(t, "serving")
		r.stop()
	}
	c.stdin = "a\n"
	c.ok("produce", "t")
	eachEntry(t, data, share)
	eachEntry(t, backup, share)
	c.ok("backup", backup)
	wantPrivate(backup)
	c.ok("restore", backup, "--data", data)
	serve()
	wantPrivate(data)

	eachEntry(t, data, share)
	serve()
	wantPrivate(data)
}

func TestADirectoryWithOtherThingsInItKeepsItsMode(t *testing.T) {
	c := &cli{t: t}
	password := c.file("password", "secret")
	dir := filepath.Dir(password)
	eachEntry(t, dir, share)
	c.ok("user", "add", "ann", "--data", dir, "--new-password-file", password)
	eachEntry(t, dir, func(path string, info fs.FileInfo) error {
		if shared := info.Mode()&0o077 != 0; shared != (path == dir || path == password) {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return nil
	})
}

func TestRootLeavesADataDirectoryToItsOwner(t *testing.T) {
	const owner = 4242
	c, data, backup := newCLI(t), t.TempDir(), t.TempDir()
	if err := os.Chown(data, owner, owner); err != nil {
		t.Skipf("this needs root: %v", err)
	}
	c.stdin = "a\n"
	c.ok("produce", "t")
	c.ok("backup", backup)
	for _, args := range [][]string{{"restore", backup}, {"user", "add", "ann", "--new-password-file", c.file("password", "secret")}} {
		c.ok(append(args, "--data", data)...)
		eachEntry(t, data, func(path string, info fs.FileInfo) error {
			if uid := info.Sys().(*syscall.Stat_t).Uid; uid != owner {
				t.Errorf("after %s, %s belongs to %d", args[0], path, uid)
			}
			return nil
		})
	}
}
