package vfs

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/oncelog/oncelog/internal/base/retry"
)

// descriptorPatience is how long the process may be out of descriptors before calls fail.
const descriptorPatience = 30 * time.Second

// Patient returns a file system that outlasts a shortage of file descriptors, which says
// nothing about the disk and so should not stop a shard. A call that meets one calls shed,
// which should close what files it can, and tries again.
func Patient(fsys FS, shed func()) FS { return &patientFS{FS: fsys, shed: shed} }

type patientFS struct {
	FS
	shed func()
	// giveUp is set while the shortage lasts. Calls share it, or each would add its own wait.
	giveUp atomic.Pointer[time.Time]
}

func (p *patientFS) withRetries(do func() error) error {
	// The first retry has no pause, since shed has probably freed a descriptor.
	backoff := retry.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}
	for pause := time.Duration(0); ; pause = backoff.Next() {
		err := do()
		if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
			p.giveUp.Store(nil)
			return err
		}
		p.giveUp.CompareAndSwap(nil, new(time.Now().Add(descriptorPatience)))
		if at := p.giveUp.Load(); at != nil && time.Now().After(*at) && pause > 0 {
			return fmt.Errorf("%w; raise the limit on open files (ulimit -n)", err)
		}
		p.shed()
		time.Sleep(pause)
	}
}

func (p *patientFS) OpenFile(path string, flag int) (file File, err error) {
	err = p.withRetries(func() (err error) {
		file, err = p.FS.OpenFile(path, flag)
		return err
	})
	return file, err
}

func (p *patientFS) List(dir string) (names []string, err error) {
	err = p.withRetries(func() (err error) {
		names, err = p.FS.List(dir)
		return err
	})
	return names, err
}

func (p *patientFS) RemoveAll(path string) error {
	return p.withRetries(func() error { return p.FS.RemoveAll(path) })
}

// SyncDir repeats no sync: only opening the directory needs a descriptor.
func (p *patientFS) SyncDir(dir string) error {
	return p.withRetries(func() error { return p.FS.SyncDir(dir) })
}
