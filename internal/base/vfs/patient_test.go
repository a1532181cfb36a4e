package vfs_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func TestAShortageOfDescriptorsIsOutlastedOrNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mem, sheds := memfs.New(), 0
		fsys := vfs.Patient(mem, func() { sheds++ })
		shortFor := func(d time.Duration) {
			until := time.Now().Add(d)
			mem.SetHook(func(memfs.Step) error {
				if time.Now().Before(until) {
					return syscall.EMFILE
				}
				return nil
			})
		}
		for range 3 { // Shortages do not add up.
			shortFor(vfs.DescriptorPatience / 2)
			if err := vfs.WriteFile(fsys, "/a", nil); err != nil || sheds == 0 {
				t.Fatalf("got %v after %d calls to shed", err, sheds)
			}
		}

		shortFor(time.Hour)
		began := time.Now()
		for range 10 {
			if err := fsys.SyncDir("/"); !errors.Is(err, syscall.EMFILE) || !strings.Contains(err.Error(), "ulimit") {
				t.Fatalf("a lasting shortage gave %v", err)
			}
		}
		if took := time.Since(began); took > vfs.DescriptorPatience+time.Second {
			t.Errorf("ten calls took %v", took)
		}
	})
}
