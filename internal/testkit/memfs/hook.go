package memfs

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// ErrPowerCut is the error of every step of a FS that has been halted.
var ErrPowerCut = errors.New("the power is cut")

// ErrInjected is an error for a Hook to return when any will do.
var ErrInjected = errors.New("injected I/O error")

// Op is the kind of an I/O step.
type Op string

// The kinds of step.
const (
	OpOpen      Op = "open"
	OpRead      Op = "read"
	OpStat      Op = "stat" // Stat, List and Size
	OpCreate    Op = "create"
	OpMkdir     Op = "mkdir"
	OpWrite     Op = "write"
	OpTruncate  Op = "truncate"
	OpRename    Op = "rename"
	OpLink      Op = "link"
	OpRemove    Op = "remove"
	OpSync      Op = "sync"
	OpSyncDir   Op = "syncdir"
	OpWriteback Op = "writeback"
)

// Mutates reports whether a step can change what a crash leaves.
func (op Op) Mutates() bool { return op != OpOpen && op != OpRead && op != OpStat && op != OpWriteback }

// Step is one call on a FS.
type Step struct {
	N    int // how many mutating steps have begun, this one included
	Op   Op
	Path string // the new name of a rename or link; an open file's name when it was opened
}

// Hook runs before each step, on the caller's goroutine, so it may run concurrently.
// An error fails the step, and ErrPowerCut also halts the file system. To stall the
// step, block. A hook may call Image, Halt and PowerCut.
type Hook func(Step) error

// SetHook installs a hook, or removes it if h is nil.
func (m *FS) SetHook(h Hook) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hook = h
}

// FailAt returns a hook that fails the nth mutating step with err.
func FailAt(n int, err error) Hook {
	return func(s Step) error {
		if s.N == n && s.Op.Mutates() {
			return err
		}
		return nil
	}
}

// Steps returns how many mutating steps have begun.
func (m *FS) Steps() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.steps
}

// RecordSyncSites starts noting which lines of code call Sync and SyncDir.
func (m *FS) RecordSyncSites() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sites == nil {
		m.sites = map[string]bool{}
	}
}

// SyncSites returns the sites noted, such as "journal/log.go:120", sorted.
func (m *FS) SyncSites() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.sites))
}

// SkipSync makes the syncs from one site succeed without doing anything, here and in
// every image taken later. A crash test that still passes does not prove that sync.
func (m *FS) SkipSync(site string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.skipSite = site
}

// step runs the hook, and then do under the lock.
func (m *FS) step(op Op, name string, do func() error) error {
	m.mu.Lock()
	if op.Mutates() && !m.halted {
		m.steps++
	}
	hook, n, halted := m.hook, m.steps, m.halted
	m.mu.Unlock()

	var err error
	if hook != nil && !halted {
		err = hook(Step{N: n, Op: op, Path: name})
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.halted || errors.Is(err, ErrPowerCut) {
		m.halted, err = true, ErrPowerCut
	}
	if err == nil && !m.skips(op) {
		err = do()
	}
	return vfs.PathError(string(op), name, err)
}

func (m *FS) skips(op Op) bool {
	if op != OpSync && op != OpSyncDir || m.sites == nil && m.skipSite == "" {
		return false
	}
	site := syncSite()
	if m.sites != nil {
		m.sites[site] = true
	}
	return site == m.skipSite
}

// syncSite names the first caller outside this package and vfs, and the helper's line if
// the call came through one.
func syncSite() string {
	var pcs [16]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs[:])])
	helper := ""
	for {
		f, more := frames.Next()
		dir, file := path.Base(path.Dir(f.File)), path.Base(f.File)
		if dir != "vfs" && dir != "memfs" || strings.HasSuffix(file, "_test.go") || !more {
			return fmt.Sprintf("%s/%s:%d%s", dir, file, f.Line, helper)
		}
		if file == "helpers.go" && helper == "" {
			helper = fmt.Sprintf(" through vfs/%s:%d", file, f.Line)
		}
	}
}
